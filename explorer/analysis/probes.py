"""What the probes measured, by trial and by curve."""

import polars as pl

from explorer.analysis.points import median

KEYS = ("probe", "stage", "quantity", "part", "position")


def current(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Keep each probe's latest revision, and its first measurement of each trial and step."""
    revision, time = pl.col("revision"), pl.col("written_at")
    return (
        rows.filter(pl.col("quantity").is_not_null() & (revision == revision.max().over("probe")))
        .filter(time == time.min().over("trial_id", "probe", "step"))
        .with_columns(
            stage=pl.when(pl.col("step") == 0).then(pl.lit("start")).otherwise(pl.lit("end"))
        )
        .select("trial_id", *KEYS, "step", "value")
        .unique(["trial_id", *KEYS], maintain_order=True)  # one store may be a copy of another
    )


def at_lowest_loss(probes: pl.LazyFrame, points: pl.LazyFrame) -> pl.LazyFrame:
    """Medians over seeds at each curve's best lr. `seeds` counts the seeds that have a value."""
    lowest = (
        points.drop_nulls("loss")
        .group_by("curve_id")
        .agg(pl.col("lr").get(pl.col("loss").arg_min()))
    )
    value = pl.col("value")
    return (
        probes.join(lowest, on=["curve_id", "lr"])
        .group_by("curve_id", "lr", *KEYS)
        .agg(median(value), seeds=value.count().cast(pl.Int64))
        .sort("curve_id", *KEYS)
    )
