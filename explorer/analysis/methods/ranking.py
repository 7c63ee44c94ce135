"""The methods of each task in order of tuned loss and of basin width."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from explorer.analysis.curves.measures import IS_OPEN, Measures
from explorer.analysis.methods.comparison import VERDICTS, from_both_sides
from explorer.analysis.stats.intervals import Spread, interval

_AT_LONGEST = ("best_lr", "advised_lr", "best_loss", "best_accuracy", "parameters", "state_size")
COLUMNS = (
    *("loss_rank", "rank", "mean_basin_width", "mean_basin_width_lower", "mean_basin_width_upper"),
    *("basin_open", "lead_is_clear", "lead_p", "horizon", "horizon_open", "strict_rank"),
    *(
        "strict_basin_width",
        "strict_basin_open",
        "ranked_from",
        "ranked_to",
        "ranked_at",
        *_AT_LONGEST,
    ),
)


def ranking(
    curves: pl.DataFrame,
    scaling: pl.DataFrame,
    measures: Measures,
    chosen: Collection[str],
    pairs: pl.DataFrame,
) -> pl.DataFrame:
    """A row for each landscape with a result, by its mean basin width and then its horizon.

    `curves` is as in `fits.lines`, with `contest`, which numbers the groups that are ranked. The
    mean is over the memories that every method of a group was run at, so that no method gains by
    skipping the hard ones. If they share none, each uses its own memories and no lead is tested.

    The tuned loss is that at the longest of those memories. On the `chosen` landscapes, whose axis
    is the user's choice, it is the best along the axis. `pairs` is the table `comparison`.
    """
    contest, at = "contest", pl.col("at")
    is_shared = pl.len().over(contest, "at") == pl.col("landscape_id").n_unique().over(contest)
    used = (
        curves.drop_nulls("basin_width")
        .with_columns(is_shared=is_shared)
        .filter(pl.col("is_shared") | ~pl.col("is_shared").any().over(contest))
    )
    is_chosen = pl.col("landscape_id").is_in(list(chosen))
    place = pl.when(is_chosen).then(-pl.col("best_loss")).otherwise(at)
    loss = pl.col("best_loss").round_sig_figs(6)
    found = (
        used.join(_strict_widths(used, measures), on="curve_id", how="left")
        .sort(place, "at")
        .group_by(contest, "landscape_id")
        .agg(
            pl.col(*_AT_LONGEST, "sign").last(),
            pl.col("strict_basin_width", "relative_sensitivity").mean(),
            pl.col("strict_basin_open", "is_shared", "is_sequential").any(),
            "column",
            pl.col("basin_width_seeds").min(),
            mean_basin_width=pl.col("basin_width").mean(),
            grid=pl.col("basin_width_grid").sum() / pl.len() ** 2,
            basin_open=IS_OPEN.any(),
            has_no_target=pl.col("target_loss").is_null().all(),
            ranked_from=at.min(),
            ranked_to=at.max(),
            ranked_at=at.last(),
        )
        .join(scaling.select("landscape_id", "horizon", "horizon_open"), on="landscape_id")
        .with_columns(
            loss_rank=_rank(loss).over(contest),
            rank=_rank(
                -pl.col("mean_basin_width").round(6),
                -pl.col("horizon").fill_null(-np.inf),
                # Where no method has a basin, only their losses tell them apart.
                pl.when(pl.col("mean_basin_width") == 0).then(loss).otherwise(0),
                pl.when(pl.col("has_no_target")).then("relative_sensitivity").fill_null(0).round(6),
            ).over(contest),
            strict_rank=pl.when(pl.col("strict_basin_width").is_not_null()).then(
                _rank(-pl.col("strict_basin_width").round(6).fill_null(-1)).over(contest)
            ),
        )
        .sort(contest, "rank", "best_loss", "landscape_id")
    )
    return (
        _with_leads(_with_intervals(found, measures), used, pairs)
        .with_columns(pl.col("best_loss") * pl.col("sign"))
        .select("landscape_id", *COLUMNS, "relative_sensitivity")
    )


def _rank(*keys: pl.Expr) -> pl.Expr:
    """Rank by these keys, the lowest first. Tied methods share the better rank."""
    return (
        pl.struct(key.alias(str(index)) for index, key in enumerate(keys))
        .rank("min")
        .cast(pl.Int64)
    )


def _strict_widths(curves: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """The stricter target is halfway from the target to the best loss of any method there."""
    target, best = pl.col("target_loss"), pl.col("lowest_median").min().over("contest", "at")
    strict = curves.select("curve_id", target=(target + pl.min_horizontal(best, target)) / 2)
    strict = strict.drop_nulls()
    targets = dict(strict.iter_rows())
    blocks = [
        replace(
            block,
            target=np.array([targets.get(key, np.nan) for key in block.curve_ids]),
            replicates=1,
        )
        for block in measures.blocks
    ]
    widths = Measures.of(blocks).frame.select(
        "curve_id", strict_basin_width="basin_width", strict_basin_open=IS_OPEN
    )
    return widths.join(strict, on="curve_id", how="semi")


def _with_intervals(ranked: pl.DataFrame, measures: Measures) -> pl.DataFrame:
    """Add the interval of the mean width."""
    widths = measures.resamples["basin_width"]
    resampled = np.full((len(widths), ranked.height), np.nan)
    for index, columns in enumerate(ranked["column"].to_list()):
        if None not in columns:
            resampled[:, index] = widths[:, columns].mean(1)
    mean, grid = ranked["mean_basin_width"].to_numpy(), ranked["grid"].to_numpy()
    seeds, is_sequential = (
        ranked[name].to_numpy() for name in ("basin_width_seeds", "is_sequential")
    )
    lower, upper = interval(mean, resampled, Spread.of(resampled, seeds, is_sequential, grid))
    return ranked.with_columns(
        mean_basin_width_lower=pl.Series(np.maximum(lower, 0), nan_to_null=True),
        mean_basin_width_upper=pl.when(~pl.col("basin_open")).then(
            pl.Series(upper, nan_to_null=True)
        ),
    )


def _with_leads(ranked: pl.DataFrame, curves: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """A method leads the next if its basin is wider at some ranked memory, and narrower at none."""
    wider, narrower, _ = (pl.col("basin_width_verdict") == word for word in VERDICTS["basin_width"])
    p = pl.when(pl.col("basin_width_difference") > 0).then("basin_width_p").otherwise(1.0)
    a, b = (
        curves.select(
            pl.col("curve_id").alias(f"curve_id_{side}"), pl.col("landscape_id").alias(name)
        )
        for side, name in (("a", "landscape_id"), ("b", "next"))
    )
    ranked = ranked.with_columns(next=pl.col("landscape_id").shift(-1).over("contest"))
    leads = (
        from_both_sides(pairs.drop_nulls("basin_width_p"))
        .select("^(curve_id|basin_width)_.*$")
        .join(a, on="curve_id_a")
        .join(b, on="curve_id_b")
        .join(ranked.filter("is_shared"), on=["landscape_id", "next"], how="semi")
        .group_by("landscape_id")
        .agg(
            lead_is_clear=wider.any() & ~narrower.any(),
            lead_p=pl.when(narrower.any()).then(1.0).otherwise(p.min()),
        )
    )
    return ranked.join(leads, on="landscape_id", how="left", maintain_order="left")
