"""Comparing one layer or optimizer with the field, on a fixed suite of tasks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from explorer.analysis.methods.standings import standings
from explorer.analysis.stats.differences import FIRST_LOOK
from explorer.api.reading import check_page
from explorer.api.suites import Newcomer, entered
from explorer.api.sweeps import SweepResult, sweep
from explorer.execution.executor import choose_executor
from explorer.execution.resources import Resources
from explorer.space import load_space
from explorer.space.trial import digest
from explorer.store import Manifest, Store
from explorer.store.compacting import copy_store

DEFAULT_STORE = Path("runs", "compare")


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How one layer or optimizer fares against the field."""

    # A row for each rival in each setting. `loss_verdict` is "better", "worse", "equal" or "open",
    # and `verdict` is "wider", "narrower", "equal" or "open". Both may be "no result". An
    # optimizer's rows also have `speedup`.
    verdicts: pl.DataFrame
    # The tasks on which every trial of the newcomer diverged or failed.
    unmeasured: list[str] = field(default_factory=list)
    store: str
    report: Path | None
    # As in `SweepResult`.
    ran: int
    errors: dict[str, int] = field(default_factory=dict)


def compare(
    *,
    mixer: Newcomer = None,
    cell: Newcomer = None,
    architecture: Newcomer = None,
    optimizer: Newcomer = None,
    options: Mapping[str, Any] | None = None,
    suite: str = "small",
    store: str | Path = DEFAULT_STORE,
    executor: str = "ray",
    address: str | None = None,
    device: str = "auto",
    workers: int | None = None,
    gpus_per_worker: float = 1.0,
    pack_timeout: float | None = None,
    report: str | Path | bool = True,
    progress: bool = True,
    first_table: Callable[[pl.DataFrame], None] | None = None,
) -> Comparison:
    """Train one layer or optimizer as its rivals were trained, until each comparison is decided.

    Args:
        mixer, cell, architecture, optimizer: give one, as a class or "file.py:Class". The last two
            may be a built-in name, and your own `architecture` is a whole model.
        options: its own options, such as {"heads": 2}. They may replace those of the blocks.
        suite: "small", for a laptop, whose rivals are already trained; or "full", for a cluster.
        first_table: called with provisional verdicts, before lrs and seeds are added.

    The other arguments are as in `sweep`.
    """
    resources = Resources(device, "auto", workers, gpus_per_worker, pack_timeout)
    choose_executor(executor, resources, address)
    if not isinstance(report, bool):
        check_page(report)
    entry = entered(mixer, cell, architecture, optimizer, options or {}, suite)
    space = entry.space | {"name": _own_name(entry.space, entry.kind, Store(store))}
    if entry.shipped:
        copy_store(Store(entry.shipped), Store(store))
    run = partial(
        sweep,
        store=store,
        executor=executor,
        address=address,
        device=device,
        workers=workers,
        gpus_per_worker=gpus_per_worker,
        pack_timeout=pack_timeout,
        progress=progress,
    )
    first = run(first_stage(space), report=False)
    if first_table and first.ran:
        first_table(_standings(first))
    result = run(space, report=report)
    verdicts = _standings(result)
    own_ids = Manifest.of(load_space(space)).versus_ids
    own = result.sensitivity.filter(pl.col("curve_id").is_in(own_ids))
    measured = own.filter(pl.col("completed") > 0)["task_label"]
    tasks = own["task_label"].unique(maintain_order=True)
    return Comparison(
        verdicts=verdicts,
        unmeasured=[task for task in tasks if task not in measured],
        store=result.store,
        report=result.report,
        ran=first.ran + result.ran,
        errors=result.errors,
    )


def first_stage(space: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a suite's sweep that gives the provisional table: its grid and its first look."""
    seeds = space["seeds"] | {"max": FIRST_LOOK}
    return {**space, "name": f"{space['name']}-first", "refine": False, "seeds": seeds}


def _standings(result: SweepResult) -> pl.DataFrame:
    speedups = result.speedups if result.speedups.height else None
    return standings(result.verdicts, result.sensitivity, speedups)


def _own_name(space: Mapping[str, Any], kind: str, store: Store) -> str:
    """The sweep's name, which is its report's too, with a suffix if another newcomer has it."""
    name, entry = space["name"], load_space(space).declared[kind][0]
    earlier = [sweep.source[kind] for sweep in store.manifests if sweep.name == name]
    is_own = any(isinstance(entries, list) and entries[0] == entry for entries in earlier)
    is_free = is_own if earlier else not Path("reports", f"{name}.html").exists()
    return name if is_free else f"{name[:80]}-{digest(entry)[:6]}"
