"""Comparing one architecture with the field, on a fixed suite of tasks."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from explorer.analysis.methods.standings import standings
from explorer.api.reading import check_page
from explorer.api.sweeps import sweep
from explorer.catalog import Architecture
from explorer.catalog.values import fold
from explorer.custom.code.options import CustomMixer
from explorer.errors import InputError, suggest
from explorer.execution.executor import choose_executor
from explorer.execution.resources import Resources
from explorer.space import SearchSpace, load_space
from explorer.space.grids import is_reference
from explorer.space.trial import digest
from explorer.store import Store
from explorer.store.compacting import copy_store

# The bundled search space of each suite, and the stores that ship with Explorer.
SUITES = {"small": "field", "full": "atlas"}
SHIPPED = Path(__file__).parents[1] / "field"
DEFAULT_STORE = Path("runs", "compare")

Layer = str | Callable[..., Any] | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How one architecture fares against the field."""

    # A row for each task and rival. `loss_verdict` is "better", "worse", "equal" or "open", and
    # `verdict` is "wider", "narrower", "equal" or "open". Both may be "no result".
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
    mixer: Layer = None,
    cell: Layer = None,
    architecture: Layer = None,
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
) -> Comparison:
    """Train one architecture in the field's blocks and size, until each comparison is decided.

    Args:
        mixer, cell, architecture: give one. The first two are a class or "file.py:Class", and the
            last is a built-in name or a whole model.
        options: its own options, such as {"heads": 2}. They may replace those of the blocks.
        suite: "small", for a laptop, whose rivals are already trained; or "full", for a cluster.

    The other arguments are as in `sweep`.
    """
    resources = Resources(device, "auto", workers, gpus_per_worker, pack_timeout)
    choose_executor(executor, resources, address)
    if not isinstance(report, bool):
        check_page(report)
    space = comparison_space(mixer, cell, architecture, options or {}, suite)
    space["name"] = _own_name(space, Store(store))
    if (shipped := SHIPPED / fold(suite)).is_dir():
        copy_store(Store(shipped), Store(store))
    result = sweep(
        space,
        store=store,
        executor=executor,
        address=address,
        device=device,
        workers=workers,
        gpus_per_worker=gpus_per_worker,
        pack_timeout=pack_timeout,
        report=report,
        progress=progress,
    )
    newcomer = result.sensitivity.filter(architecture_label=space["seeds"]["versus"])
    tasks = newcomer.group_by("task_label", maintain_order=True).agg(pl.col("completed").sum())
    return Comparison(
        verdicts=standings(result.verdicts, result.sensitivity),
        unmeasured=tasks.filter(completed=0)["task_label"].to_list(),
        store=result.store,
        report=result.report,
        ran=result.ran,
        errors=result.errors,
    )


def comparison_space(
    mixer: Layer, cell: Layer, architecture: Layer, options: Mapping[str, Any], suite: str
) -> dict[str, Any]:
    """The suite's search space with the newcomer in it, and only the newcomer's comparisons."""
    given = {"mixer": mixer, "cell": cell, "name": architecture}
    if len(named := {key: value for key, value in given.items() if value is not None}) != 1:
        raise InputError(
            "Name one newcomer: --mixer my.py:Layer, --cell my.py:Cell or --architecture NAME."
        )
    if fold(suite) not in SUITES:
        raise InputError(f"There is no --suite {suite!r}. {suggest(suite, SUITES)}")
    rivals = load_space(SUITES[fold(suite)])
    entry, newcomer = _newcomer(named, options, rivals)
    space, labels = (
        dict(rivals.declared),
        [architecture.label or architecture.name for architecture in rivals.architectures],
    )
    identities = [architecture.identity() for architecture in rivals.architectures]
    if newcomer.identity() in identities:
        label = labels[identities.index(newcomer.identity())]
    else:
        label = newcomer.label or newcomer.name
        label += " (new)" * (fold(label) in map(fold, labels))
        space["architecture"] = [entry | {"label": label}, *space["architecture"]]
    seeds = space["seeds"] | {"versus": label, "stop_early": True}
    name = re.sub(r"[^\w+-]+", "_", f"compare-{label}-{fold(suite)}".removesuffix("-small"))
    return space | {"name": name.strip("_")[:100], "seeds": seeds}


def _own_name(space: Mapping[str, Any], store: Store) -> str:
    """The sweep's name, which is its report's too, with a suffix if another newcomer has it."""
    name, entry = space["name"], load_space(space).declared["architecture"][0]
    earlier = [sweep.source["architecture"][0] for sweep in store.manifests if sweep.name == name]
    is_free = entry in earlier if earlier else not Path("reports", f"{name}.html").exists()
    return name if is_free else f"{name[:90]}-{digest(entry)[:6]}"


def _newcomer(
    named: dict[str, Any], options: Mapping[str, Any], rivals: SearchSpace
) -> tuple[dict[str, Any], Architecture]:
    """Return its entry, with the rivals' size and blocks. Code that cannot run is refused here."""
    asked = {fold(key) for key in options}
    is_whole = "name" in named and (callable(named["name"]) or is_reference(named["name"]))
    left_out = {"name", *asked} | ({"parameters"} if "hidden" in asked else set())
    blocks = {
        k: value for k, value in rivals.declared["architecture"][0].items() if k not in left_out
    }
    entry = named | ({} if is_whole else blocks) | dict(options)
    if fold(named.get("name")) == "hybrid" and "layers" not in asked:
        pattern = next((value for key, value in options.items() if fold(key) == "pattern"), None)
        entry["layers"] = max(len(pattern), 1) if isinstance(pattern, list | tuple) else 1

    def loaded() -> SearchSpace:
        try:
            return load_space(rivals.declared | {"architecture": entry, "seeds": 1})
        except InputError as error:  # the user wrote no search space
            cause = re.sub(r"^search space: (architecture\b\.?(: )?)?", "", str(error))
            raise InputError(cause) from error.__cause__

    newcomer, *others = (alone := loaded()).architectures
    if others:
        raise InputError("A list would make several newcomers. Give each option one value.")
    if newcomer.needs_preflight:
        from explorer.custom.checks.preflight import own_convolution, preflight

        preflight(alone.curves(), alone.files)
        may_double = isinstance(newcomer, CustomMixer) and "convolution" not in asked
        if may_double and own_convolution(next(alone.curves()), alone.files):
            logging.getLogger("explorer").warning(
                f"{newcomer.name} has a convolution of its own, so it gets none in front of it. "
                f"To add one anyway, set convolution={entry['convolution']}."
            )
            entry["convolution"] = 0
            (newcomer,) = loaded().architectures
    return entry, newcomer
