"""The trends and leads that a report's findings test, judged together.

Each 95% interval is wrong one time in twenty, so a dozen of them often include a false finding.
Holm's method (1979) keeps the chance of any false finding to 5%, however many are tested.
"""

from collections.abc import Container

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import Measures
from explorer.analysis.landscapes.fits import SLOPES, Line, lines
from explorer.analysis.stats.intervals import LEVEL, Spread, deviations

TRENDS = ("width_slope", "edge_exponent")
_SCHEMA = {
    "landscape_id": pl.String,
    "claim": pl.String,
    "estimate": pl.Float64,
    "p_value": pl.Float64,
}


def claims(
    curves: pl.DataFrame, measures: Measures, ranking: pl.DataFrame, chosen: Container[str]
) -> pl.DataFrame:
    """A row for each trend that has an interval, and for each lead of first place over second.

    `curves` is as in `fits.lines`. The best lr's trend is tested on the `chosen` landscapes, whose
    axis is the user's choice. A lead counts once, though the leader was picked from many: to
    test the first against the runner-up is to test it against all (Hung & Fithian 2019).
    """
    trends = [
        (key, trend, line.slope()[0], trend_p_value(line))
        for trend in (*TRENDS, "best_lr_exponent")
        for key, line in lines(curves, measures, SLOPES[trend]).items()
        if len(line.resamples) and (trend in TRENDS or key in chosen)
    ]
    rank, width = pl.col("rank"), pl.col("mean_basin_width")
    leads = (
        ranking.with_columns(estimate=width - width.shift(-1))
        .filter(rank == 1, rank.shift(-1) > 1, pl.col("lead_p").is_not_null())
        .select("landscape_id", pl.lit("lead").alias("claim"), "estimate", p_value="lead_p")
    )
    return (
        pl.concat([pl.DataFrame(trends, _SCHEMA, orient="row"), leads])
        .with_columns(adjusted_p_value=holm(pl.col("p_value")))
        .with_columns(is_clear=pl.col("adjusted_p_value") < LEVEL)
    )


def trend_p_value(line: Line) -> float:
    """Test that a measure does not move along the axis.

    Three seeds give only three slopes, and with two degrees of freedom hardly any trend would
    survive Holm's method. This test therefore estimates the noise from every curve. It is the test
    of a linear trend in a repeated-measures ANOVA, which removes each seed's constant offset.
    Curves are weighted by their precision, since the longest memory is often by far the noisiest.

    The slope's own interval needs fewer assumptions. If it includes zero, the trend is not clear.
    """
    noise, seeds = deviations(line.resamples), line.seeds
    variances = (noise**2).mean(0)
    # Each curve's variance is a noisy estimate, so it is shrunk towards the mean over curves.
    weights = 1 / (variances + variances.mean() + line.grid_variance)
    weights /= weights.sum()
    offsets = line.x - weights @ line.x
    c = weights * offsets / (weights @ offsets**2)
    residuals = (noise - (noise @ weights)[:, None]) * np.sqrt(weights)
    pooled, freedom = _pooled(residuals, seeds)
    # Pooling understates the variance where each seed has a slope of its own.
    by_seed = ((noise @ c) ** 2).mean() * seeds / (seeds - 1)
    variance = max(pooled * (c**2 / weights).sum(), by_seed)
    weighted = c @ line.y
    p = float(Spread(variance, freedom, c**2 @ line.grid_variance).p_value(weighted))
    slope, spread = line.slope()
    plain = float(spread.p_value(slope)) if slope * weighted > 0 else 1.0
    return p if plain < LEVEL else max(p, plain)


def _pooled(residuals: np.ndarray, seeds: int) -> tuple[float, float]:
    """The variance of (resample, curve) residuals, and its degrees of freedom.

    With n seeds and k curves there are up to (n − 1)(k − 1), and as few as n − 1 where the noise
    lies in one curve or is correlated between them (Huynh & Feldt 1976).
    """
    covariance, most = residuals.T @ residuals / len(residuals), residuals.shape[1] - 1
    if not (total := float(np.trace(covariance))):
        return 0.0, (seeds - 1) * most
    # The effective rank of the covariance. Few seeds understate it, which the next line corrects.
    seen = total**2 / float((covariance**2).sum())
    directions = (seeds * seen - 2) / (seeds - 1 - seen) if seen < seeds - 1 else most
    return total / most, (seeds - 1) * min(directions, most)


def holm(p: pl.Expr) -> pl.Expr:
    """Multiply the i-th smallest of m p-values by m − i + 1, and take the running maximum."""
    adjusted = (p.sort() * (pl.len() - pl.int_range(pl.len()))).cum_max().clip(upper_bound=1)
    return adjusted.gather(p.rank("ordinal") - 1)
