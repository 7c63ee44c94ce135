"""How a landscape's measures change along its axis, which is memory unless another is chosen."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import Measures
from explorer.analysis.landscapes.fits import SLOPES, lines
from explorer.analysis.stats.intervals import (
    TOO_FEW_SEEDS,
    Spread,
    interval,
    with_bounds,
    with_ends,
)
from explorer.catalog import TASKS

_ESTIMATES = (*SLOPES, "horizon", "transfer_regret")
COLUMNS = (*_ESTIMATES, "horizon_open", "transfer_lr", "curves", "curves_learned")
_OPTIMUM = ("optimum_at", "optimum_lr", "optimum_loss", "optimum_at_end")
BOUNDS = tuple(name for name in with_bounds(*_ESTIMATES) if name not in _ESTIMATES)


def scaling(
    curves: pl.DataFrame, points: pl.DataFrame, measures: Measures, axis: str
) -> pl.DataFrame:
    """One row for each landscape. `curves` is as in `fits.lines`, plus failed curves."""
    found = _horizons(curves, axis)
    with_basin = curves.filter(pl.col("basin_low").is_not_null())
    measured = points.join(curves.select("curve_id", "landscape_id"), on="curve_id")
    transfer = _transfer(measured.join(with_basin, on="landscape_id", how="semi").lazy()).collect()
    found = found.join(transfer, on="landscape_id", how="left")
    for slope, name in SLOPES.items():
        fitted = lines(curves, measures, name)
        rows = [(key, *with_ends(*line.slope())) for key, line in fitted.items()]
        found = found.join(_frame(rows, with_bounds(slope)), on="landscape_id", how="left")
    bounds = _regret_bounds(curves.join(found, on="landscape_id"), measures)
    found = found.join(bounds, on="landscape_id", how="left")
    found = found.join(_optima(curves), on="landscape_id", how="left")
    return found.select("landscape_id", *COLUMNS, *BOUNDS, "interval_note", *_OPTIMUM)


def _optima(curves: pl.DataFrame) -> pl.DataFrame:
    """Where the loss is lowest, over both the lr and the axis. Nothing lies beyond a zero."""
    at, every = pl.col("at"), "landscape_id"
    low, high = at.min().over(every), at.max().over(every)
    return (
        curves.with_columns(optimum_at_end=((at == low) | (at == high)) & (at != 0) & (low < high))
        .drop_nulls("best_lr")
        .sort("best_loss", "at")
        .unique(every, keep="first")
        .select(
            every,
            "optimum_at_end",
            optimum_at=at,
            optimum_lr="best_lr",
            optimum_loss=pl.col("best_loss") * pl.col("sign"),
        )
    )


def _frame(rows: Sequence[tuple[object, ...]], names: list[str]) -> pl.DataFrame:
    schema = {"landscape_id": pl.String, **dict.fromkeys(names, pl.Float64)}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)


def _horizons(curves: pl.DataFrame, axis: str) -> pl.DataFrame:
    """The horizon, bounded by how far every curve surely learned and how far each may have."""
    x, learned, target = pl.col("at"), pl.col("learned"), pl.col("target_loss")

    def first_stop(passed: pl.Expr) -> pl.Expr:
        # A curve whose trials all failed did not miss the target, but it still ends the horizon.
        return x.filter(~passed.fill_null(False)).min()

    def reach(passed: pl.Expr) -> pl.Expr:
        return x.filter(passed & (x < first_stop(passed)).fill_null(True)).max()

    horizon = reach(learned)
    surely = reach(learned & (pl.col("best_loss_upper") <= target))
    perhaps = reach(learned | (pl.col("best_loss_lower") <= target))
    # On a task that needs no long memory, a miss says nothing about how far a model remembers.
    exempt = [task.name for task in TASKS if not task.has_horizon and axis == "memory"]
    has_horizon = ~pl.col("task").first().is_in(exempt) & horizon.is_not_null()
    has_seeds = pl.col("column").null_count() == 0
    return curves.group_by("landscape_id").agg(
        horizon=pl.when(has_horizon).then(horizon),
        # A bound of zero means that no curve surely learned, unless the axis itself reaches zero.
        horizon_lower=pl.when(has_horizon & has_seeds).then(
            surely.fill_null(pl.when(x.min() > 0).then(0.0))
        ),
        horizon_upper=pl.when(has_horizon & has_seeds & (perhaps < x.max())).then(perhaps),
        horizon_open=has_horizon & (first_stop(learned) < x.filter(~learned).min()).fill_null(True),
        curves=pl.len().cast(pl.Int64),
        curves_learned=pl.when(learned.count() > 0).then(learned.sum().cast(pl.Int64)),
        interval_note=pl.when(~has_seeds).then(pl.lit(TOO_FEW_SEEDS)),
    )


def _regret_bounds(curves: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """The interval of the regret at the lr that was chosen."""
    resampled = curves.drop_nulls("column").sort("column")
    regrets = measures.excess_at(resampled["transfer_lr"].to_numpy())
    landscapes = (
        resampled.filter(pl.col("interval_note_right").is_null())
        .drop_nulls("transfer_regret")
        .group_by("landscape_id")
        .agg(
            "column",
            pl.col("transfer_regret").first(),
            pl.col("sensitivity_seeds").min(),
            pl.col("is_sequential").any(),
            pl.col("most_excess").fill_null(np.inf).mean(),
        )
    )
    rows = []
    for key, columns, regret, seeds, is_sequential, most in landscapes.iter_rows():
        means = regrets[:, columns].mean(1)
        ends = interval(np.array(regret), means, Spread.of(means, seeds, is_sequential))
        rows.append((key, *np.clip(ends, 0, max(most, regret)).tolist()))
    return _frame(rows, with_bounds("transfer_regret")[1:])


def _transfer(points: pl.LazyFrame) -> pl.LazyFrame:
    """The one lr with the least mean excess over a landscape's curves, and that excess.

    Each curve is interpolated in log lr at every lr of its landscape. Outside a curve's own range
    the result is null, which rules that lr out.
    """
    measured = points.filter(pl.col("excess").is_not_null())
    curves = measured.select("landscape_id", "curve_id").unique()
    lrs = measured.select("landscape_id", "lr").unique()
    excess = pl.col("excess")
    return (
        curves.join(lrs, on="landscape_id")
        .join(measured.select("curve_id", "lr", "excess"), on=["curve_id", "lr"], how="left")
        .sort("curve_id", "lr")
        .with_columns(excess.interpolate_by(pl.col("lr").log10()).over("curve_id"))
        .group_by("landscape_id", "lr")
        .agg(regret=pl.when(excess.null_count() == 0).then(excess.mean()))
        .drop_nulls("regret")
        .sort("regret", "lr")
        .group_by("landscape_id")
        .agg(transfer_regret=pl.col("regret").first(), transfer_lr=pl.col("lr").first())
    )
