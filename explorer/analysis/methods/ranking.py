"""The methods of each task in order, and whether that order survives a stricter target."""

from dataclasses import replace

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import IS_OPEN, Measures
from explorer.analysis.stats.intervals import LEVEL, Spread, interval

_AT_LONGEST = ("best_lr", "best_loss", "best_accuracy", "parameters", "state_size")
COLUMNS = (
    *("rank", "mean_basin_width", "mean_basin_width_lower", "mean_basin_width_upper"),
    *("basin_open", "lead_is_clear", "lead_p", "horizon", "horizon_open", "strict_rank"),
    *("strict_basin_width", "strict_basin_open", "ranked_from", "ranked_to", *_AT_LONGEST),
)


def ranking(curves: pl.DataFrame, scaling: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """A row for each landscape with a result, by its mean basin width and then its horizon.

    `curves` is as in `fits.lines`, with `contest`, which numbers the groups that are ranked. The
    mean is over the memories that every method of a group was run at, so that no method gains by
    skipping the hard ones. If they share none, each uses its own memories and no lead is tested.
    """
    contest, at = "contest", pl.col("at")
    is_shared = pl.len().over(contest, "at") == pl.col("landscape_id").n_unique().over(contest)
    used = (
        curves.drop_nulls("basin_width")
        .with_columns(is_shared=is_shared)
        .filter(pl.col("is_shared") | ~pl.col("is_shared").any().over(contest))
    )
    # With no target, many basins are equally wide, and none has a horizon.
    sensitivity = pl.when(pl.col("target_loss").is_null()).then("relative_sensitivity")
    calm = sensitivity.round(6).fill_null(np.inf)
    found = (
        used.join(_strict_widths(used, measures), on="curve_id", how="left")
        .sort("at")
        .group_by(contest, "landscape_id")
        .agg(
            pl.col(*_AT_LONGEST, "sign").last(),
            pl.col("strict_basin_width", "relative_sensitivity").mean(),
            pl.col("target_loss").max(),
            pl.col("strict_basin_open", "is_shared").any(),
            "column",
            pl.col("replicates").min(),
            pl.col("looks").max().fill_null(1),
            mean_basin_width=pl.col("basin_width").mean(),
            grid=pl.col("basin_width_grid").sum() / pl.len() ** 2,
            basin_open=IS_OPEN.any(),
            ranked_from=at.min(),
            ranked_to=at.max(),
        )
        .join(scaling.select("landscape_id", "horizon", "horizon_open"), on="landscape_id")
        .with_columns(
            rank=_rank("mean_basin_width", -pl.col("horizon").fill_null(-np.inf), calm).over(
                contest
            ),
            strict_rank=pl.when(pl.col("strict_basin_width").is_not_null()).then(
                _rank("strict_basin_width").over(contest)
            ),
        )
        .sort(contest, "rank", "best_loss", "landscape_id")
    )
    return (
        _with_intervals(found, measures)
        .with_columns(pl.col("best_loss") * pl.col("sign"))
        .select("landscape_id", *COLUMNS, "relative_sensitivity")
    )


def _rank(width: str, *then: pl.Expr) -> pl.Expr:
    """Rank by width, ignoring rounding errors. Tied methods share the better rank."""
    return pl.struct(-pl.col(width).round(6), *then).rank("min").cast(pl.Int64)


def _strict_widths(curves: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """The stricter target is halfway from the target to the best loss of any method there."""
    target, best = pl.col("target_loss"), pl.col("best_loss").min().over("contest", "at")
    strict = curves.select("curve_id", target=(target + pl.min_horizontal(best, target)) / 2)
    strict = strict.drop_nulls()
    targets = dict(strict.iter_rows())
    blocks = [
        replace(
            block,
            target=np.array([targets.get(key, np.nan) for key in block.curve_ids]),
            is_resampled=False,
        )
        for block in measures.blocks
    ]
    widths = Measures.of(blocks).frame.select(
        "curve_id", strict_basin_width="basin_width", strict_basin_open=IS_OPEN
    )
    return widths.join(strict, on="curve_id", how="semi")


def _with_intervals(ranked: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """Add the interval of the mean width, and test each method's lead over the next."""
    widths = measures.resamples["basin_width"]
    resampled = np.full((len(widths), ranked.height), np.nan)
    for index, columns in enumerate(ranked["column"].to_list()):
        if None not in columns:
            resampled[:, index] = widths[:, columns].mean(1)
    mean, grid = ranked["mean_basin_width"].to_numpy(), ranked["grid"].to_numpy()
    # One seed has no resamples, but the arithmetic must not divide by zero.
    seeds = np.maximum(ranked["replicates"].to_numpy(), 2)
    lower, upper = interval(mean, resampled, Spread.of(resampled, seeds, grid))
    lead = Spread.of_difference(
        resampled - np.roll(resampled, -1, 1),
        np.minimum(seeds, np.roll(seeds, -1)),
        grid + np.roll(grid, -1),
    )
    p = pl.lit(pl.Series(lead.p_value((mean - np.roll(mean, -1)).round(6)), nan_to_null=True))
    # Seeds that were added because of earlier results need Bonferroni's allowance for each look.
    p = (p * pl.max_horizontal("looks", pl.col("looks").shift(-1))).clip(upper_bound=1)
    is_open, has_next = pl.col("basin_open"), pl.col("contest") == pl.col("contest").shift(-1)
    return ranked.with_columns(
        mean_basin_width_lower=pl.Series(np.maximum(lower, 0), nan_to_null=True),
        mean_basin_width_upper=pl.when(~is_open).then(pl.Series(upper, nan_to_null=True)),
        # An open basin may be wider than it looks by any amount, so no lead over it is clear.
        lead_p=pl.when(has_next & pl.col("is_shared")).then(
            pl.when(is_open.shift(-1)).then(1.0).otherwise(p)
        ),
    ).with_columns(lead_is_clear=pl.col("lead_p") < LEVEL)
