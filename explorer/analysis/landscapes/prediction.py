"""The lr, the tuned settings and the basin to expect at a point that was not run."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from explorer.analysis.curves.optima import COMPLEMENT
from explorer.analysis.landscapes.law_tables import CHECK, entangled, is_batch_retuned, left_out
from explorer.analysis.landscapes.laws import EDGE, LR, Laws, Row
from explorer.analysis.stats.intervals import with_bounds
from explorer.text.words import joined

_AFTER_SETTINGS = {
    **dict.fromkeys(["basin_low", "basin_high", "basin_width"], pl.Float64()),
    "basin_closed": pl.Boolean(),
    **dict.fromkeys([EDGE, "extrapolation"], pl.Float64()),
    "fitted_curves": pl.Int64(),
    "holdout_axis": pl.String(),
    **CHECK,
    "batch_retuned": pl.Boolean(),
    "note": pl.String(),
    "nearest_curve_id": pl.String(),
}
# An extrapolation by more than this factor gets a note, as does an interval that spans the second.
_FAR, _VAGUE = 10, 1000


def prediction(methods: Iterable[tuple[str, Laws]], at: Sequence[float]) -> pl.DataFrame:
    """One row for each method. `at` has a value for each of the laws' axes."""
    rows, settings = [], {LR: None}
    for key, laws in methods:
        rows.append({"landscape_id": key} | _predicted(laws, at))
        settings |= dict.fromkeys(name.removeprefix(COMPLEMENT) for name in laws.tuned)
    advised = dict.fromkeys(with_bounds(*settings), pl.Float64())
    schema = {"landscape_id": pl.String(), **advised, **_AFTER_SETTINGS}
    return pl.DataFrame(rows, schema).fill_nan(None)


def too_little(axes: list[str]) -> str:
    values = "three values" if len(axes) == 1 else f"{len(axes) + 2} combinations"
    return f"{values} of {joined(axes)} above 0 whose best lr lies inside the lrs tried"


def _predicted(laws: Laws, at: Sequence[float]) -> Row:
    if LR not in laws.fits:
        return {"note": f"Declined: it needs {too_little(laws.axes)}. Add some, or widen lr."}
    x = np.log10(at)
    beyond, distances = laws.beyond(x), np.linalg.norm(laws.x - x, axis=1)
    extrapolation, axis = float(10 ** beyond.max()), int(beyond.argmax())
    check = laws.check(axis)
    row: Row = check._asdict() | {
        "holdout_axis": check.holdout_at and laws.axes[axis],
        "extrapolation": round(extrapolation, 6),
        "fitted_curves": laws.fits[LR][0].count,
        "batch_retuned": is_batch_retuned(laws),
        "nearest_curve_id": laws.curves[distances.argmin()]["curve_id"],
    }
    lr, low, high, settings = laws.advice(x)
    if math.isnan(lr):
        fix = "Ask for a point that keeps to the curves that were run, or run others."
        return row | {"note": f"Declined: {entangled(laws, LR)} {fix}".replace("  ", " ")}

    neighbors = _neighbors(laws, x)
    # With no target, a method that learned has no basin wherever a rival is better.
    missed = [
        curve
        for curve in neighbors
        if not (curve["advised_lr"] if curve["learned"] is None else curve["learned"])
    ]
    places = " or ".join(_place(laws, curve["place"]) for curve in missed)
    not_learned, all_missed = f"nothing was learned at {places}", len(missed) == len(neighbors)
    far = f"This is {extrapolation:.3g}× beyond the data." if extrapolation > _FAR else ""
    has_target = any(curve["learned"] is not None for curve in laws.curves)
    if high <= low and not has_target:
        low = high = math.nan
    if all_missed or high <= low:
        narrows = f"the basin narrows to nothing before {_place(laws, at)}"
        cause = not_learned if all_missed else narrows
        note = (
            f"No lr is advised: {cause}{', so expect none to reach the target' * has_target}. {far}"
        )
        return row | {"basin_width": 0.0, "basin_closed": True, "note": note.strip()}

    for quantity, value in {LR: lr, **settings}.items():
        row |= {} if math.isnan(value) else _with_interval(laws, quantity, value, x)
    has_ends = not math.isnan(high - low)
    lacking = [name for name, value in settings.items() if math.isnan(value)]
    notes = [
        f"The basin may have closed by {_place(laws, at)}: {not_learned}." if missed else "",
        "Too few basins have both ends found to fit one." * (has_target and not has_ends),
        f"Too few curves have an optimum of {joined(lacking)} inside the values tried."
        if lacking
        else "",
        "The curves hardly fix this lr. Add more, nearer to this point."
        * (row["lr_upper"] > _VAGUE * row["lr_lower"]),
        left_out(laws),
        far,
    ]
    return row | {
        "basin_low": _power(low),
        "basin_high": _power(high),
        "basin_width": high - low,
        "basin_closed": False if has_ends and not missed else None,
        EDGE: _power(laws.at(EDGE, x)),
        "note": " ".join(filter(None, notes)) or None,
    }


def _with_interval(laws: Laws, quantity: str, value: float, x: np.ndarray) -> Row:
    """The advice may have been moved away from the optimum, and the interval holds both."""
    name = quantity.removeprefix(COMPLEMENT)
    if value == -math.inf:  # zero has no logarithm, and so no interval
        return {name: float(name != quantity)}
    law = laws.fits[quantity][0]
    lower, upper = law.at(x) + np.array([-1, 1]) * law.new_point(x).half_length()
    upper = min(upper, 0) if laws.is_share(quantity) else upper
    advised, low, high = map(_power, (value, min(lower, value), max(upper, value)))
    ends = (advised, low, high) if name == quantity else (1 - advised, 1 - high, 1 - low)
    return dict(zip(with_bounds(name), ends, strict=True))


def _neighbors(laws: Laws, x: np.ndarray) -> list[Row]:
    """The nearest curve with a result in each direction from x, or the one curve exactly there."""
    nearest: dict[tuple[bool, ...], Row] = {}
    offsets = (laws.x - x).round(9)
    for index in np.linalg.norm(offsets, axis=1).argsort(kind="stable"):
        if (curve := laws.curves[index])["best_loss"] is not None:
            if not offsets[index].any():
                return [curve]
            nearest.setdefault(tuple(offsets[index] > 0), curve)
    return sorted(nearest.values(), key=lambda curve: curve["place"])


def _place(laws: Laws, values: Sequence[float]) -> str:
    return joined([f"{axis} {value:g}" for axis, value in zip(laws.axes, values, strict=True)])


def _power(decades: float) -> float:
    return float(10 ** np.clip(decades, -300, 300))
