"""Checking what `predict` is asked, and finding the axes that it names."""

import math
from collections.abc import Mapping
from numbers import Real

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.landscapes.law_points import memory_name
from explorer.analysis.landscapes.prediction import too_little
from explorer.errors import InputError, suggest
from explorer.text.words import joined

# The value of each axis by the user's name for it, or by None for the store's own axis.
Asked = dict[str | None, float]


def asked_for(memory: float | None, at: Mapping[str, float]) -> Asked:
    asked: Asked = {} if memory is None else {None: memory}
    asked.update(at.items())
    if not asked:
        raise InputError("Say where to predict, as in --at 512 or --at N=7e9 --at D=1e12.")
    for name, value in asked.items():
        if not isinstance(value, Real) or not 0 < value < math.inf:
            given = f"--at {name}" if name else "--at"
            raise InputError(f"{given} is {value!r}. Give a number above 0.")
    return asked


def predicted(tables: Tables, asked: Asked, check: bool) -> pl.DataFrame:
    imported_as = memory_name(tables.curves)
    at = {_column(tables, name, imported_as): value for name, value in asked.items()}
    if len(at) < len(asked):
        raise InputError("--at names one axis twice. Give each one value.")
    fixed = [name for name in at if tables.curves[name].n_unique() < 2]
    if fixed and list(at) != [tables.axis]:
        raise InputError(f"Every run has the same {fixed[0]}, so it has no law. Sweep it too.")
    found = tables.prediction(at)
    if not found["fitted_curves"].count():
        own = {manifest.source.get("against") for manifest in tables.manifests} - {None}
        names = {
            name: imported_as if name == "memory" else name for name in (*tables.law_axes, *at)
        }
        flags = [f"--at {names[name]}=NUMBER" for name in tables.law_axes if name not in at]
        raise InputError(
            "There is too little to predict from: no method has "
            f"{too_little([names[name] for name in at])}. Add some, or widen lr."
            + "".join(f" For the sweep's own axis, give --against {axis}." for axis in own - {*at})
            + (f" To fit over the other sizes too, add {joined(flags)}." if flags else "")
        )
    if not check:
        return found
    from explorer.api.checking import checked  # imports torch

    return checked(found, list(at), tables)


def _column(tables: Tables, name: str | None, imported_as: str) -> str:
    """The column that a name stands for. It may lack its prefix, as `hidden` does."""
    if name is None or name in tables.numeric:
        return name or tables.axis
    names = {imported_as if column == "memory" else column: column for column in tables.numeric}
    found = [
        column
        for own, column in names.items()
        if name.casefold() in (own.casefold(), own.partition("_")[2].casefold())
    ]
    varied = [column for column in found if tables.curves[column].n_unique() > 1]
    if len(varied or found) != 1:
        known = [own for own, column in names.items() if tables.curves[column].n_unique() > 1]
        raise InputError(
            f"--at needs one option or imported column that is set to numbers, and {name!r} is "
            f"not one. {suggest(name, known or names)}"
            + " Write its sizes as plain numbers, and import them again."
            * (name in tables.sizes)
        )
    return (varied or found)[0]
