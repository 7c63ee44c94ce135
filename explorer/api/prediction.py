"""Advice for a memory that was too costly to sweep."""

import math

import polars as pl

from explorer.analysis import Tables
from explorer.api.reading import Stores, read_tables
from explorer.errors import InputError


def predict(
    store: Stores,
    memory: float,
    *,
    where: str | None = None,
    target: float | None = None,
    against: str | None = None,
    all_revisions: bool = False,
) -> pl.DataFrame:
    """Return, for each landscape, the lr to use at this memory and the basin to expect.

    A landscape with too few usable memories has nulls and a `note`. So has one whose basin is
    expected to have closed, since no lr would work there. The other arguments are as in `query`;
    with `against`, `memory` is a value of that option.

    Raises:
        InputError: if no landscape has three usable memories.
    """
    if not 0 < memory < math.inf:
        raise InputError(f"--memory is {memory:g}. Give a number above 0.")

    def read(tables: Tables) -> pl.DataFrame:
        found = tables.prediction(memory)
        if not found["fitted_curves"].count():
            raise InputError(
                f"There is too little to predict from: no landscape has three values of "
                f"{tables.axis} whose best lr lies inside the lrs tried. Add some, or widen lr."
            )
        return found

    return read_tables(store, read, where, target, against, all_revisions)
