"""The measures of one curve: its best lr, its basin, its edge and its sensitivity.

docs/measures.md defines them. `sensitivity` is from Wortsman et al. 2023 (arXiv:2309.14322).
"""

import polars as pl

# A best lr means something only if training lowered the loss to this share of ℓ0.
PROGRESS = 0.95
# The edge is where ℓ passes this multiple of max(ℓ0, baseline).
BLOW_UP = 2.0

MEASURES = (
    "best_lr",
    "best_loss",
    "best_accuracy",
    "learned",
    "basin_low",
    "basin_high",
    "basin_width",
    "edge_lr",
    "sensitivity",
    "best_at_end",
    "basin_low_open",
    "basin_high_open",
    "lr_min",
    "lr_max",
)


def with_excess(points: pl.LazyFrame, references: pl.LazyFrame) -> pl.LazyFrame:
    """Add the reference losses, and excess = min(ℓ, ℓ0) − min(ℓ*, ℓ0), to each point."""
    loss, initial = pl.col("loss"), pl.col("initial_loss")
    capped = pl.when(loss.is_not_null() & initial.is_finite()).then(
        pl.min_horizontal(loss, initial)
    )
    return (
        points.join(references, on="curve_id", how="left", maintain_order="left")
        .with_columns(excess=capped)
        .with_columns(pl.col("excess") - pl.col("excess").min().over("curve_id"))
    )


def measures(points: pl.LazyFrame) -> pl.LazyFrame:
    """Return one row for each curve that has a result, from `with_excess` points in lr order."""
    lr, loss, lowest_lr = pl.col("lr"), pl.col("loss"), pl.col("lowest_lr")
    outside = loss > pl.col("target_loss")
    ceiling = BLOW_UP * pl.max_horizontal("initial_loss", "baseline_loss")
    blown_up = loss.is_infinite() | (loss > ceiling).fill_null(False)
    # Each boundary lies at the geometric mean of a point and its neighbour.
    midpoint_below = (lr * lr.shift(1).over("curve_id")).sqrt()
    midpoint_above = (lr * lr.shift(-1).over("curve_id")).sqrt()
    walked = (
        points.filter(loss.is_not_null())
        .with_columns(lowest_lr=lr.get(loss.arg_min()).over("curve_id"))
        .with_columns(
            low=pl.when(outside & (lr < lowest_lr)).then(midpoint_above),
            high=pl.when(outside & (lr > lowest_lr)).then(midpoint_below),
            edge=pl.when(blown_up & (lr > lowest_lr) & _started_well(ceiling)).then(midpoint_below),
        )
        .group_by("curve_id")
        .agg(
            pl.col("lowest_lr", "initial_loss", "target_loss").first(),
            best_loss=loss.min(),
            best_accuracy=pl.col("accuracy").get(loss.arg_min()),
            low=pl.col("low").max(),
            high=pl.col("high").min(),
            edge_lr=pl.col("edge").min(),
            sensitivity=pl.col("excess").filter("declared").mean(),
            first_lr=lr.min(),
            last_lr=lr.max(),
            lr_min=lr.filter("declared").min(),
            lr_max=lr.filter("declared").max(),
        )
    )
    best, learned = pl.col("best_loss"), pl.col("learned")
    progressed = best.is_finite() & (best < PROGRESS * pl.col("initial_loss")).fill_null(True)
    width = (pl.col("basin_high") / pl.col("basin_low")).log10()
    return (
        walked.with_columns(
            learned=best <= pl.col("target_loss"), best_lr=pl.when(progressed).then(lowest_lr)
        )
        .with_columns(
            best_at_end=progressed
            & ((lowest_lr == pl.col("first_lr")) | (lowest_lr == pl.col("last_lr"))),
            basin_low=pl.when(learned).then(pl.coalesce("low", "first_lr")),
            basin_high=pl.when(learned).then(pl.coalesce("high", "last_lr")),
            basin_low_open=learned & pl.col("low").is_null(),
            basin_high_open=learned & pl.col("high").is_null(),
        )
        .with_columns(basin_width=pl.when(learned).then(width).otherwise(0.0))
        .select("curve_id", *MEASURES)
    )


def _started_well(ceiling: pl.Expr) -> pl.Expr:
    """If even the lowest ℓ has blown up, the edge lies below the range and is not known."""
    best = pl.col("loss").min().over("curve_id")
    return best.is_finite() & (best <= ceiling).fill_null(True)
