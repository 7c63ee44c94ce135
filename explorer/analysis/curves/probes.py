"""What the probes measured, by trial and by curve."""

import polars as pl

from explorer.analysis.curves.points import median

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
    """Medians over seeds at each curve's best lr. `seeds` counts the seeds that have a value.

    A coordinate check needs one lr along the whole landscape, so it takes the best of the first
    curve, among the lrs that every curve has. `points` needs `landscape_id` and `at`.
    """
    measured, best = points.drop_nulls("loss"), pl.col("lr").get(pl.col("loss").arg_min())
    is_shared = pl.len().over("landscape_id", "lr") == pl.col("curve_id").n_unique().over(
        "landscape_id"
    )
    carried = (
        measured.filter(is_shared).sort("at", "loss", "lr").unique("landscape_id", keep="first")
    )
    chosen = pl.concat(
        [
            measured.group_by("curve_id").agg(best, is_check=pl.lit(False)),
            measured.join(carried, on=["landscape_id", "lr"], how="semi").select(
                "curve_id", "lr", is_check=pl.lit(True)
            ),
        ]
    )
    value = pl.col("value")
    return (
        probes.with_columns(is_check=pl.col("probe") == "coordinates")
        .join(chosen, on=["curve_id", "lr", "is_check"])
        .group_by("curve_id", "lr", *KEYS)
        .agg(median(value), seeds=value.count().cast(pl.Int64))
        .sort("curve_id", *KEYS)
    )
