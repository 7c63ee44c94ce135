"""Predicting the lr and the basin at a new memory, from lines fitted to the measured memories."""

import math
from typing import Any

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import Measures
from explorer.analysis.landscapes.fits import MIN_POINTS, Line, lines
from explorer.analysis.stats.intervals import TOO_FEW_SEEDS

_FITTED = ("best_lr", "basin_low", "basin_high")
_NUMBERS = ("lr", "lr_lower", "lr_upper", "basin_low", "basin_high", "basin_width")
_SCHEMA = {
    "landscape_id": pl.String,
    **dict.fromkeys(_NUMBERS, pl.Float64),
    "basin_closed": pl.Boolean,
    "extrapolation": pl.Float64,
    "fitted_curves": pl.Int64,
    "holdout_error": pl.Float64,
    "holdout_in_basin": pl.Boolean,
    "note": pl.String,
}
# The best lr often lies just under the edge, so the advised lr stays this share of the basin's
# width away from each end.
_MARGIN = 0.25
# If only one end of the basin has a fit, the advice stays this many decades inside it.
_ONE_END_MARGIN = 0.25
# The edge tends to fall faster than its fitted line, so beyond the data the advice moves towards
# the basin's middle. It gets there at this multiple of the nearest memory tried.
_MIDDLE_FROM = 4
# An extrapolation by more than this factor gets a note.
_FAR = 10


def prediction(curves: pl.DataFrame, measures: Measures, at: float, axis: str) -> pl.DataFrame:
    """One row for each landscape. `curves` is as in `fits.lines`."""
    fitted = {name: lines(curves, measures, name) for name in _FITTED}
    rows = []
    for (key,), own in curves.sort("at").group_by("landscape_id", maintain_order=True):
        found = {name: each[key] for name, each in fitted.items() if key in each}
        rows.append({"landscape_id": key} | _predicted(own, found, at, axis))
    return pl.DataFrame(rows, _SCHEMA).fill_nan(None)


def _predicted(
    curves: pl.DataFrame, found: dict[str, Line], at: float, axis: str
) -> dict[str, Any]:
    if "best_lr" not in found:
        return {
            "note": f"Declined: it needs {MIN_POINTS} values of {axis} whose best lr lies inside "
            "the lrs tried. Add some, or widen lr."
        }
    best, x = found["best_lr"], math.log10(at)
    lr, low, high = _advice(found, x)
    neighbors = _neighbors(curves, at)
    # With no target, a method that learned has no basin wherever a rival is better.
    has_failed = ~pl.col("learned").fill_null(pl.col("advised_lr").is_not_null())
    missed = neighbors.filter(has_failed)["at"]
    not_learned = f"nothing was learned at {axis} {' or '.join(f'{value:g}' for value in missed)}"
    all_missed = len(missed) == neighbors.height
    extrapolation = 10 ** _beyond(best, x)
    far = f"This is {extrapolation:.3g}× beyond the data." if extrapolation > _FAR else ""
    row = _held_out(curves, found) | {
        "extrapolation": round(extrapolation, 6),
        "fitted_curves": len(best.x),
    }
    if high <= low and not curves["learned"].count():
        low = high = math.nan
    if all_missed or high <= low:
        cause = not_learned if all_missed else f"the basin narrows to nothing before {axis} {at:g}"
        note = f"No lr is advised: {cause}, so expect none to reach the target. {far}"
        return row | {"basin_width": 0.0, "basin_closed": True, "note": note.strip()}
    fitted, spread = best.new_point(x)
    half = float(spread.half_length())
    has_ends = not math.isnan(high - low)
    notes = [
        f"The basin may have closed by {axis} {at:g}: {not_learned}." if len(missed) else "",
        "" if has_ends else "Too few basins have both ends found to fit one.",
        far,
        TOO_FEW_SEEDS if math.isnan(half) else "",
    ]
    return row | {
        "lr": _power(lr),
        # The advice may have been moved away from the best lr, and the interval is for both.
        "lr_lower": _power(min(lr, fitted) - half),
        "lr_upper": _power(max(lr, fitted) + half),
        "basin_low": _power(low),
        "basin_high": _power(high),
        "basin_width": high - low,
        "basin_closed": False if has_ends and missed.is_empty() else None,
        "note": " ".join(filter(None, notes)) or None,
    }


def _neighbors(curves: pl.DataFrame, at: float) -> pl.DataFrame:
    """The nearest curve with a result on each side of `at`, or the one curve exactly there."""
    measured, x = curves.drop_nulls(["best_loss", "at"]), pl.col("at")
    return measured.filter((x == x.filter(x <= at).max()) | (x == x.filter(x >= at).min()))


def _advice(found: dict[str, Line], x: float) -> tuple[float, float, float]:
    """The lr to use and the basin's ends, in decades; NaN for an end that has no fit."""
    best, low, high = (
        found[name].at(x)[0] if name in found and len(found[name].x) > 1 else math.nan
        for name in _FITTED
    )
    if high > low:
        doubt = min(_beyond(found["best_lr"], x) / math.log10(_MIDDLE_FROM), 1)
        margin = (_MARGIN + (0.5 - _MARGIN) * doubt) * (high - low)
        best = min(max(best, low + margin), high - margin)
    elif math.isnan(high - low):  # at most one end is known
        best = float(np.fmin(np.fmax(best, low + _ONE_END_MARGIN), high - _ONE_END_MARGIN))
    return best, low, high


def _beyond(line: Line, x: float) -> float:
    """How many decades x lies outside the line's points."""
    return float(max(x - line.x[-1], line.x[0] - x, 0))


def _held_out(curves: pl.DataFrame, found: dict[str, Line]) -> dict[str, Any]:
    """Refit without the last curve, and compare the advice there with what was measured."""
    best = found["best_lr"]
    x = best.x[-1]
    lr = _advice({name: line.below(x) for name, line in found.items()}, x)[0]
    last = curves.filter(pl.col("at").log10() == x).row(0, named=True)
    has_basin = last["basin_low"] is not None
    return {
        "holdout_error": lr - best.y[-1],
        "holdout_in_basin": last["basin_low"] <= 10**lr <= last["basin_high"]
        if has_basin
        else None,
    }


def _power(decades: float) -> float:
    return float(10 ** np.clip(decades, -300, 300))
