"""Curves as dense arrays, and their medians under a bootstrap that resamples whole seeds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

RESAMPLES = 200
MIN_SEEDS = 3
# A block's resampled losses then take about 30 MB.
_POINTS_IN_A_BLOCK = 20_000


@dataclass(frozen=True)
class Block:
    """Curves with the same numbers of lrs and seeds. NaN marks a trial with no result."""

    curve_ids: pl.Series
    # (curve, lr)
    lr: np.ndarray
    declared: np.ndarray
    # (curve, lr, seed)
    loss: np.ndarray
    accuracy: np.ndarray
    # (curve, seed)
    initial: np.ndarray
    # (curve,)
    baseline: np.ndarray
    target: np.ndarray
    is_resampled: bool

    @property
    def replicates(self) -> np.ndarray:
        """How many seeds have a result at a typical lr of each curve."""
        return np.median((~np.isnan(self.loss)).sum(2), 1).astype(int)

    def medians(self, values: np.ndarray) -> np.ndarray:
        """Medians over the last axis, stacked: first of the seeds as run, then of each resample."""
        seeds = values.shape[-1]
        return medians(values, _draws(seeds) if self.is_resampled else np.ones((1, seeds), int))


def medians(values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """(..., seed) values and (draw, seed) counts give (draw, ...) medians, NaN left out.

    Which seeds are in the middle depends only on the order of their values, so it is computed once
    for each distinct order. If a draw has no seed with a result, the first draw is used instead.
    """
    seeds = values.shape[-1]
    rows = values.reshape(-1, seeds)
    order = rows.argsort(1)
    ranked = np.take_along_axis(rows, order, 1)
    order[np.isnan(ranked)] = seeds
    as_bytes = np.ascontiguousarray(order).view(f"V{order.itemsize * seeds}")[:, 0]
    _, firsts, kind = np.unique(as_bytes, return_index=True, return_inverse=True)
    orders, starts = order[firsts], np.arange(len(rows)) * seeds
    halves, found = ranked.ravel() / 2, np.empty((len(draws), len(rows)))
    for index, counts in enumerate(draws):
        drawn = np.append(counts, 0)[orders].cumsum(1)
        total = drawn[:, -1:]
        if index == 0:
            plain = drawn
        drawn = np.where(total > 0, drawn, plain)
        lower, upper = (2 * drawn < drawn[:, -1:]).sum(1), (2 * drawn > drawn[:, -1:]).argmax(1)
        found[index] = halves[starts + lower[kind]] + halves[starts + upper[kind]]
    return found.reshape(len(draws), *values.shape[:-1])


@cache
def _draws(seeds: int) -> np.ndarray:
    """How often each resample draws each seed. Curves share the draws, which pairs their seeds."""
    picks = np.random.default_rng(seeds).permutation(np.tile(np.arange(seeds), RESAMPLES))
    counts = [np.bincount(row, minlength=seeds) for row in picks.reshape(RESAMPLES, seeds)]
    return np.stack([np.ones(seeds, int), *counts])


def blocks(results: pl.DataFrame, references: pl.DataFrame) -> Iterator[Block]:
    """Split `points.results` into blocks, leaving out the curves that have no result."""
    rows = _indexed(results)
    shapes = rows.group_by("curve_id", maintain_order=True).agg(
        lrs=pl.col("place").max() + 1,
        seeds=pl.col("replicate").max() + 1,
        is_resampled=(pl.col("repeats").median() >= MIN_SEEDS) & pl.col("bins").first().is_null(),
        size=pl.len(),
    )
    shapes = shapes.with_columns(start=pl.col("size").cum_sum() - pl.col("size")).join(
        references.select("curve_id", "baseline_loss", "target_loss"),
        on="curve_id",
        maintain_order="left",
    )
    for (lrs, seeds, is_resampled), alike in shapes.group_by(
        "lrs", "seeds", "is_resampled", maintain_order=True
    ):
        for curves in alike.iter_slices(max(_POINTS_IN_A_BLOCK // lrs, 1)):
            spans = pl.int_ranges("start", pl.col("start") + pl.col("size"))
            own = rows[curves.select(spans).to_series().explode()]
            yield _block(curves, own, (curves.height, lrs, seeds), is_resampled)


def _indexed(results: pl.DataFrame) -> pl.DataFrame:
    """Index each curve's lrs and seeds. Imported runs that share no seeds are indexed per lr."""
    point, seed = ("curve_id", "lr"), pl.col("seed")
    is_crossed = (
        (seed.null_count() == 0)
        & (2 * pl.len() > pl.col("lr").n_unique() * seed.n_unique())
        & ~((seed == seed.shift()) & (pl.col("lr") == pl.col("lr").shift())).any()
    )
    return (
        results.lazy()
        .drop_nulls("loss")
        # The hash shuffles runs with no seed. Sorted by loss, two curves' runs would seem paired.
        .sort(*point, "seed", pl.col("loss").hash())
        .with_columns(
            place=pl.col("lr").rle_id().over("curve_id"),
            replicate=pl.when(is_crossed.over("curve_id"))
            .then(seed.rank("dense").over("curve_id") - 1)
            .otherwise(pl.int_range(pl.len()).over(point)),
            repeats=pl.len().over(point),
            declared=pl.col("declared").any().over(point),
        )
        .collect()
    )


def _block(
    curves: pl.DataFrame, rows: pl.DataFrame, shape: tuple[int, int, int], is_resampled: bool
) -> Block:
    curve = np.repeat(np.arange(shape[0]), curves["size"].to_numpy())
    place, replicate = rows["place"].to_numpy(), rows["replicate"].to_numpy()

    def dense(name: str) -> np.ndarray:
        values = np.full(shape, np.nan)
        values[curve, place, replicate] = rows[name].cast(pl.Float64).to_numpy()
        return values

    return Block(
        curve_ids=curves["curve_id"],
        lr=np.fmax.reduce(dense("lr"), 2),
        declared=np.fmax.reduce(dense("declared"), 2) > 0,
        loss=dense("loss"),
        accuracy=dense("accuracy"),
        initial=np.fmin.reduce(dense("initial_loss"), 1),
        baseline=curves["baseline_loss"].to_numpy(),
        target=curves["target_loss"].to_numpy(),
        is_resampled=is_resampled,
    )
