"""The suites of `compare`, and entering a newcomer in one on its rivals' terms."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from explorer.catalog.hybrid import PER_ITEM, SHARED
from explorer.catalog.values import fold
from explorer.custom.code.options import CustomMixer
from explorer.errors import InputError, suggest
from explorer.space import SearchSpace, load_space
from explorer.space.grids import is_reference
from explorer.space.trial import digest

# The bundled search space of each suite, and the stores that ship with Explorer.
SUITES = {
    "architecture": {"small": "field", "full": "field_full"},
    "optimizer": {"small": "optimizers"},
}
SHIPPED = Path(__file__).parents[1] / "field"
# The options in which the two parts of a suite for layers differ. Its first two rules under
# `exclude` give each part's values.
_PART = "layers", "parameters"

Newcomer = str | Callable[..., Any] | None
Entry = dict[str, Any]


class Entered(NamedTuple):
    kind: str
    # The suite's search space with the newcomer in it, and only the newcomer's comparisons.
    space: dict[str, Any]
    # The rivals' trials.
    shipped: Path | None


def entered(
    mixer: Newcomer,
    cell: Newcomer,
    architecture: Newcomer,
    optimizer: Newcomer,
    options: Mapping[str, Any],
    suite: str,
) -> Entered:
    if sum(given is not None for given in (mixer, cell, architecture, optimizer)) != 1:
        raise InputError(
            "Name one newcomer: --mixer my.py:Layer, --cell my.py:Cell, --architecture NAME or "
            "--optimizer NAME."
        )
    kind, suite = "architecture" if optimizer is None else "optimizer", fold(suite)
    if suite not in SUITES[kind]:
        raise InputError(
            f"There is no --suite {suite!r} for an {kind}. {suggest(suite, SUITES[kind])}"
        )
    rivals = load_space(SUITES[kind][suite])
    given = {"mixer": mixer, "cell": cell, "name": architecture or optimizer}
    own = {key: value for key, value in given.items() if value is not None}
    if clashes := [key for key in options if fold(key) in given]:
        raise InputError(
            f"{clashes[0]} is no option of the newcomer. Name the newcomer by its flag."
        )
    own |= {
        fold(key) if fold(key) in (*SHARED, *PER_ITEM) else key: it for key, it in options.items()
    }
    entries = list(_as_layer(own, rivals) if optimizer is None else _as_optimizer(own, rivals))
    parts = [_loaded(rivals, kind, entry)[1] for entry, _ in entries]
    known = {digest(part.identity()): part.label or part.name for part in _parts(rivals, kind)}
    keys = [digest(part.identity()) for part in parts]
    labels = _labels(parts[0].label or parts[0].name, keys, known, rivals)
    # The suite's own rules for its two parts must not reach a newcomer of the same size.
    only_rivals = {"architecture_label": list(dict.fromkeys(known.values()))}
    rules: list[Entry] = [rule | only_rivals for rule in rivals.exclusions[:2]]
    rules += rivals.exclusions[2:]
    added = {}
    for (entry, tasks), part, key, called in zip(entries, parts, keys, labels, strict=True):
        if key not in known:
            added[key] = entry | {"label": called}
            if tasks and keys.count(key) == 1:
                sizes = {f"architecture_{name}": part.option(name) for name in _PART}
                rules.append({"task": tasks, "architecture_label": called} | sizes)
    space: dict[str, Any] = rivals.declared | {
        kind: [*added.values(), *rivals.declared[kind]],
        "exclude": rules,
    }
    space["seeds"] = space["seeds"] | {"versus": list(dict.fromkeys(labels)), "stop_early": True}
    name = re.sub(r"[^\w+-]+", "_", f"compare-{labels[0]}-{suite}".removesuffix("-small"))
    shipped = SHIPPED / ("optimizers" if optimizer else suite)
    return Entered(
        kind, space | {"name": name.strip("_")[:90]}, shipped if shipped.is_dir() else None
    )


def _labels(name: str, keys: list[str], known: dict[str, str], rivals: SearchSpace) -> list[str]:
    """The label of each of the newcomer's entries. `keys` and `known` have hashes of identities.

    It may be a rival, in one part of the suite or in both, and then it has that rival's label.
    """
    taken = {fold(part.label or part.name) for kind in SUITES for part in _parts(rivals, kind)}
    label = next(
        (known[key] for key in keys[:2] if key in known), name + " (new)" * (fold(name) in taken)
    )
    if any(called == label and key not in keys for key, called in known.items()):
        raise InputError(
            f"With these options it is the rival {label} on some tasks and not on others, so their "
            "results would be confused. Set both layers and parameters, to values of your own."
        )
    return [known.get(key, label + " 3:1" * (index == 2)) for index, key in enumerate(keys)]


def _parts(space: SearchSpace, kind: str) -> list[Any]:
    optimizers = [optimizer for optimizer, _ in space.optimizers]
    return optimizers if kind == "optimizer" else list(space.architectures)


def _loaded(rivals: SearchSpace, kind: str, entry: Entry) -> tuple[SearchSpace, Any]:
    """The suite with this entry alone of its kind, and the entry's component."""
    try:
        alone = load_space(
            rivals.declared | {kind: entry, "seeds": 1, "tune": None, "exclude": None}
        )
    except InputError as error:  # the user wrote no search space
        cause = re.sub(rf"^search space: ({kind}\b\.?(: )?)?", "", str(error))
        raise InputError(cause) from error.__cause__
    part, *others = _parts(alone, kind)
    if others:
        raise InputError("A list would make several newcomers. Give each option one value.")
    return alone, part


def _as_optimizer(own: Entry, rivals: SearchSpace) -> Iterator[tuple[Entry, list[str]]]:
    entry = rivals.declared["optimizer"][0] | own
    optimizer = _loaded(rivals, "optimizer", entry)[1]
    if optimizer.is_set("weight_decay"):
        raise InputError("Every optimizer gets the same tuning of weight_decay. Do not set it.")
    if not optimizer.takes("weight_decay"):
        raise InputError(
            f"Its rivals have their weight decay tuned, and {optimizer.name} has no argument "
            "`weight_decay`. Give it one, as the example from `explorer init` has."
        )
    yield entry, []


def _as_layer(own: Entry, rivals: SearchSpace) -> Iterator[tuple[Entry, list[str]]]:
    """Yield its entries, each with the tasks that it skips.

    They are for the synthetic tasks, for the text, and for the text in a hybrid with attention.
    """
    if "name" in own and (callable(own["name"]) or is_reference(own["name"])):
        yield own, []  # a whole model has no blocks
        return
    blocks = {name: it for name, it in rivals.declared["architecture"][0].items() if name != "name"}
    is_hybrid = fold(own.get("name")) == "hybrid"
    # A hybrid needs a layer for each of its items.
    least = len(own["pattern"]) if is_hybrid and isinstance(own.get("pattern"), list) else 1
    for index, rule in enumerate(rivals.exclusions[:2]):
        layers, size = (int(rule[f"architecture_{name}"][0]) for name in _PART)
        blocks |= {"layers": max(layers, least), "parameters": None if "hidden" in own else size}
        own = own if index else own | _own_convolution(rivals, blocks, own)
        yield blocks | own, rule["task"]
    if fold(own.get("name")) not in ("hybrid", "attention") and "layers" not in own:
        item = {name: value for name, value in own.items() if name not in SHARED}
        stack = blocks | {name: value for name, value in own.items() if name in SHARED}
        yield stack | {"name": "hybrid", "pattern": [item, item, item, "attention"]}, rule["task"]


def _own_convolution(rivals: SearchSpace, blocks: Entry, own: Entry) -> Entry:
    """The option that spares a mixer a second filter. Code that cannot run is refused here."""
    alone, layer = _loaded(rivals, "architecture", blocks | own)
    if not layer.needs_preflight:
        return {}
    from explorer.custom.checks.preflight import own_convolution, preflight

    preflight(alone.curves(), alone.files)
    may_double = isinstance(layer, CustomMixer) and "convolution" not in own
    if not (may_double and own_convolution(next(alone.curves()), alone.files)):
        return {}
    logging.getLogger("explorer").warning(
        f"{layer.name} has a convolution of its own, so it gets none in front of it. "
        f"To add one anyway, set convolution={blocks['convolution']}."
    )
    return {"convolution": 0}
