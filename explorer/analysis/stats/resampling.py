"""Curves as dense arrays, and their medians under a bootstrap that resamples whole seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import polars as pl

RESAMPLES = 200
MIN_SEEDS = 3
# A block's resampled losses then take about 30 MB.
_POINTS_IN_A_BLOCK = 20_000
_COUNTS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Block:
    """Curves with the same numbers of lrs and seeds. NaN marks a trial with no result."""

    curve_ids: Sequence[str]
    # (curve, lr)
    lr: np.ndarray
    declared: np.ndarray
    # (curve, lr, seed)
    loss: np.ndarray
    accuracy: np.ndarray
    # (curve, seed)
    initial: np.ndarray
    # (curve,). Curves with one number in `contest` are rivals on one task and memory.
    baseline: np.ndarray
    target: np.ndarray
    contest: np.ndarray
    # Whether the curve's seeds were added because of its earlier results.
    is_sequential: np.ndarray
    # How many seeds a typical lr has, up to `MIN_SEEDS`. The runs in a bin of lrs count as one.
    replicates: int

    @property
    def is_resampled(self) -> bool:
        return self.replicates >= MIN_SEEDS

    @property
    def draws(self) -> np.ndarray:
        """(draw, seed) counts: first the seeds as they were run, and then each resample."""
        return _draws(self.loss.shape[-1])[: None if self.is_resampled else 1]

    @cached_property
    def counts(self) -> np.ndarray:
        """(curve, lr): how many seeds have a result."""
        return (~np.isnan(self.loss)).sum(-1)

    def medians(self, values: np.ndarray) -> np.ndarray:
        """Medians over the last axis, for each draw."""
        return medians(values, self.draws)

    def median_losses(self, draws: np.ndarray) -> np.ndarray:
        """(draw, curve, lr). An lr with no result gets +∞, so that it is in no basin."""
        return np.where(self.counts > 0, medians(self.loss, draws), np.inf)

    def shares(self, passes: np.ndarray) -> np.ndarray:
        """(draw, curve, lr): the share of the seeds with a result for which `passes` is true."""
        draws = self.draws.astype(float)
        passed, known = (
            np.tensordot(draws, flags, (1, 2)) for flags in (passes, ~np.isnan(self.loss))
        )
        shares = passed / np.maximum(known, 1)
        return np.where(known > 0, shares, shares[0])

    def at_tuned_lrs(self, values: np.ndarray) -> np.ndarray:
        """Each seed's entry of (curve, lr, seed) values, at the lr that the other seeds choose."""
        return np.take_along_axis(values, self.tuned_lrs[:, None], 1)[:, 0]

    @cached_property
    def tuned_lrs(self) -> np.ndarray:
        """(curve, seed): the index of the lr at which the other seeds have the lowest median.

        This is leave-one-out cross-validation, so a lucky result cannot choose itself, and trying
        more lrs gains nothing. Where no seed can be scored so, all take the lowest median.
        """
        seeds = self.loss.shape[-1]
        draws = np.vstack(
            [np.ones(seeds, int), 1 - np.eye(seeds * (self.replicates > 1), seeds, dtype=int)]
        )
        found = self.median_losses(draws)
        lowest = np.repeat(found[0].argmin(-1)[:, None], seeds, 1)
        if self.replicates < 2:
            return lowest
        is_known = ~np.isnan(self.loss)
        has_others = self.counts[..., None] > is_known
        chosen = np.where(has_others, found[1:].transpose(1, 2, 0), np.inf).argmin(1)
        is_scored = np.take_along_axis(is_known, chosen[:, None], 1).any(-1)
        return np.where(is_scored, chosen, lowest)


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
    counts = np.pad(draws, ((0, 0), (0, 1))).astype(np.int32)
    plain, step = counts[0, orders].cumsum(-1), max(_COUNTS_AT_ONCE // rows.size, 1)
    for first in range(0, len(draws), step):
        drawn = counts[first : first + step, orders].cumsum(-1)
        drawn = np.where(drawn[..., -1:] > 0, drawn, plain)
        total = drawn[..., -1:]
        lower, upper = (2 * drawn < total).sum(-1), (2 * drawn > total).argmax(-1)
        middles = halves[starts + lower[:, kind]] + halves[starts + upper[:, kind]]
        found[first : first + step] = middles
    return found.reshape(len(draws), *values.shape[:-1])


@cache
def _draws(seeds: int) -> np.ndarray:
    """How often each resample draws each seed. Curves share the draws, which pairs their seeds."""
    picks = np.random.default_rng(seeds).permutation(np.tile(np.arange(seeds), RESAMPLES))
    counts = [np.bincount(row, minlength=seeds) for row in picks.reshape(RESAMPLES, seeds)]
    return np.stack([np.ones(seeds, int), *counts])


def blocks(results: pl.DataFrame, references: pl.DataFrame) -> Iterator[Block]:
    """Split `points.results` into blocks, leaving out the curves that have no result.

    `references` is `points.references`, with the columns `contest` and `is_sequential`.
    """
    rows, repeats = _indexed(results), pl.col("repeats")
    typical = repeats.filter(repeats > 0).median().floor().clip(upper_bound=MIN_SEEDS)
    shapes = rows.group_by("curve_id", maintain_order=True).agg(
        lrs=pl.col("place").max() + 1,
        seeds=pl.col("replicate").max() + 1,
        replicates=pl.when(pl.col("bins").first().is_null()).then(typical).otherwise(1),
        size=pl.len(),
    )
    shapes = shapes.with_columns(start=pl.col("size").cum_sum() - pl.col("size")).join(
        references.drop("seeds"), on="curve_id", maintain_order="left"
    )
    for (lrs, seeds, replicates), alike in shapes.group_by(
        "lrs", "seeds", "replicates", maintain_order=True
    ):
        for curves in alike.iter_slices(max(_POINTS_IN_A_BLOCK // lrs, 1)):
            spans = pl.int_ranges("start", pl.col("start") + pl.col("size"))
            own = rows[curves.select(spans).to_series().explode()]
            yield _block(curves, own, (curves.height, lrs, seeds), int(replicates))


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
        .filter(pl.col("loss").count().over("curve_id") > 0)
        # The hash shuffles runs with no seed. Sorted by loss, two curves' runs would seem paired.
        .sort(*point, "seed", pl.col("loss").hash())
        .with_columns(
            place=pl.col("lr").rle_id().over("curve_id"),
            replicate=pl.when(is_crossed.over("curve_id"))
            .then(seed.rank("dense").over("curve_id") - 1)
            .otherwise(pl.int_range(pl.len()).over(point)),
            repeats=pl.col("loss").count().over(point),
            declared=pl.col("declared").any().over(point),
        )
        .collect()
    )


def _block(
    curves: pl.DataFrame, rows: pl.DataFrame, shape: tuple[int, int, int], replicates: int
) -> Block:
    curve = np.repeat(np.arange(shape[0]), curves["size"].to_numpy())
    place, replicate = rows["place"].to_numpy(), rows["replicate"].to_numpy()

    def dense(name: str) -> np.ndarray:
        values = np.full(shape, np.nan)
        values[curve, place, replicate] = rows[name].cast(pl.Float64).to_numpy()
        return values

    return Block(
        curve_ids=curves["curve_id"].to_list(),
        lr=np.fmax.reduce(dense("lr"), 2),
        declared=np.fmax.reduce(dense("declared"), 2) > 0,
        loss=dense("loss"),
        accuracy=dense("accuracy"),
        initial=np.fmin.reduce(dense("initial_loss"), 1),
        baseline=curves["baseline_loss"].to_numpy(),
        target=curves["target_loss"].to_numpy(),
        contest=curves["contest"].to_numpy(),
        is_sequential=curves["is_sequential"].to_numpy(),
        replicates=replicates,
    )
