"""Turn a document into a search space, or refuse it before anything has run."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unicodedata import normalize

from explorer.catalog import CATALOG, FileTask, SettingError
from explorer.catalog.optimizers import MATRIX_LR_FACTORS, OPTIMIZERS
from explorer.catalog.values import fold
from explorer.errors import suggest
from explorer.space.adaptive import Tuning, read_refinement, read_tuning
from explorer.space.axes import LogRange, read_lrs, read_memories, read_seeds
from explorer.space.document import Document, Place, open_document
from explorer.space.exclusions import Rule, is_excluded, read_exclusions
from explorer.space.grids import Grid, read_grids
from explorer.space.overrides import Overrides, apply_override, as_assignments
from explorer.space.scripts import declared_scripts, script_grids, script_key
from explorer.space.search_space import SearchSpace
from explorer.space.seeds import check_comparisons, read_more_seeds
from explorer.space.trial import digest

MAX_TRIALS = 10_000_000
_REQUIRED = {
    "task": "task: copy",
    "lr": "lr: {min: 1e-5, max: 1, per_decade: 3}",
    "architecture": "architecture: [lstm, lru]",
    "optimizer": "optimizer: adam",
}
_KEYS = (
    *("name", "task", "train", "command", "config", "read", "memory", "lr", "architecture"),
    *("optimizer", "seeds", "training", "probes", "refine", "tune", "against", "exclude"),
)
# A setting, and where it was written.
Placed = list[tuple[Any, Place]]


def load_space(
    space: str | Path | Mapping[str, Any], overrides: Overrides = (), folder: Path | None = None
) -> SearchSpace:
    """Read and check a search space. Raises `InputError` with the file, the place and the fix."""
    document = open_document(space)
    document.folder = folder or document.folder
    for override in as_assignments(overrides):
        apply_override(document, override)
    top = document.mapping(document.data, (), _KEYS, "A search space")
    script = script_key(document, top)
    for key, example in _REQUIRED.items():
        if top.get(key) is None and not (script and key in CATALOG):
            place = (key,) if key in top else ()
            raise document.error(place, f"No {key} is given. Add one, as in `{example}`.")

    name = _read_name(document, top.get("name") or document.default_name)
    lrs = read_lrs(document, top["lr"])
    more_seeds = read_more_seeds(document, top.get("seeds"))
    seeds = range(more_seeds.min) if more_seeds else read_seeds(document, top.get("seeds", 3))
    if script:
        grids = script_grids(document, top, script, len(seeds))
    else:
        grids = {kind: read_grids(document, kind, top.get(kind)) for kind in CATALOG}
    memories: Sequence[float] = ()
    if any(grid.uses_memory for grid in grids["task"]):
        if top.get("memory") is None:
            raise document.error((), "No memory is given. Add one, as in `memory: [8, 32, 128]`.")
        memories = read_memories(document, top["memory"])
    sizes = {kind: sum(grid.size for grid in entries) for kind, entries in grids.items()}
    sizes |= {"memory": len(memories) or 1, "lr": len(lrs), "seeds": len(seeds)}
    _check_size(document, sizes | ({"seeds": more_seeds.max} if more_seeds else {}))

    files: dict[str, bytes] = {}
    declared = {"name": name, **_declared_axes(memories, lrs, seeds)}
    lrs = tuple(dict.fromkeys(lrs))
    found = {}
    for kind, entries in grids.items():
        found[kind], declared[kind] = _expand(document, entries, files)
    if script:
        declared |= {kind: [] for kind in CATALOG}
        declared |= declared_scripts(grids["architecture"], script, top)
    refine = tune = None
    if "refine" in top:
        refine = read_refinement(document, top["refine"], len(lrs), len(seeds))
        declared["refine"] = refine.model_dump(exclude_none=True) if refine else []
    if top.get("tune") is not None:
        tune = read_tuning(
            document, top["tune"], [optimizer for optimizer, _ in found["optimizer"]], seeds
        )
        declared["tune"] = tune.declared()
        del sizes["seeds"]
        _check_size(document, sizes | {"tune": len(seeds) + tune.rounds * tune.seeds})
    settings = {kind: _distinct(document, placed, tune) for kind, placed in found.items()}
    every = [setting for placed in settings.values() for setting, _ in placed]
    exclusions = declared["exclude"] = read_exclusions(document, top.get("exclude"), every)
    _check_combinations(document, settings, memories, exclusions)
    _check_optimizers(document, settings, tune, exclusions)
    if more_seeds:
        sizes |= {kind: len(placed) for kind, placed in settings.items()}
        check_comparisons(document, more_seeds, every, sizes)
        declared["seeds"] = more_seeds.declared()
    probes: Placed = []
    if top.get("probes") not in (None, []):
        probes, declared["probes"] = _expand(
            document, read_grids(document, "probe", top["probes"]), files
        )
    if (against := top.get("against")) is not None:
        declared["against"] = against = _read_axis(document, against, settings)
    loaded = SearchSpace(
        name=name,
        tasks=tuple(task for task, _ in settings["task"]),
        memories=tuple(memories),
        architectures=tuple(architecture for architecture, _ in settings["architecture"]),
        optimizers=tuple(
            (optimizer, tune.study(optimizer, lrs) if tune else None)
            for optimizer, _ in settings["optimizer"]
        ),
        trainings=tuple(training for training, _ in settings["training"]),
        lrs=lrs,
        seeds=tuple(seeds),
        probes=tuple(
            sorted({(probe.name, stage) for probe, _ in probes for stage in probe.stages})
        ),
        refine=refine,
        tune=tune,
        more_seeds=more_seeds,
        against=against,
        declared={key: declared[key] for key in _KEYS if declared.get(key, []) != []},
        files=files,
        folder=document.folder,
        file=Path(document.origin).resolve() if document.root is not None else None,
        exclusions=tuple(exclusions),
    )
    if next(loaded.curves(), None) is None:
        raise document.error(("exclude",), "It leaves nothing to run. Remove a rule.")
    return loaded


def _read_name(document: Document, name: Any) -> str:
    name = normalize("NFC", name) if isinstance(name, str) else name
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise document.error(
            ("name",),
            "The name becomes a folder and a file: use up to 100 letters, digits, spaces "
            "and `_.+-`, starting with a letter or digit.",
        )
    return name


def _read_axis(document: Document, name: Any, settings: dict[str, Placed]) -> str:
    """The column of a numeric option, such as `architecture_hidden`, or `memory`."""
    columns: dict[str, list[Any]] = defaultdict(list)
    for setting, _ in itertools.chain(*settings.values()):
        for column, value in setting.columns().items():
            columns[column].append(value)
    numeric = {
        fold(column): column
        for column, values in columns.items()
        if {type(value) for value in values} - {type(None)} in ({int}, {float}, {int, float})
    } | {"memory": "memory"}
    if (wanted := fold(str(name)).replace(".", "_")) not in numeric:
        varied = [column for column in numeric.values() if len(set(columns[column])) > 1]
        hint = suggest(wanted, [*varied, "memory"])
        raise document.error(("against",), f"{name!r} is no option that is set to numbers. {hint}")
    return numeric[wanted]


def _check_size(document: Document, sizes: dict[str, int]) -> None:
    trials = math.prod(sizes.values())
    if trials > MAX_TRIALS:
        product = " × ".join(f"{size:,} {axis}" for axis, size in sizes.items() if size > 1)
        raise document.error(
            (max(sizes, key=sizes.__getitem__),),
            f"The grid has {trials:,} trials ({product}), over the limit of {MAX_TRIALS:,}. "
            "Shorten an axis, or split the search space.",
        )


def _declared_axes(
    memories: Sequence[float], lrs: Sequence[float], seeds: Sequence[int]
) -> dict[str, Any]:
    def plain(value: float) -> float:
        return int(value) if value.is_integer() else value

    lr: Any = lrs
    if isinstance(lrs, LogRange):
        lr = {"min": lrs.low, "max": lrs.high, "per_decade": plain(lrs.per_decade)}
    return {
        "memory": [plain(memory) for memory in memories],
        "lr": lr,
        "seeds": len(seeds) if seeds == range(len(seeds)) else list(seeds),
    }


def _expand(document: Document, grids: list[Grid], files: dict[str, bytes]) -> tuple[Placed, Any]:
    """Return the settings of one kind with their files read, and the entries as declared."""
    placed: Placed = []
    declared = []
    for grid in grids:
        settings = list(grid.expand(document))
        declared.append(grid.declared(settings))
        files |= grid.parcels
        for setting in settings:
            if isinstance(setting, FileTask):
                with _refusing(document, grid.place):
                    setting, data = setting.load(document.folder)
                files[setting.content] = data
            placed.append((setting, grid.place))
    return placed, declared if len(declared) > 1 else declared[0]


def _distinct(document: Document, placed: Placed, tune: Tuning | None) -> Placed:
    kept: dict[str, tuple[Any, Place]] = {}
    for setting, place in placed:
        study = tune.study(setting, ()) if tune and setting.kind == "optimizer" else None
        key = digest([setting.identity(), study and study.names])
        if kept.setdefault(key, (setting, place))[0].label != setting.label:
            raise document.error(
                place,
                f"The same {setting.name} appears twice, under different labels. A label "
                "changes no result: remove one entry, or change an option.",
            )
    return list(kept.values())


def _check_combinations(
    document: Document,
    settings: dict[str, Placed],
    memories: Sequence[float],
    exclusions: list[Rule],
) -> None:
    for (task, place), memory in itertools.product(settings["task"], memories):
        architectures = [
            (architecture, its_place)
            for architecture, its_place in settings["architecture"]
            if not is_excluded(exclusions, memory, task, architecture)
        ]
        if task.uses_memory and architectures:
            with _refusing(document, place):
                task.check_memory(memory)
                if any(architecture.uses_batch_norm for architecture, _ in architectures):
                    task.check_batch_norm()
            for architecture, architecture_place in architectures:
                with _refusing(document, architecture_place, f"At memory {memory:g}, "):
                    architecture.at(memory, task).check()
    for (architecture, place), (training, _) in itertools.product(
        settings["architecture"], settings["training"]
    ):
        with _refusing(document, place):
            architecture.check_training(training)


def _check_optimizers(
    document: Document, settings: dict[str, Placed], tune: Tuning | None, exclusions: list[Rule]
) -> None:
    for (model, place), (optimizer, its_place) in itertools.product(
        settings["architecture"], settings["optimizer"]
    ):
        if is_excluded(exclusions, None, model, optimizer):
            continue
        if model.is_mup and not optimizer.has_mup_rule:
            known = ", ".join(optimizer.name for optimizer in OPTIMIZERS if optimizer.has_mup_rule)
            raise document.error(
                (*place, "parametrization"),
                f"No muP rule is known for {optimizer.name}. Use one of {known}, or sweep that "
                "optimizer apart, under the standard parametrization.",
            )
        is_tuned = tune is not None and not tune.ranges.keys().isdisjoint(MATRIX_LR_FACTORS)
        if not model.has_roles and (optimizer.needs_roles or is_tuned):
            raise document.error(
                ("tune",) if is_tuned else its_place,
                f"The matrices of {model.name} have no roles, since Explorer does not set a whole "
                "model's width. Name its layer as a `mixer` or a `cell`, or remove the input, "
                "hidden and readout lr factors.",
            )


@contextmanager
def _refusing(document: Document, place: Place, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        at = ("memory",) if error.option == "memory" else (*place, error.option)
        raise document.error(at, f"{prefix}{error}") from None
