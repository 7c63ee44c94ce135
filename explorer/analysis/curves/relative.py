"""A measure of sensitivity that compares across tasks, whose losses have different units."""

import polars as pl

# A task's scale ends at this quantile of its losses, so that one blown-up run does not set it.
WORST_SHARE = 0.9


def relative_sensitivity(points: pl.DataFrame, contests: pl.DataFrame) -> pl.DataFrame:
    """The mean of (min(ℓ, w) − ℓ*)/(w − b) over each curve's declared lrs, from 0 to 1.

    `contests` gives each curve the `contest` of its task and memory. There, b is the best ℓ of any
    method, and w is a poor one: it needs no ℓ0. Adkins, Bowling & White 2024 (arXiv:2412.07165)
    likewise scale each environment's returns by percentiles.
    """
    loss, worst, best = pl.col("loss"), pl.col("worst"), pl.col("best")
    finite = pl.when(loss.is_finite()).then(loss)
    poor = finite.quantile(WORST_SHARE, "higher").over("contest")
    share = (loss.clip(upper_bound=worst) - pl.col("own")) / (worst - best)
    return (
        points.lazy()
        .drop_nulls("loss")
        .join(contests.lazy(), on="curve_id")
        .with_columns(own=finite.min().over("curve_id"), best=finite.min().over("contest"))
        .with_columns(worst=pl.max_horizontal(poor, pl.col("own").max().over("contest")))
        .filter("declared", pl.col("own").is_not_null(), worst > best)
        .group_by("curve_id")
        .agg(relative_sensitivity=share.sort())
        # With the mean inside `agg`, polars drops the sort, and the last bit varies between runs.
        .with_columns(pl.col("relative_sensitivity").list.mean())
        .collect()
    )
