"""The tables `laws` and `optima`."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from explorer.analysis.landscapes.laws import HIGH, LOW, LR, Laws, Row
from explorer.analysis.stats.intervals import with_bounds, with_ends
from explorer.text.words import counted, joined

CHECK = {
    **dict.fromkeys(["holdout_at", "holdout_error", "holdout_regret"], pl.Float64()),
    "holdout_in_basin": pl.Boolean(),
}
_LAWS = {
    **dict.fromkeys(["landscape_id", "quantity", "axis"], pl.String()),
    **dict.fromkeys([*with_bounds("exponent"), "coefficient", "scatter"], pl.Float64()),
    **dict.fromkeys(["axis_min", "axis_max"], pl.Float64()),
    **dict.fromkeys(["fitted_curves", "bound_curves", "wild_curves"], pl.Int64()),
    **CHECK,
    "batch_retuned": pl.Boolean(),
    "note": pl.String(),
}
_OPTIMA = {
    **dict.fromkeys(["curve_id", "quantity"], pl.String()),
    **dict.fromkeys(["optimum", "fit"], pl.Float64()),
    "counts_as": pl.String(),
}
_SIDES = {0: "point", 1: "lower bound", -1: "upper bound"}
_BATCH = re.compile(r"batch(?!_?norm)|(^|[^a-z])[gm]?bsz?$", re.IGNORECASE)


def laws_table(methods: Iterable[tuple[str, Laws]]) -> pl.DataFrame:
    rows = [{"landscape_id": key} | row for key, laws in methods for row in _exponents(laws)]
    return pl.DataFrame(rows, _LAWS).fill_nan(None)


def optima_table(methods: Iterable[tuple[str, Laws]]) -> pl.DataFrame:
    rows = [
        (
            laws.curves[index]["curve_id"],
            quantity,
            10**y,
            10 ** laws.at(quantity, laws.x[index]),
            "wild" if index in laws.fits[quantity][1] else _SIDES[side],
        )
        for _, laws in methods
        for quantity in _shown(laws)
        for index, (y, _, side, *_) in enumerate(laws.optima[quantity])
        if not math.isnan(y)
    ]
    return pl.DataFrame(rows, _OPTIMA, orient="row").fill_nan(None)


def is_batch_retuned(laws: Laws) -> bool:
    return any(map(_BATCH.search, laws.tuned))


def entangled(laws: Laws, quantity: str) -> str:
    """Name the axes that have no exponent of their own, and say why."""
    law = laws.fits[quantity][0]
    tied = [axis for axis in range(len(laws.axes)) if math.isnan(law.exponent(axis)[0])]
    moves = np.linalg.norm(law.directions, axis=0) > 0.05
    sentences = [
        f"{laws.axes[axis]} hardly varies among the curves that have an optimum."
        for axis in tied
        if not moves[axis]
    ]
    if together := [laws.axes[axis] for axis in tied if moves[axis]]:
        sentences.append(
            f"{joined(together)} move together, so the data cannot separate their effects."
        )
    return " ".join(sentences)


def left_out(laws: Laws) -> str:
    wild = len(laws.fits[LR][1])
    return f"The lr's law leaves out {counted(wild, 'wild curve')}." * bool(wild)


def _shown(laws: Laws) -> list[str]:
    return [quantity for quantity in laws.fits if quantity not in (LOW, HIGH)]


def _exponents(laws: Laws) -> Iterator[Row]:
    # An axis that this method was run at one value of is part of the coefficient.
    varied = np.flatnonzero(np.ptp(laws.x, axis=0)).tolist() if laws.fits else []
    for axis in varied:
        check = laws.check(axis)._asdict() if LR in laws.fits else {}
        for quantity in _shown(laws):
            (law, wild), sides = laws.fits[quantity], laws.optima[quantity][:, 2]
            ends = with_ends(*law.exponent(axis))
            places = [float(f"{10**x:.10g}") for x in laws.x[sides == 0, axis]]
            is_whole = not any(math.isnan(law.exponent(other)[0]) for other in varied)
            yield {
                "quantity": quantity,
                "axis": laws.axes[axis],
                **dict(zip(with_bounds("exponent"), ends, strict=True)),
                "coefficient": 10 ** law.at(0 * law.centre).clip(-300, 300) if is_whole else None,
                "scatter": math.sqrt(law.scatter),
                "axis_min": min(places),
                "axis_max": max(places),
                "fitted_curves": law.count,
                "bound_curves": int((np.abs(np.delete(sides, wild)) == 1).sum()),
                "wild_curves": len(wild),
                **(check if quantity == LR else {}),
                "batch_retuned": is_batch_retuned(laws),
                "note": entangled(laws, quantity) if math.isnan(ends[0]) else None,
            }
