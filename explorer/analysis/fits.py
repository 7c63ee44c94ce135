"""Straight lines through a landscape's measures, against the log of its axis."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from explorer.analysis.intervals import interval
from explorer.analysis.measures import LRS, Measures

MIN_POINTS = 3
# Each slope, and the measure that it is fitted to.
SLOPES = {
    "best_lr_exponent": "best_lr",
    "basin_high_exponent": "basin_high",
    "edge_exponent": "edge_lr",
    "width_slope": "basin_width",
}
_CUT_SHORT = {
    "best_lr": ["best_at_end"],
    "basin_low": ["basin_low_open"],
    "basin_high": ["basin_high_open"],
    "edge_lr": [],
    "basin_width": ["basin_low_open", "basin_high_open"],
}


@dataclass(frozen=True)
class Line:
    """y against x = log10(axis), by least squares. An lr's y is in decades."""

    x: np.ndarray
    y: np.ndarray
    grid_variance: np.ndarray
    # (resample, point); no rows if any of the curves has too few seeds.
    resamples: np.ndarray

    def slope(self) -> tuple[float, float, float]:
        """The estimate and its interval."""
        return self._combined(0.0, 0.0, 1.0)

    def at(self, x: float) -> tuple[float, float, float]:
        """The line's height at x, and its interval."""
        return self._combined(1.0, x, 0.0)

    def scatter_at(self, x: float) -> float:
        """The variance of a new point at x that the residuals call for: s²·(1 + leverage)."""
        residuals = self.y - np.polyval(np.polyfit(self.x, self.y, 1), self.x)
        leverage = (self._coefficients(np.ones(len(self.x), bool), 1.0, x, 0.0) ** 2).sum()
        return float((residuals**2).sum() / max(len(self.x) - 2, 1) * (1 + leverage))

    def below(self, x: float) -> "Line":
        keep = self.x < x
        return Line(self.x[keep], self.y[keep], self.grid_variance[keep], self.resamples[:, keep])

    def _combined(self, height: float, x: float, slope: float) -> tuple[float, float, float]:
        """height·line(x) + slope·(the line's slope), which is linear in y."""
        c = self._coefficients(np.ones(len(self.x), bool), height, x, slope)
        defined = np.isfinite(self.resamples)
        again = self._coefficients(defined, height, x, slope) * np.where(defined, self.resamples, 0)
        lower, upper = interval(c @ self.y, again.sum(1), c**2 @ self.grid_variance)
        return float(c @ self.y), float(lower), float(upper)

    def _coefficients(self, used: np.ndarray, height: float, x: float, slope: float) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            count = used.sum(-1, keepdims=True)
            middle = (self.x * used).sum(-1, keepdims=True) / count
            offsets = (self.x - middle) * used
            of_slope = offsets / (offsets**2).sum(-1, keepdims=True)
            return height * (used / count + (x - middle) * of_slope) + slope * of_slope


def lines(curves: pl.DataFrame, measures: Measures, name: str) -> dict[str, Line]:
    """Fit one measure for each landscape with enough usable points: neither open nor null.

    `curves` holds the rows of `measures.frame`, with `landscape_id` and the axis as `at`.
    """
    at, value = pl.col("at"), pl.col(name)
    usable = curves.filter(
        at > 0,
        value.is_not_null(),
        pl.col("basin_low").is_not_null() if name == "basin_width" else True,
        *(~pl.col(flag) for flag in _CUT_SHORT[name]),
    )
    gathered = (
        usable.sort("at")
        .group_by("landscape_id")
        .agg(at.log10(), value.log10() if name in LRS else value, f"{name}_grid", "column")
        .filter(pl.col("at").list.len() >= MIN_POINTS)
    )
    return {
        key: Line(
            np.array(x),
            np.array(y),
            np.array(grid),
            np.empty((0, len(x))) if None in columns else measures.resamples[name][:, columns],
        )
        for key, x, y, grid, columns in gathered.iter_rows()
    }


def bands(curves: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """Each fitted line, with its interval, at the curves that it was fitted to."""
    rows = [
        (key, name, float(f"{10**x:.10g}"), *(10**y if name in LRS else y for y in line.at(x)))
        for name in SLOPES.values()
        for key, line in lines(curves, measures, name).items()
        for x in line.x
    ]
    numbers = dict.fromkeys(("at", "fit", "fit_lower", "fit_upper"), pl.Float64)
    schema = {"landscape_id": pl.String, "measure": pl.String, **numbers}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)
