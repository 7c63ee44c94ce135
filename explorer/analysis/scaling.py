"""How a landscape's measures change along its axis, which is memory unless another is chosen."""

import polars as pl

from explorer.catalog import TASKS

MIN_POINTS = 3

MEASURES = (
    "best_lr_exponent",
    "basin_high_exponent",
    "edge_exponent",
    "width_slope",
    "horizon",
    "horizon_open",
    "transfer_regret",
    "transfer_lr",
    "curves",
    "curves_learned",
)


def scaling(curves: pl.LazyFrame, points: pl.LazyFrame, axis: str) -> pl.LazyFrame:
    """Return one row for each landscape, from its curves' measures and its points' excess."""
    x, learned = pl.col(axis).cast(pl.Float64), pl.col("learned")
    closed = learned & ~pl.col("basin_low_open") & ~pl.col("basin_high_open")
    first_miss = x.filter(~learned).min()
    # A curve whose trials all failed is no miss, but nothing can be claimed beyond it either.
    first_stop = x.filter(~learned.fill_null(False)).min()
    horizon = x.filter(learned & (x < first_stop).fill_null(True)).max()
    # On a task that needs no long memory, a miss says nothing about how far a model remembers.
    exempt = [task.name for task in TASKS if not task.has_horizon and axis == "memory"]
    has_horizon = ~pl.col("task").first().is_in(exempt)
    fits = curves.group_by("landscape_id").agg(
        best_lr_exponent=_slope(x, pl.col("best_lr").log10(), ~pl.col("best_at_end")),
        basin_high_exponent=_slope(x, pl.col("basin_high").log10(), ~pl.col("basin_high_open")),
        edge_exponent=_slope(x, pl.col("edge_lr").log10(), pl.lit(True)),
        width_slope=_slope(x, pl.col("basin_width"), closed),
        horizon=pl.when(has_horizon).then(horizon),
        horizon_open=has_horizon
        & horizon.is_not_null()
        & (first_stop < first_miss).fill_null(True),
        curves=pl.len().cast(pl.Int64),
        curves_learned=learned.sum().cast(pl.Int64),
    )
    transfer = _transfer(points).join(
        fits.filter(pl.col("curves_learned") > 0), on="landscape_id", how="semi"
    )
    return fits.join(transfer, on="landscape_id", how="left").select("landscape_id", *MEASURES)


def _slope(x: pl.Expr, y: pl.Expr, usable: pl.Expr) -> pl.Expr:
    """The least-squares slope of y against log10(x), or null with too few points."""
    keep = usable & y.is_not_null() & (x > 0)
    u, v = x.log10().filter(keep), y.filter(keep)
    slope = ((u - u.mean()) * (v - v.mean())).sum() / ((u - u.mean()) ** 2).sum()
    return pl.when(u.len() >= MIN_POINTS).then(slope)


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
