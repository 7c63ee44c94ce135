"""The keys `train` and `config`, which sweep a user's own training function."""

import reprlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from explorer.catalog import CATALOG
from explorer.catalog.values import fold
from explorer.custom.code import function
from explorer.custom.code.loading import locate
from explorer.custom.code.options import Code, is_plain, listed, typed
from explorer.errors import InputError
from explorer.space.axes import entries
from explorer.space.document import Document, Place
from explorer.space.grids import Grid, is_reference
from explorer.space.own_classes import Axes

_EXAMPLE = '`train: "my.py:train"`'


def function_grids(document: Document, top: Mapping[str, Any]) -> dict[str, list[Grid]]:
    """Return a grid for each function, and stand-ins for the other parts of a curve."""
    for key in (*CATALOG, "probes", "tune"):
        if top.get(key) is not None:
            raise document.error(
                (key,),
                "With `train`, your function does all the training, so this key would do nothing. "
                "Remove it, and give the function's own settings under `config`.",
            )
    axes = _config_axes(document, top.get("config"))
    found = [
        (at, *_located(document, given, at))
        for at, given in entries(document, top["train"], ("train",))
    ]
    names = Counter(code.name for _, code, _ in found)
    task = function.NoTaskOrMemory if top.get("memory") is None else function.NoTask
    return {
        "task": [Grid(task, ("train",), {})],
        "architecture": [
            Grid(function.TrainFunction, at, axes, _named_apart(code, names), parcel)
            for at, code, parcel in found
        ],
        "optimizer": [Grid(function.NoOptimizer, ("train",), {})],
        "training": [Grid(function.NoTraining, ("train",), {})],
    }


def declared_functions(grids: list[Grid]) -> dict[str, Any]:
    sources = [grid.code.source for grid in grids if grid.code]
    config = {name: [listed(value) for _, value in axis] for name, axis in grids[0].axes.items()}
    return {"train": sources if sources[1:] else sources[0], "config": config or []}


def _named_apart(code: Code, names: Counter[str]) -> Code:
    return code._replace(name=code.source) if names[code.name] > 1 else code


def _located(document: Document, given: Any, place: Place) -> tuple[Code, bytes]:
    is_bound = hasattr(given, "__self__") or not hasattr(given, "__qualname__")
    if callable(given) and is_bound:
        raise document.error(
            place,
            "Give a plain function, since the state of an object would be lost. Wrap this one, as "
            "in `lambda config: ...`, or move its settings to `config`.",
        )
    if not (callable(given) or is_reference(given)):
        raise document.error(
            place, f"{reprlib.repr(given)} is not a function. Name one, as in {_EXAMPLE}."
        )
    try:
        code, parcel = locate(given, document.folder)
    except InputError as error:
        raise document.error(place, str(error)) from error.__cause__
    if not code.parameters or any(parameter.is_required for parameter in code.parameters[1:]):
        raise document.error(
            place,
            f"{code.name} must take one argument: a dict with {', '.join(function.SUPPLIED)} and "
            f"the keys of `config`. Wrap it, as in `def run(config): return {code.name}(...)`.",
        )
    return code, parcel


def _config_axes(document: Document, config: Any) -> Axes:
    if not isinstance(config, Mapping | None):
        raise document.error(("config",), "Write `key: value` pairs, as in {width: [64, 128]}.")
    axes: Axes = {}
    for key, given in (config or {}).items():
        place = ("config", fold(str(key)))
        if not isinstance(key, str):
            raise document.error(place, "A key of `config` must be text.")
        if key in function.SUPPLIED:
            where = "--device" if key == "device" else f"`{'seeds' if key == 'seed' else key}`"
            raise document.error(place, f"Explorer sets it from {where}. Remove it from `config`.")
        # YAML's scalars arrive as text, but text from Python is meant as text.
        is_text = document.root is None and not any(
            place[: len(overridden)] == overridden[:2] for overridden in document.overridden
        )
        axes[key] = []
        for at, value in entries(document, given, place):
            if not is_plain(value):
                raise document.error(
                    at,
                    f"{reprlib.repr(value)} cannot be stored. A value is a number, text, a flag or "
                    "a list of those. Give each part a key of its own.",
                )
            axes[key].append((at, typed(value, is_text)))
    return axes
