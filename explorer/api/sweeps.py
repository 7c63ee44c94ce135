"""Running a sweep, or estimating what it would cost."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from explorer.analysis import Tables
from explorer.api.reading import check_page, write_report
from explorer.errors import ExplorerError, InputError
from explorer.execution.executor import choose_executor
from explorer.execution.progress import SweepProgress
from explorer.execution.resources import Resources
from explorer.planning.checks import check_components
from explorer.planning.editions import Editions
from explorer.planning.missing import MissingWork, missing_work
from explorer.space import SearchSpace, load_space
from explorer.space.overrides import Overrides
from explorer.store import Manifest, Store, read_stores
from explorer.store.compacting import upgrade_store
from explorer.store.writer import Writer

Space = str | Path | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    """What a sweep did, and the measures of its search space."""

    store: str
    report: Path | None
    # How many trials the search space has.
    planned: int
    # How many this call trained or probed, or failed to.
    ran: int
    # How many trials failed with each error. The next run tries them again, unless their
    # tuned setting has failed so often that it counts as the worst.
    errors: dict[str, int]
    # Weaknesses of the results, each with the change that would remove it.
    warnings: list[str]
    # The axis of the landscapes: `against`, or else memory, or depth if no task has a memory.
    against: str
    sensitivity: pl.DataFrame = field(repr=False)
    scaling: pl.DataFrame = field(repr=False)
    # Which method is better once tuned, and which is easier to tune, as sentences for each task.
    headlines: list[str] = field(default_factory=list)
    # It has rows only with `seeds: {min, max}`.
    verdicts: pl.DataFrame = field(repr=False, default_factory=pl.DataFrame)
    # It has rows only with `against: training_steps`.
    speedups: pl.DataFrame = field(repr=False, default_factory=pl.DataFrame)
    # Where nothing was learned: each likely cause, with the `overrides` that would test it.
    advice: dict[str, list[str]] = field(default_factory=dict)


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
    # The most that more seeds may add.
    seeding: int = 0
    packs: int = 0
    workers: int = 0
    device: str | None = None
    # The training time if no trial diverges, without start-up and the trials that may be added.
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
    cores_per_worker: int = 1,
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
        address: a running cluster's HOST:PORT or "auto"; by default RAY_ADDRESS, or else a
            new local Ray. If this process is already connected to Ray, that is always used.
        device: "cpu", "cuda", or "auto" for CUDA where there are GPUs.
        kernels: "reference" selects plain torch loops in place of the compiled ones.
        workers: the most packs to train at once; by default as many as fit.
        gpus_per_worker: the share of a GPU that each worker takes. A script may take several.
        cores_per_worker: the cores that each trial of a `train` or a `command` takes.
        pack_timeout: the seconds after which a pack counts as hung.
        report: a file, True for reports/NAME.html, or False for none.
        progress: whether to show a progress bar on standard error.

    Raises:
        InputError: before anything has run or been written.
    """
    loaded = load_space(space, overrides)
    hardware = device, kernels, workers, gpus_per_worker, pack_timeout, cores_per_worker
    runner = choose_executor(executor, Resources(*hardware, loaded.has_scripts), address)
    plan = _Plan.of(loaded, store)
    plan.store.folder.require_lasting()
    name, file = plan.work.space.name, None if report is True else report
    page = check_page(file or Path("reports", f"{name}.html")) if report else None
    counts = SweepProgress(plan.ready, progress, plan.notes)

    @contextmanager
    def dispatching() -> Iterator[Any]:
        # These import torch, which a refusal or a finished sweep should not wait for.
        from explorer.execution.dispatch import Dispatcher
        from explorer.execution.scripts.worker import Allowance
        from explorer.planning.planner import Planner

        allowed = Allowance(str(plan.store.folder.trial_folders()), int(cores_per_worker))
        with counts, Writer(plan.store, plan.work.manifest.sweep_id) as writer:
            yield Dispatcher(
                Planner(plan.work), writer, counts, pack_timeout, plan.editions, allowed
            )

    if plan.work.groups:
        runner.run(plan.begin, dispatching(), plan.work.space.files)
    else:
        plan.begin()
    manifest = plan.work.manifest
    if plan.work.adaptive_curves and plan.work.groups:
        plan.store.write_manifest(manifest)
    retried = sum((curve.retried for curve in plan.work.adaptive_curves.values()), Counter[str]())

    def conclude(stores: list[Store]) -> SweepResult:
        tables = Tables(stores, sweep=manifest, against=plan.work.space.against)
        # If the tuning of every curve failed, there are errors to return but nothing to draw.
        written = page if tables.sensitivity.height else None
        if written:
            write_report(tables, name, written)
        return SweepResult(
            store=plan.store.folder.name,
            report=written,
            planned=plan.work.planned,
            ran=counts.statuses.total(),
            errors=dict((counts.errors - retried).most_common()),
            warnings=tables.cautions,
            against=tables.axis,
            sensitivity=tables.sensitivity,
            scaling=tables.scaling,
            headlines=tables.summary(),
            verdicts=tables.verdicts,
            speedups=tables.speedups if tables.axis == "training_steps" else pl.DataFrame(),
            advice=tables.advice_on(pl.lit(True)),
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
    cores_per_worker: int = 1,
    pack_timeout: float | None = None,
) -> DryRun:
    """Count the trials that `sweep` would train, and time a few steps, without Ray or any write."""
    loaded = load_space(space, overrides)
    hardware = device, kernels, workers, gpus_per_worker, pack_timeout, cores_per_worker
    choose_executor(executor, resources := Resources(*hardware, loaded.has_scripts), "local")
    resources = replace(resources, workers=1) if executor == "local" else resources
    plan = _Plan.of(loaded, store)
    planned, stored = plan.work.manifest.planned, plan.work.stored
    unprobed = sum(group.size for group in plan.work.groups if group.probe_request.stored)
    counts = DryRun(
        store=plan.store.folder.name,
        planned=planned,
        stored=stored,
        missing=planned - stored,
        unprobed=unprobed,
        refining=sum(curve.may_refine for curve in plan.work.adaptive_curves.values()),
        seeding=sum(curve.may_seed for curve in plan.work.adaptive_curves.values()),
    )
    # The only way to time a user's script would be to run it whole.
    if not plan.work.groups or plan.work.groups[0].curve.script:
        return counts
    from explorer.execution.timing import estimate_sweep

    packs, capacity, seconds = estimate_sweep(plan.work, resources)
    # Only the next round of a tuned curve is known, so later rounds are assumed to cost the same.
    repeats = max((counts.missing + unprobed) / plan.ready, 1)
    counts = replace(counts, workers=capacity.workers, device=capacity.device)
    return replace(counts, packs=round(packs * repeats), seconds=seconds * repeats)


@dataclass(frozen=True)
class _Plan:
    store: Store
    work: MissingWork
    editions: Editions
    # The notes that have already been logged.
    notes: list[str]

    @classmethod
    def of(cls, space: SearchSpace, location: str | Path | None) -> "_Plan":
        store = Store(location or Path("runs", space.name))
        _ = store.manifests  # refuses a store of a newer format
        editions = read_stores([store], lambda stores: Editions(space, stores))
        manifest = Manifest.of(space := editions.space)
        work = read_stores([store], lambda stores: missing_work(space, manifest, stores[0]))
        notes = space.notes() + editions.notes + work.notes + check_components(work.groups, space)
        for note in notes:
            logging.getLogger("explorer").warning(note)
        return cls(store, work, editions, notes)

    def begin(self) -> None:
        """Write the manifest. As this is the first write, a failure counts as bad input."""
        try:
            self.store.folder.remove_stale()
            # A needless write would keep earlier releases out of the store.
            if self.work.groups or not self._is_latest:
                self.store.write_manifest(self.work.manifest)
        except ExplorerError as error:
            if self.work.groups:
                raise InputError(str(error)) from None
            logging.getLogger("explorer").warning(
                f"The store {self.store.folder.name} has every trial of this sweep, but cannot be "
                "written to. Later queries will not see any new name, labels or targets."
            )
        if self.work.groups:
            upgrade_store(self.store)

    @property
    def _is_latest(self) -> bool:
        """Whether the store's latest manifest already says all that this sweep's does."""
        incidental = {"format", "written_at", "versions"}
        latest = max(self.store.manifests, key=lambda manifest: manifest.written_at, default=None)
        own = self.work.manifest.model_dump(exclude=incidental)
        return latest is not None and latest.model_dump(exclude=incidental) == own

    @property
    def ready(self) -> int:
        """How many trials can be trained without waiting for other results."""
        return sum(group.size for group in self.work.groups)
