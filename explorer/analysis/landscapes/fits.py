"""Straight lines through a landscape's measures, against the log of its axis."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import LRS, Measures
from explorer.analysis.stats.intervals import Spread, seed_variance, with_ends

MIN_POINTS = 3
# Each slope, and the measure that it is fitted to.
SLOPES = {
    "best_lr_exponent": "best_lr",
    "basin_high_exponent": "basin_high",
    "edge_exponent": "edge_lr",
    "width_slope": "basin_width",
}
# The flags that say a measure ran into an end of the lrs tried.
_CENSORED_BY = {
    "best_lr": ["best_at_end"],
    "basin_high": ["basin_high_open"],
    "edge_lr": [],
    "basin_width": ["basin_low_open", "basin_high_open"],
}


@dataclass(frozen=True)
class Line:
    """A least-squares fit of y to x = log10(axis). If the measure is an lr, y is its log10."""

    x: np.ndarray
    y: np.ndarray
    grid_variance: np.ndarray
    # (resample, point); no rows if any of the curves has too few seeds.
    resamples: np.ndarray
    # The smallest number of seeds among the curves.
    seeds: int
    is_sequential: bool

    def slope(self) -> tuple[float, Spread]:
        """The slope and its uncertainty."""
        return self._combined(0.0, 0.0, 1.0)

    def at(self, x: float) -> tuple[float, Spread]:
        """The fitted value at x and its uncertainty."""
        return self._combined(1.0, x, 0.0)

    def _combined(self, height: float, x: float, slope: float) -> tuple[float, Spread]:
        """height·line(x) + slope·(the line's slope), which is linear in y."""
        c = self._coefficients(np.ones(len(self.x), bool), height, x, slope)
        defined = np.isfinite(self.resamples)
        terms = self._coefficients(defined, height, x, slope) * np.where(defined, self.resamples, 0)
        grid = c**2 @ self.grid_variance
        # Summed over several curves, the resampled medians vary enough with no factor n/(n − 1).
        spread = Spread.of(terms.sum(1), self.seeds, self.is_sequential, grid)
        return float(c @ self.y), replace(spread, variance=seed_variance(terms.sum(1)))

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
    # The lr with the lowest loss is a noisy estimate of the optimum.
    fitted = "fitted_lr" if name == "best_lr" else name
    at, value = pl.col("at"), pl.col(fitted)
    usable = curves.filter(
        at > 0,
        value.is_not_null(),
        pl.col("basin_low").is_not_null() if name == "basin_width" else True,
        *(~pl.col(flag) for flag in _CENSORED_BY[name]),
    )
    gathered = (
        usable.sort("at")
        .group_by("landscape_id")
        .agg(
            at.log10(),
            (value.log10() if name in LRS else value).alias(name),
            f"{fitted}_grid",
            "column",
            pl.col(f"{name}_seeds").min(),
            pl.col("is_sequential").any(),
        )
        .filter(pl.col("at").list.len() >= MIN_POINTS)
    )
    if gathered.is_empty():
        return {}
    resamples = measures.resamples[name]
    misfits = np.zeros(resamples.shape[1])
    if name == "best_lr":
        resamples, misfits = measures.fitted_lrs
    return {
        key: Line(
            np.array(x),
            np.array(y),
            np.array(grid) + (0 if None in columns else misfits[columns]),
            np.empty((0, len(x))) if None in columns else resamples[:, columns],
            *rest,
        )
        for key, x, y, grid, columns, *rest in gathered.iter_rows()
    }


def bands(curves: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """Each fitted line, with its interval, at the curves that it was fitted to."""
    rows = [
        (key, name, float(f"{10**x:.10g}"), *_band(name, *line.at(x)))
        for name in SLOPES.values()
        for key, line in lines(curves, measures, name).items()
        for x in line.x
    ]
    numbers = dict.fromkeys(("at", "fit", "fit_lower", "fit_upper"), pl.Float64)
    schema = {"landscape_id": pl.String, "measure": pl.String, **numbers}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)


def _band(name: str, height: float, spread: Spread) -> list[float]:
    """Convert a fitted lr back from log10, or clip a fitted width at zero."""
    values = with_ends(height, spread)
    return list(10**values if name in LRS else np.maximum(values, 0))
