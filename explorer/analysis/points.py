"""From trials to curves: ℓ, the median loss over seeds, at each lr."""

import math

import polars as pl


def median(values: pl.Expr) -> pl.Expr:
    """The median, with +∞ as a value. Polars' own interpolates ∞ − ∞ to NaN."""
    return values.quantile(0.5, "lower") / 2 + values.quantile(0.5, "higher") / 2


def counted_loss() -> pl.Expr:
    """A trial's loss as the statistics see it: +∞ if it diverged, null if it failed."""
    return (
        pl.when(pl.col("status") == "diverged")
        .then(math.inf)
        .when(pl.col("status") == "completed")
        .then(pl.col("loss").fill_nan(math.inf))
    )


def points(trials: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each lr of each curve. `loss` is null where every seed failed."""
    status, loss = pl.col("status"), pl.col("counted")
    return (
        trials.with_columns(counted=counted_loss())
        .group_by("curve_id", "lr")
        .agg(
            loss=median(loss),
            lowest_loss=loss.min(),
            highest_loss=loss.max(),
            accuracy=median(pl.when(status == "diverged").then(0.0).otherwise("accuracy")),
            has_accuracy=pl.col("accuracy").count() > 0,
            completed=(status == "completed").sum().cast(pl.Int64),
            diverged=(status == "diverged").sum().cast(pl.Int64),
            failed=(status == "failed").sum().cast(pl.Int64),
            declared=(pl.col("role") != "refine").any(),
        )
        .with_columns(accuracy=pl.when("has_accuracy").then("accuracy"))
        .drop("has_accuracy")
        .sort("curve_id", "lr")
    )


def references(trials: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each curve: ℓ0, the baseline and the target, as medians over seeds."""
    losses = "initial_loss", "baseline_loss", "target_loss"
    by_seed = (
        trials.filter(pl.col("status") != "failed")
        .group_by("curve_id", "seed")
        .agg(pl.col(*losses).fill_nan(math.inf).min(), pl.col("parameters").max())
    )
    return by_seed.group_by("curve_id").agg(
        *(median(pl.col(name)).alias(name) for name in losses),
        pl.col("parameters").max(),
        seeds=pl.len().cast(pl.Int64),
    )
