"""From trials to curves: ℓ, the median loss over seeds, at each lr.

A score that is to be maximised is negated here, so that lower is better throughout the analysis.
"""

import math

import polars as pl

from explorer.analysis.curves.spellings import spellings

REFERENCES = ("initial_loss", "baseline_loss", "target_loss")
SIZES = ("parameters", "state_size")
NEEDED = ("curve_id", "lr", "seed", "status", "loss", "accuracy", *SIZES, *REFERENCES)


def median(values: pl.Expr) -> pl.Expr:
    """The median, with +∞ as a value. Polars' own interpolates ∞ − ∞ to NaN."""
    return values.quantile(0.5, "lower") / 2 + values.quantile(0.5, "higher") / 2


def counted_loss(sign: pl.Expr | int = 1) -> pl.Expr:
    """A trial's loss as the statistics see it: +∞ if it diverged, null if it failed."""
    return (
        pl.when(pl.col("status") == "diverged")
        .then(math.inf)
        .when(pl.col("status") == "completed")
        .then((pl.col("loss") * sign).fill_nan(math.inf))
    )


def results(trials: pl.LazyFrame, conventions: pl.DataFrame) -> pl.DataFrame:
    """The trials that curves are made of. `conventions` is as in `Selection`.

    `is_best_setting` is false for an import's other --best-over settings at each lr.
    """
    sign, diverged, accuracy = pl.col("sign"), pl.col("status") == "diverged", pl.col("accuracy")
    rows = (
        trials.join(conventions.lazy(), on="curve_id")
        .with_columns(
            (pl.col(*REFERENCES) * sign).fill_nan(math.inf),
            loss=counted_loss(sign),
            accuracy=pl.when(diverged & (accuracy.count().over("curve_id") > 0))
            .then(0.0)
            .otherwise(accuracy),
        )
        .collect()
    )
    if not rows["declared"].all():
        # Drop an lr that was refined before seeds were added, since it lacks the new seeds.
        seeds = pl.len().over("curve_id", "lr")
        is_declared = pl.col("declared").any().over("curve_id", "lr")
        enough = pl.coalesce("first_seeds", pl.col("tried").max().over("curve_id"))
        rows = rows.with_columns(tried=seeds).filter(is_declared | (pl.col("tried") >= enough))
        rows = rows.drop("tried")
    rows = _imported(rows) if rows["is_imported"].any() else _best_settings(rows)
    return rows.drop("sign", "first_seeds", "is_imported")


def _imported(rows: pl.DataFrame) -> pl.DataFrame:
    """Gather the runs of each point, and mark those of its best setting."""
    lr, point = pl.col("lr"), ("curve_id", "lr")
    rows = _binned(rows) if rows["bins"].count() else rows
    rows = rows.with_columns(written=lr, same=spellings(rows, ["curve_id"]))
    if (rows["same"] == rows["lr"]).all():
        return _best_settings(rows).drop("written", "same")
    # Two runs that differ in nothing but their lrs were meant to.
    rows = rows.with_columns(spelled=lr.n_unique().over("curve_id", "same", "seed", "setting"))
    is_one = pl.col("is_imported") & pl.col("bins").is_null()
    is_one &= pl.col("spelled").max().over("curve_id", "same") == 1
    rows = _best_settings(rows.with_columns(lr=pl.when(is_one).then("same").otherwise(lr)))
    commonest = pl.col("written").filter("is_best_setting").mode().min().over(point)
    return rows.with_columns(lr=commonest).drop("written", "same", "spelled")


def _binned(rows: pl.DataFrame) -> pl.DataFrame:
    """Bin randomly sampled lrs, giving each run the geometric mean of the lrs in its bin."""
    lr = pl.col("lr")
    place = (lr.log10() * pl.col("bins")).round()
    middle = (10 ** lr.log10().mean()).clip(lr.min(), lr.max()).over("curve_id", place)
    return rows.with_columns(lr=pl.when(pl.col("bins").is_null()).then(lr).otherwise(middle))


def _best_settings(rows: pl.DataFrame) -> pl.DataFrame:
    """At each lr, mark the trials of the setting whose median is lowest.

    Where most runs of a setting have no result, the few that survived count for nothing.
    """
    keys, loss = ["curve_id", "lr", "setting"], pl.col("loss")
    if rows["loss"].has_nulls():
        is_usable = 2 * loss.count().over(keys) >= pl.len().over(keys)
        rows = rows.with_columns(pl.when(is_usable).then(pl.col("loss", "accuracy")))
    if not rows["setting"].count():
        return rows.with_columns(is_best_setting=True)
    winners = (
        rows.group_by(keys)
        .agg(median(loss))
        .sort("loss", "setting", nulls_last=True)
        .select(*keys, is_best_setting=pl.struct("curve_id", "lr").is_first_distinct())
    )
    return rows.join(winners, on=keys, nulls_equal=True, maintain_order="left")


def references(results: pl.DataFrame) -> pl.DataFrame:
    """One row for each curve: ℓ0, the baseline and the target, as medians over seeds."""
    by_seed = (
        results.lazy()
        .filter(pl.col("status") != "failed")
        .group_by("curve_id", "seed")
        .agg(pl.col(*REFERENCES).min(), pl.col(*SIZES).max())
    )
    return (
        by_seed.group_by("curve_id")
        .agg(
            *(median(pl.col(name)).alias(name) for name in REFERENCES),
            pl.col(*SIZES).max(),
            seeds=pl.len().cast(pl.Int64),
        )
        .collect()
    )


def limits(results: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    """For each curve, the lowest and highest loss that its task can have.

    Nothing declares a metric's range, so it is read from the task's results. A loss that is never
    negative stops at 0, and so does a score that keeps one sign. A score that never passes 1 stops
    there, and an accuracy in percent at 100. `keys` has `task_label`, `sign` and `metric`.
    """
    loss, is_score = pl.col("loss"), pl.col("sign") < 0
    seen = (
        results.filter(loss.is_finite()).group_by("curve_id").agg(low=loss.min(), high=loss.max())
    )
    low, high = pl.col("low").min().over("task_label"), pl.col("high").max().over("task_label")
    return keys.join(seen, on="curve_id", how="left").select(
        "curve_id",
        least_loss=pl.when(low >= 0)
        .then(0.0)
        .when(is_score & (low >= -1))
        .then(-1.0)
        .when(is_score & (low >= -100) & pl.col("metric").str.contains("(?i)acc"))
        .then(-100.0)
        .otherwise(-math.inf),
        most_loss=pl.when(is_score & (low < 0) & (high <= 0)).then(0.0).otherwise(math.inf),
    )


def points(results: pl.DataFrame, references: pl.DataFrame) -> pl.DataFrame:
    """One row for each lr of each curve. `loss` is null where most runs have no result."""
    status, loss, initial = pl.col("status"), pl.col("loss"), pl.col("initial_loss")
    capped = pl.when(loss.is_not_null() & initial.is_finite()).then(
        pl.min_horizontal(loss, initial)
    )
    return (
        results.lazy()
        .group_by("curve_id", "lr")
        .agg(
            loss=median(loss),
            lowest_loss=loss.min(),
            highest_loss=loss.max(),
            accuracy=median(pl.col("accuracy")),
            share_learned=(loss <= pl.col("target_loss")).mean(),
            completed=(status == "completed").sum().cast(pl.Int64),
            diverged=(status == "diverged").sum().cast(pl.Int64),
            failed=(status == "failed").sum().cast(pl.Int64),
            declared=pl.col("declared").any(),
            setting=pl.col("setting").first(),
        )
        .join(references.lazy().select("curve_id", *REFERENCES), on="curve_id", how="left")
        .with_columns(excess=capped)
        .with_columns(pl.col("excess") - pl.col("excess").min().over("curve_id"))
        .sort("curve_id", "lr")
        .collect()
    )


def with_original_signs(
    frame: pl.DataFrame, bounds: tuple[str, str], also: tuple[str, ...]
) -> pl.DataFrame:
    """Undo the negation of scores. A lower and an upper bound then change places."""
    is_score, (lower, upper) = pl.col("sign") < 0, bounds
    sources = {name: name for name in also} | {lower: upper, upper: lower}
    return frame.with_columns(
        pl.when(is_score).then(0 - pl.col(source)).otherwise(name).alias(name)
        for name, source in sources.items()
    ).drop("sign")
