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

# The bundled search space of each suite, and the stores that ship with Explorer.
SUITES = {
    "architecture": {"small": "field", "full": "atlas"},
    "optimizer": {"small": "optimizers"},
}
SHIPPED = Path(__file__).parents[1] / "field"
# The options in which the two parts of a suite for layers differ.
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
    own |= {
        fold(key) if fold(key) in (*SHARED, *PER_ITEM) else key: it for key, it in options.items()
    }
    space, labels = dict(rivals.declared), []
    known = [*(rivals.architectures if optimizer is None else (it for it, _ in rivals.optimizers))]
    names = [fold(rival.label or rival.name) for rival in known]
    added: list[Entry] = []
    for entry, rule in _as_layer(own, rivals) if optimizer is None else _as_optimizer(own, rivals):
        part = _loaded(rivals, kind, entry)[1]
        if same := [other for other in known if other.identity() == part.identity()]:
            labels.append(same[0].label or same[0].name)
            continue
        label = part.label or part.name
        labels.append(label := label + " (new)" * (fold(label) in names))
        known.append(part.model_copy(update={"label": label}))
        added.append(entry | {"label": label})
        if rule:
            sizes = {f"{kind}_{name}": part.option(name) for name in _PART}
            space["exclude"] = [*space["exclude"], rule | sizes | {f"{kind}_label": label}]
    space[kind] = [*added, *space[kind]]
    space["seeds"] = space["seeds"] | {"versus": list(dict.fromkeys(labels)), "stop_early": True}
    name = re.sub(r"[^\w+-]+", "_", f"compare-{labels[0]}-{suite}".removesuffix("-small"))
    shipped = SHIPPED / ("optimizers" if optimizer else suite)
    return Entered(
        kind, space | {"name": name.strip("_")[:90]}, shipped if shipped.is_dir() else None
    )


def _loaded(rivals: SearchSpace, kind: str, entry: Entry) -> tuple[SearchSpace, Any]:
    """The suite with this entry alone of its kind, and the entry's component."""
    try:
        alone = load_space(
            rivals.declared | {kind: entry, "seeds": 1, "tune": None, "exclude": None}
        )
    except InputError as error:  # the user wrote no search space
        cause = re.sub(rf"^search space: ({kind}\b\.?(: )?)?", "", str(error))
        raise InputError(cause) from error.__cause__
    part, *others = (
        alone.architectures if kind == "architecture" else [it for it, _ in alone.optimizers]
    )
    if others:
        raise InputError("A list would make several newcomers. Give each option one value.")
    return alone, part


def _as_optimizer(own: Entry, rivals: SearchSpace) -> Iterator[tuple[Entry, Entry]]:
    entry = rivals.declared["optimizer"][0] | {"label": None} | own
    optimizer = _loaded(rivals, "optimizer", entry)[1]
    if optimizer.is_set("weight_decay"):
        raise InputError("Every optimizer gets the same tuning of weight_decay. Do not set it.")
    if not optimizer.takes("weight_decay"):
        raise InputError(
            f"Its rivals have their weight decay tuned, and {optimizer.name} has no argument "
            "`weight_decay`. Give it one, as the example from `explorer init` has."
        )
    yield entry, {}


def _as_layer(own: Entry, rivals: SearchSpace) -> Iterator[tuple[Entry, Entry]]:
    """Yield its entry for each part of the suite, with the rule that keeps it from the other part.

    The last part is the language model, in which it also takes three of every four layers.
    """
    if "name" in own and (callable(own["name"]) or is_reference(own["name"])):
        yield own, {}  # a whole model has no blocks
        return
    first = rivals.declared["architecture"][0]
    blocks = {name: value for name, value in first.items() if name not in ("name", "label")}
    is_hybrid = fold(own.get("name")) == "hybrid"
    rules = [rule for rule in rivals.exclusions if "architecture_layers" in rule]
    for rule in rules:
        blocks |= {name: rule[f"architecture_{name}"][0] for name in _PART}
        blocks |= {"parameters": None} if "hidden" in own else {}
        # A hybrid needs a layer for each of its items.
        depth = (
            max(blocks["layers"], len(own.get("pattern") or ())) if is_hybrid else blocks["layers"]
        )
        if rule is rules[0]:
            own = own | _own_convolution(rivals, blocks | {"layers": depth}, own)
        yield (entry := blocks | {"layers": depth} | own), {"task": rule["task"]}
    if not is_hybrid and entry["layers"] >= 4:
        item = {name: value for name, value in own.items() if name not in (*SHARED, "label")}
        layer = _loaded(rivals, "architecture", entry)[1]
        stack = blocks | {name: value for name, value in own.items() if name in SHARED}
        stack |= {"name": "hybrid", "label": f"{layer.label or layer.name} 3:1"}
        yield stack | {"pattern": [item, item, item, "attention"]}, {"task": rule["task"]}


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
