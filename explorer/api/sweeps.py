"""Running a search space, or finding out what running it would take."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from explorer.analysis import Tables
from explorer.api.reading import check_output, write_report
from explorer.errors import ExplorerError, InputError
from explorer.execution.executor import Executor, choose_executor
from explorer.execution.progress import SweepProgress
from explorer.execution.resources import Resources
from explorer.planning.checks import check_components
from explorer.planning.missing import MissingWork, missing_work
from explorer.space import SearchSpace, load_space
from explorer.space.overrides import Overrides
from explorer.store import Manifest, Store, read_stores
from explorer.store.writer import Writer

Space = str | Path | Mapping[str, Any]

_log = logging.getLogger("explorer")


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """What a sweep did, and the measures of its search space."""

    store: str
    report: Path | None
    # Trials in the search space, and those that this call trained, probed or tried to.
    planned: int
    ran: int
    # How many trials failed with each error. The next run tries them again, unless their
    # tuned setting has failed so often that it counts as the worst.
    errors: dict[str, int]
    # What weakens the results, each with the change to make.
    warnings: list[str]
    # What its landscapes run along: memory or, where no task has one, depth.
    against: str
    sensitivity: pl.DataFrame = field(repr=False)
    scaling: pl.DataFrame = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class DryRun:
    """What a sweep would do on this machine."""

    store: str
    planned: int
    stored: int
    missing: int
    # Stored trials that lack a probe.
    unprobed: int
    # The most trials that refinement may still add.
    refining: int
    packs: int = 0
    workers: int = 0
    device: str | None = None
    # Training alone, if no trial diverges, and before refinement adds any.
    seconds: float = 0.0


def sweep(
    space: Space,
    *,
    store: str | Path | None = None,
    overrides: Overrides = (),
    executor: str = "ray",
    address: str | None = None,
    device: str = "auto",
    kernels: str = "auto",
    workers: int | None = None,
    gpus_per_worker: float = 1.0,
    pack_timeout: float | None = None,
    report: str | Path | bool = True,
    progress: bool = True,
) -> SweepResult:
    """Train the trials of a search space that the store lacks, and write its report.

    Args:
        space: a YAML file, the name of a bundled search space, or the same data as a mapping,
            in which a class may stand for a name.
        store: where trials are kept, a folder or a URI; by default runs/NAME.
        overrides: changes to the search space, such as {"training.steps": 100}.
        executor: "ray", or "local" to train one pack at a time in this process, with no Ray.
        address: a running cluster's HOST:PORT or "auto"; by default RAY_ADDRESS, or a Ray of
            the sweep's own. A Ray that this process has already joined is always used.
        device: "cpu", "cuda", or "auto" for CUDA where there are GPUs.
        kernels: "reference" selects plain torch loops in place of the compiled ones.
        workers: the most packs to train at once; by default as many as fit.
        gpus_per_worker: the share of a card that each worker takes.
        pack_timeout: the seconds after which a pack counts as hung.
        report: a file, True for reports/NAME.html, or False for none.
        progress: whether to show a progress bar on standard error.

    Raises:
        InputError: before anything has run or been written.
    """
    resources = Resources(device, kernels, workers, gpus_per_worker, pack_timeout)
    runner = choose_executor(executor, resources, address)
    plan = _Plan.of(space, overrides, store)
    page = None
    if report:
        page = check_output(
            Path("reports", f"{plan.space.name}.html") if report is True else report
        )
    tally = SweepProgress(plan.ready, progress, plan.notes)
    if plan.work.groups:
        _train(plan, runner, tally, pack_timeout)
    else:
        plan.begin()
    manifest = plan.manifest
    if manifest.refine and plan.work.groups:
        plan.store.write_manifest(manifest)
    retried = sum((adaptive.retried for adaptive in plan.work.adaptive_curves), Counter[str]())

    def conclude(stores: list[Store]) -> SweepResult:
        tables = Tables(stores, sweep=manifest)
        # With a failure in every curve's tuning, there are errors to tell and nothing to draw.
        written = page if tables.sensitivity.height else None
        if written:
            write_report(tables, plan.space.name, written)
        return SweepResult(
            store=plan.store.folder.name,
            report=written,
            planned=manifest.planned
            + len(manifest.seeds) * sum(map(len, manifest.refined.values())),
            ran=tally.statuses.total(),
            errors=dict((tally.errors - retried).most_common()),
            warnings=tables.cautions,
            against=tables.axis,
            sensitivity=tables.sensitivity,
            scaling=tables.scaling,
        )

    return read_stores([Store(plan.store.folder)], conclude)


def dry_run(
    space: Space,
    *,
    store: str | Path | None = None,
    overrides: Overrides = (),
    executor: str = "ray",
    device: str = "auto",
    kernels: str = "auto",
    workers: int | None = None,
    gpus_per_worker: float = 1.0,
) -> DryRun:
    """Count what `sweep` would train, and time a few steps. Starts no Ray, writes no store."""
    choose_executor(executor, Resources(device, kernels, workers, gpus_per_worker), "local")
    resources = Resources(device, kernels, 1 if executor == "local" else workers, gpus_per_worker)
    plan = _Plan.of(space, overrides, store)
    work: dict[str, Any] = {}
    missing = plan.manifest.planned - plan.work.stored
    if plan.work.groups:
        from explorer.execution.timing import estimate_sweep

        packs, capacity, seconds = estimate_sweep(plan.work, resources)
        # Only a tuned curve's next round is known, and the later ones are like it.
        repeats = max((missing + plan.unprobed) / plan.ready, 1)
        work = {
            "packs": round(packs * repeats),
            "workers": capacity.workers,
            "device": capacity.device,
            "seconds": seconds * repeats,
        }
    return DryRun(
        store=plan.store.folder.name,
        planned=plan.manifest.planned,
        stored=plan.work.stored,
        missing=missing,
        unprobed=plan.unprobed,
        refining=plan.refining,
        **work,
    )


@dataclass(frozen=True)
class _Plan:
    space: SearchSpace
    store: Store
    work: MissingWork
    # What the user has been told.
    notes: list[str]

    @classmethod
    def of(cls, source: Space, overrides: Overrides, location: str | Path | None) -> "_Plan":
        space = load_space(source, overrides)
        store = Store(location or Path("runs", space.name))
        _ = store.manifests  # refuses a store of a newer format
        manifest = Manifest.of(space)
        work = read_stores([store], lambda stores: missing_work(space, manifest, stores[0]))
        notes = space.notes() + work.notes + check_components(work.groups, space)
        for note in notes:
            _log.warning(note)
        return cls(space, store, work, notes)

    def begin(self) -> None:
        """The first write, so a store that takes none is refused as input."""
        try:
            self.store.folder.remove_stale()
            self.store.write_manifest(self.manifest)
        except ExplorerError as error:
            raise InputError(str(error)) from None

    @property
    def manifest(self) -> Manifest:
        return self.work.manifest

    @property
    def ready(self) -> int:
        return sum(group.size for group in self.work.groups)

    @property
    def unprobed(self) -> int:
        return sum(group.size for group in self.work.groups if group.probe_request.stored)

    @property
    def refining(self) -> int:
        if (rules := self.space.refine) is None:
            return 0
        lrs, seeds = len(self.space.lrs), len(self.space.seeds)
        return sum(
            ((rules.most_lrs(lrs, seeds) - lrs) * len(adaptive.targets) - len(adaptive.refined))
            * seeds
            + (adaptive.pending.size if adaptive.pending.round else 0)
            for adaptive in self.work.adaptive_curves
            if adaptive.pending
        )


def _train(
    plan: _Plan, executor: Executor, tally: SweepProgress, pack_timeout: float | None
) -> None:
    # Nothing is written while the executor might still refuse the sweep.
    if is_accepted := executor.check():
        plan.begin()
    with executor:
        # These import torch, which a refusal or a finished sweep should not wait for.
        from explorer.execution.dispatch import Dispatcher
        from explorer.planning.planner import Planner

        if not is_accepted:
            plan.begin()
        with tally, Writer(plan.store, plan.manifest.sweep_id) as writer:
            dispatcher = Dispatcher(Planner(plan.work), writer, tally, pack_timeout)
            executor.run(dispatcher, plan.space.files)
