"""The keys `train`, `command` and `config`, which sweep a user's own training."""

import os
import reprlib
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from explorer.catalog import CATALOG
from explorer.catalog.inert import COMMAND, FUNCTION, SCRIPTS
from explorer.catalog.values import fold
from explorer.custom.code import script
from explorer.custom.code.options import Code, is_plain, listed, typed
from explorer.space.axes import entries
from explorer.space.command import placeholders, read_command, read_names
from explorer.space.document import Document, Place
from explorer.space.grids import Grid, is_reference
from explorer.space.own_classes import Axes, located

_EXAMPLE = '`train: "my.py:train"`'


def script_key(document: Document, top: Mapping[str, Any]) -> str | None:
    """Return `train` or `command` if the search space has one, and refuse keys that do not fit."""
    key, other, *_ = [*(key for key in SCRIPTS if top.get(key) is not None), None, None]
    if other:
        raise document.error((other,), "Give either `train` or `command`: not both.")
    if top.get("config") is not None and not key:
        raise document.error(
            ("config",), f"It is for your own function or script. Add {_EXAMPLE}, or `command`."
        )
    if top.get("read") is not None and key != COMMAND:
        raise document.error(("read",), "It names what a `command` prints. Remove it.")
    if isinstance(top.get(FUNCTION), Mapping):
        raise document.error((FUNCTION,), "It names your own function. Did you mean 'training'?")
    for unused in (*CATALOG, "probes") if key else ():
        if top.get(unused) is not None:
            raise document.error(
                (unused,),
                f"With `{key}`, your code does all the training, so this key would do nothing. "
                "Remove it, and give your own settings under `config`.",
            )
    return key


def script_grids(
    document: Document, top: Mapping[str, Any], key: str, seeds: int
) -> dict[str, list[Grid]]:
    """Return a grid for each script, and stand-ins for the other parts of a curve."""
    axes, tuned = _config_axes(document, top.get("config")), _tuned_names(document, top)
    given = entries(document, top[key], (key,))
    if key == FUNCTION:
        found = [(at, *_located(document, function, at)) for at, function in given]
    else:
        names = read_names(document, top.get("read"))
        found = [
            (at, *read_command(document, line, at, [*axes, *tuned], names)) for at, line in given
        ]
        _check_placeholders(document, given, top, seeds, [*axes, *tuned])
    counts = Counter(code.name for _, code, _ in found)
    entry = script.TrainFunction if key == FUNCTION else script.Command
    task = script.NoTaskOrMemory if top.get("memory") is None else script.NoTask
    return {
        "task": [Grid(task, (key,), {})],
        "architecture": [
            Grid(entry, at, _axes_of(code, axes, key), _named_apart(code, counts), parcel)
            for at, code, parcel in found
        ],
        "optimizer": [Grid(script.TunedSettings, (key,), {})],
        "training": [Grid(script.NoTraining, (key,), {})],
    }


def declared_scripts(grids: list[Grid], key: str, top: Mapping[str, Any]) -> dict[str, Any]:
    sources = [grid.code.source for grid in grids if grid.code]
    axes = {name: axis for grid in grids for name, axis in grid.axes.items()}
    return {
        key: sources if sources[1:] else sources[0],
        "config": {name: [listed(value) for _, value in axis] for name, axis in axes.items()} or [],
        "read": top.get("read") or [],
    }


def _axes_of(code: Code, axes: Axes, key: str) -> Axes:
    """A line that lacks one of the keys would only repeat itself along that axis."""
    if key == FUNCTION:
        return axes
    return {name: axis for name, axis in axes.items() if name in placeholders([code.source])}


def _named_apart(code: Code, names: Counter[str]) -> Code:
    return code._replace(name=code.source) if names[code.name] > 1 else code


def _tuned_names(document: Document, top: Mapping[str, Any]) -> list[str]:
    ranges = top["tune"].get("ranges") if isinstance(top.get("tune"), Mapping) else None
    names = list(map(str, ranges)) if isinstance(ranges, Mapping) else []
    for name in {*names} & {*(top.get("config") or ()), "seed", "memory", "device"}:
        raise document.error(
            ("tune", "ranges", fold(name)), "It is set elsewhere too. Keep one of the two."
        )
    return names


def _check_placeholders(
    document: Document,
    lines: list[tuple[Place, Any]],
    top: Mapping[str, Any],
    seeds: int,
    own: list[str],
) -> None:
    """A value that never reaches the script would pass for one that makes no difference."""
    needed = {"lr": "", **dict.fromkeys(_tuned_names(document, top), ", or do not tune it")}
    needed |= {"seed": ", or set `seeds: 1`"} if seeds > 1 else {}
    needed |= {"memory": ", or remove `memory`"} if top.get("memory") is not None else {}
    for place, line in lines:
        for name in needed.keys() - placeholders([line]):
            raise document.error(
                place, f"The script would never get its {name}. Add {{{name}}}{needed[name]}."
            )
        if "memory" in placeholders([line]) - needed.keys():
            raise document.error(place, "Nothing sets {memory}. Add `memory: [128, 512]`.")
    for name in set(own) - placeholders([line for _, line in lines]):
        raise document.error(
            ("config", fold(name)), f"No command has {{{name}}}. Add it to one, or remove this key."
        )
    if "folder" in own:
        raise document.error(("config", "folder"), "Explorer sets it. Choose another name.")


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
    from unittest.mock import patch  # it is slow to import

    # What the top of one script does to this process would otherwise reach every other script.
    with patch.dict(os.environ), patch.object(sys, "path", list(sys.path)), chdir(Path.cwd()):
        code, parcel = located(document, given, place)
    if not code.parameters or any(parameter.is_required for parameter in code.parameters[1:]):
        raise document.error(
            place,
            f"{code.name} must take one argument: a dict with {', '.join(script.SUPPLIED)} and "
            f"the keys of `config`. Wrap it, as in `def run(config): return {code.name}(...)`.",
        )
    return code._replace(root=str(Path.cwd())), parcel


def _config_axes(document: Document, config: Any) -> Axes:
    if not isinstance(config, Mapping | None):
        raise document.error(("config",), "Write `key: value` pairs, as in {width: [64, 128]}.")
    axes: Axes = {}
    for key, given in (config or {}).items():
        place = ("config", fold(str(key)))
        if not isinstance(key, str):
            raise document.error(place, "A key of `config` must be text.")
        if key in script.SUPPLIED:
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
