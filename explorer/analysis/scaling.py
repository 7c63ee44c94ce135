"""How a landscape's measures change along its axis, which is memory unless another is chosen."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from explorer.analysis.fits import SLOPES, lines
from explorer.analysis.intervals import TOO_FEW_SEEDS, interval, with_bounds
from explorer.analysis.measures import Measures
from explorer.catalog import TASKS

_ESTIMATES = (*SLOPES, "horizon", "transfer_regret")
COLUMNS = (*_ESTIMATES, "horizon_open", "transfer_lr", "curves", "curves_learned")
BOUNDS = tuple(name for name in with_bounds(*_ESTIMATES) if name not in _ESTIMATES)


def scaling(
    curves: pl.DataFrame, points: pl.DataFrame, measures: Measures, axis: str
) -> pl.DataFrame:
    """One row for each landscape. `curves` is as in `fits.lines`, and has those that failed too."""
    found = _horizons(curves, axis)
    with_basin = curves.filter(pl.col("basin_low").is_not_null())
    measured = points.join(curves.select("curve_id", "landscape_id"), on="curve_id")
    transfer = _transfer(measured.join(with_basin, on="landscape_id", how="semi").lazy()).collect()
    found = found.join(transfer, on="landscape_id", how="left")
    for slope, name in SLOPES.items():
        rows = [(key, *line.slope()) for key, line in lines(curves, measures, name).items()]
        found = found.join(_frame(rows, with_bounds(slope)), on="landscape_id", how="left")
    bounds = _resampled(curves.join(found, on="landscape_id"), measures)
    found = found.join(bounds, on="landscape_id", how="left")
    return found.select("landscape_id", *COLUMNS, *BOUNDS, "interval_note")


def _frame(rows: Sequence[tuple[object, ...]], names: list[str]) -> pl.DataFrame:
    schema = {"landscape_id": pl.String, **dict.fromkeys(names, pl.Float64)}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)


def _horizons(curves: pl.DataFrame, axis: str) -> pl.DataFrame:
    x, learned = pl.col("at"), pl.col("learned")
    first_miss = x.filter(~learned).min()
    # A curve whose trials all failed is no miss, but nothing can be claimed beyond it either.
    first_stop = x.filter(~learned.fill_null(False)).min()
    horizon = x.filter(learned & (x < first_stop).fill_null(True)).max()
    # On a task that needs no long memory, a miss says nothing about how far a model remembers.
    exempt = [task.name for task in TASKS if not task.has_horizon and axis == "memory"]
    has_horizon = ~pl.col("task").first().is_in(exempt)
    return curves.group_by("landscape_id").agg(
        horizon=pl.when(has_horizon).then(horizon),
        horizon_open=has_horizon
        & horizon.is_not_null()
        & (first_stop < first_miss).fill_null(True),
        curves=pl.len().cast(pl.Int64),
        curves_learned=pl.when(learned.count() > 0).then(learned.sum().cast(pl.Int64)),
        interval_note=pl.when(pl.col("column").null_count() > 0).then(pl.lit(TOO_FEW_SEEDS)),
    )


def _resampled(curves: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """The intervals of the horizon, and of the regret at the lr that was chosen."""
    resampled = curves.drop_nulls("column").sort("column")
    regrets = measures.excess_at(resampled["transfer_lr"].to_numpy())
    landscapes = (
        resampled.filter(pl.col("interval_note_right").is_null())
        .sort("at")
        .group_by("landscape_id")
        .agg("at", "column", pl.col("horizon", "transfer_regret").first())
    )
    rows = []
    for key, at, columns, horizon, regret in landscapes.iter_rows():
        ends = [np.nan, np.nan]
        if horizon is not None and None not in at:
            # It takes only the values that were tried, so these are percentiles. 0 is for none.
            reached = measures.resamples["learned"][:, columns].cumprod(1).sum(1).astype(int)
            low, high = np.quantile(reached, [0.025, 0.975], method="nearest")
            tried = [0, *at]
            ends = [min(tried[low], horizon), max(tried[high], horizon)]
            ends[1] = np.nan if ends[1] == at[-1] else ends[1]
        lower, upper = interval(np.array(regret, float), regrets[:, columns].mean(1))
        rows.append((key, *ends, float(np.maximum(lower, 0)), float(upper)))
    return _frame(rows, list(BOUNDS[-4:]))


def _transfer(points: pl.LazyFrame) -> pl.LazyFrame:
    """The one lr with the least mean excess over a landscape's curves, and that excess.

    Each curve is interpolated in log lr at every lr of its landscape. Outside a curve's own range
    that leaves a null, which rules the lr out.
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
