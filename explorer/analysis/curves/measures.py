"""The measures of each curve, with their intervals: best lr, basin, edge and sensitivity.

docs/measures.md defines them. `sensitivity` is from Wortsman et al. 2023 (arXiv:2309.14322).
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from explorer.analysis.stats.basin import (
    PROGRESS,
    Crossing,
    Walk,
    bar,
    blow_up_limit,
    crossing,
    excess,
    hidden_depth,
    taken,
    walk,
)
from explorer.analysis.stats.differences import (
    Estimates,
    has_enough_seeds,
)
from explorer.analysis.stats.intervals import (
    TOO_FEW_SEEDS,
    Spread,
    interval,
    seed_variance,
    with_bounds,
)
from explorer.analysis.stats.resampling import RESAMPLES, Block
from explorer.analysis.stats.vertex import misfit, vertices

ESTIMATES = (
    "best_lr",
    "best_loss",
    "best_accuracy",
    "basin_low",
    "basin_high",
    "basin_width",
    "edge_lr",
    "sensitivity",
)
# The measures on which two methods get a verdict.
COMPARED = "best_loss", "basin_width"
# The measures that are learning rates. Their intervals and fits are computed in log10.
LRS = ("best_lr", "basin_low", "basin_high", "edge_lr")
_FLAGS = ("learned", "best_at_end", "basin_low_open", "basin_high_open", "seeds_disagree")
_RANGE = ("lr_min", "lr_max", "lowest_lr", "lowest_median", "widest_gap", "blow_up_limit")
COLUMNS = (*ESTIMATES, *_FLAGS, "lr_min", "lr_max", "advised_lr")
BOUNDS = tuple(name for name in with_bounds(*ESTIMATES) if name not in ESTIMATES)
# An open basin reaches an end of the lrs tried, so it may be wider than it looks by any amount.
IS_OPEN = pl.col("basin_low_open") | pl.col("basin_high_open")
# Seeds disagree if they alone give the basin's width a standard error above this many decades.
DISAGREEMENT = 0.255
# Each thread takes about 150 MB.
_THREADS = 4
_FITTED_DRAWS = 50
# On planted sweeps, resampled optima spread about 1.14 times as far as the optimum itself does.
_FITTED_SHRINKAGE = 0.93

_SCHEMA = (
    {"curve_id": pl.String()}
    | dict.fromkeys([*ESTIMATES, *BOUNDS, *_RANGE, "advised_lr"], pl.Float64())
    | dict.fromkeys(_FLAGS, pl.Boolean())
    | {f"{name}_grid": pl.Float64() for name in ESTIMATES}
    | {f"{name}_seeds": pl.Int64() for name in ESTIMATES}
    | dict.fromkeys(["is_resampled", "is_sequential", "has_result"], pl.Boolean())
)


@dataclass(frozen=True)
class Measures:
    """The measures of each curve that has a result, and their bootstrap resamples.

    In `frame`, lower losses are better, `column` is the curve's index in `resamples`, `x_grid`
    is the variance of the measure x that is due to the spacing of the lrs, and `x_seeds` counts the
    seeds at the lrs that decide x.
    """

    frame: pl.DataFrame
    # (resample, column), lrs in log10. NaN where a measure is null.
    resamples: dict[str, np.ndarray]
    blocks: Sequence[Block]

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> "Measures":
        frames = [pl.DataFrame(schema=_SCHEMA)]
        kept = {name: [np.empty((RESAMPLES, 0), np.float32)] for name in ESTIMATES}
        best: dict[int, float] = defaultdict(lambda: np.inf)
        for block in blocks:
            lowest = block.median_losses(block.draws[:1])[0].min(1)
            for contest, loss in zip(block.contest.tolist(), lowest.tolist(), strict=True):
                best[contest] = min(best[contest], loss)
        rivals = [np.array([best[contest] for contest in block.contest]) for block in blocks]
        with ThreadPoolExecutor(min(pl.thread_pool_size(), _THREADS)) as pool:
            measured = pool.map(_measure, blocks, rivals)
            for block, (frame, resamples) in zip(blocks, measured, strict=True):
                for name, parts in kept.items() if block.is_resampled else ():
                    parts.append(resamples[name])
                frames.append(frame)
        is_resampled = pl.col("is_resampled")
        frame = pl.concat(frames).with_columns(
            column=pl.when(is_resampled).then(is_resampled.cum_sum() - 1),
            interval_note=pl.when(~is_resampled).then(pl.lit(TOO_FEW_SEEDS)),
        )
        return cls(frame, {name: np.hstack(parts) for name, parts in kept.items()}, blocks)

    def estimates(self, name: str, curves: pl.DataFrame) -> Estimates:
        """One of `COMPARED`, for some rows of `frame` with the numbers `contest` and `problem`."""
        is_width, columns = name == "basin_width", curves["column"].fill_null(-1).to_numpy()
        padded = np.pad(self.resamples[name], ((0, 0), (0, 1)))
        seeds, is_sequential = (
            curves[f"{name}_seeds"].to_numpy(),
            curves["is_sequential"].to_numpy(),
        )
        is_measured = (columns >= 0) & curves["has_result"].to_numpy()
        return Estimates(
            value=curves[name].to_numpy(),
            resamples=padded[:, columns],
            grid_variance=curves[f"{name}_grid"].to_numpy(),
            seeds=seeds,
            is_sequential=is_sequential,
            is_open=curves.select(IS_OPEN & is_width).to_series().to_numpy(),
            can_be_tested=is_measured & has_enough_seeds(seeds, is_sequential),
            contest=curves["contest"].to_numpy(),
            task=curves["problem"].to_numpy(),
            are_losses=not is_width,
        )

    @cached_property
    def fitted_lrs(self) -> tuple[np.ndarray, np.ndarray]:
        """The log10 of `fitted_lr`, as (resample, column), and each column's `misfit`.

        Fitting is slow, so a few draws repeat.
        """
        parts, misfits = [np.empty((RESAMPLES, 0))], [np.empty(0)]
        for block in (block for block in self.blocks if block.is_resampled):
            draws, kinds = np.unique(
                block.draws[1 : 1 + _FITTED_DRAWS], axis=0, return_inverse=True
            )
            loss = block.median_losses(draws)
            x = np.broadcast_to(np.log10(block.lr), loss.shape)
            places = vertices(*(values.reshape(-1, x.shape[-1]) for values in (x, loss))).place
            places = places.reshape(len(draws), -1)
            misfits.append(misfit(x[kinds], loss[kinds], places[kinds]))
            places = places[np.resize(kinds, RESAMPLES)]
            parts.append(places - (1 - _FITTED_SHRINKAGE) * (places - places.mean(0)))
        return np.hstack(parts), np.hstack(misfits)

    def excess_at(self, lrs: np.ndarray) -> np.ndarray:
        """The resampled excess at one lr for each column, interpolated in log lr."""
        parts, wanted = [np.empty((RESAMPLES, 0))], np.log10(lrs)
        for block in (block for block in self.blocks if block.is_resampled):
            here, wanted = np.split(wanted, [len(block.lr)])
            grid = np.log10(block.lr)
            values = excess(block.median_losses(block.draws), block.medians(block.initial))[1:]
            right = (grid < here[:, None]).sum(1)
            low, high = taken(grid, right - 1), taken(grid, right)
            share = np.divide(here - low, high - low, np.ones_like(low), where=high > low)
            right = np.broadcast_to(right, values.shape[:2])
            parts.append((1 - share) * taken(values, right - 1) + share * taken(values, right))
        return np.hstack(parts)


def basin_ends(block: Block, highest: np.ndarray, start: np.ndarray) -> tuple[Crossing, Crossing]:
    """Where, below and above the lr `start`, half of the seeds stop reaching the loss `highest`."""
    share = block.shares(np.isfinite(block.loss) & (block.loss <= highest[:, None, None]))
    x = np.log10(block.lr)
    return crossing(x, share, start, upwards=False), crossing(x, share, start, upwards=True)


@np.errstate(all="ignore")
def _measure(block: Block, rivals_best: np.ndarray) -> tuple[pl.DataFrame, dict[str, np.ndarray]]:
    """`rivals_best` is the lowest ℓ in each curve's contest. Each measure is (draw, curve)."""
    loss, initial = block.median_losses(block.draws), block.medians(block.initial)
    highest = bar(rivals_best, block.target)
    found = walk(loss, initial, block.baseline, highest)
    lowest = found.lowest[0]
    low, high = basin_ends(block, highest, found.lowest)
    limit = blow_up_limit(loss[0], initial[0], block.baseline)
    edge = _edge(block, found, limit)
    # With no target and no initial loss, only a rival shows that a method has not learned at all.
    is_unknown = np.isnan(block.target) & ~np.isfinite(initial[0])
    is_far_behind = found.best - rivals_best > np.maximum(abs(found.best), abs(rivals_best)) / 2
    has_best_lr = found.progressed & ~(is_unknown & is_far_behind)
    tuned = block.at_tuned_lrs(block.loss)
    x = np.log10(block.lr)
    # In a resample that has no basin, the ends meet in the middle.
    closed = np.where(found.has_basin[0], (low.place[0] + high.place[0]) / 2, np.nan)
    scaled = {
        "best_lr": np.where(has_best_lr, taken(x, found.lowest), np.nan),
        "best_loss": _tuned_loss(block.medians(tuned), found.best),
        "best_accuracy": _tuned_loss(
            block.medians(block.at_tuned_lrs(block.accuracy)),
            taken(block.medians(block.accuracy), found.lowest),
        ),
        "basin_low": np.where(found.has_basin, low.place, closed),
        "basin_high": np.where(found.has_basin, high.place, closed),
        "basin_width": np.where(found.has_basin, high.place - low.place, 0.0),
        "edge_lr": edge.place,
        "sensitivity": (excess(loss, initial) * block.declared).sum(-1) / block.declared.sum(1),
    }
    has_basin = found.has_basin[0]
    depth, around = hidden_depth(x, loss[0]), taken(x, lowest + 1) - taken(x, lowest - 1)
    # A basin of up to one gap may lie between two lrs that both miss it.
    unseen = (around / 2) ** 2 / 3 * (found.best[0] - depth <= highest)
    grid = dict.fromkeys(ESTIMATES, np.zeros(len(x))) | {
        "best_lr": around**2 / 48,
        "best_loss": depth**2,
        "basin_low": low.grid_variance[0] * has_basin,
        "basin_high": high.grid_variance[0] * has_basin,
        "basin_width": np.where(has_basin, low.grid_variance[0] + high.grid_variance[0], unseen),
        "edge_lr": edge.grid_variance[0],
    }
    seeds = _seeds(block, tuned, found, low, high, edge)

    columns = _flags(block, found, scaled["basin_width"], has_best_lr[0], low, high)
    for name, rows in scaled.items():
        spread = Spread.of(rows[1:], seeds[name], block.is_sequential, grid[name])
        lower, upper = interval(rows[0], rows[1:], spread)
        if name == "best_loss":  # between the lrs it can only be lower
            _, upper = interval(rows[0], rows[1:], replace(spread, grid_variance=0.0))
        for column, values in zip(with_bounds(name), (rows[0], lower, upper), strict=True):
            columns[column] = 10**values if name in LRS else values
        columns |= {f"{name}_grid": grid[name], f"{name}_seeds": seeds[name]}
    _clip_bounds(columns, block.lr)
    lowest_lr, declared = taken(block.lr, lowest), np.where(block.declared, block.lr, np.nan)
    beats_baseline = columns["best_loss"] < block.baseline - PROGRESS * np.abs(block.baseline)
    is_advised = has_best_lr[0] & (has_basin | np.isnan(block.target) | beats_baseline)
    ends = (found.below[0] + 1, has_basin), (found.above[0], has_basin), (found.blown[0], True)
    columns |= {
        "best_lr": np.where(has_best_lr[0], lowest_lr, np.nan),
        # An open end is exactly the last lr, which a power of its logarithm may not be.
        "basin_low": np.where(columns["basin_low_open"], block.lr[:, 0], columns["basin_low"]),
        "basin_high": np.where(columns["basin_high_open"], block.lr[:, -1], columns["basin_high"]),
        "advised_lr": np.where(is_advised, lowest_lr, np.nan),
        "lr_min": np.fmin.reduce(declared, 1),
        "lr_max": np.fmax.reduce(declared, 1),
        "lowest_lr": lowest_lr,
        "lowest_median": found.best[0],
        "blow_up_limit": limit,
        "widest_gap": np.max(
            [(taken(x, at) - taken(x, at - 1)) * counts for at, counts in ends], 0
        ),
        "is_sequential": block.is_sequential,
        "has_result": np.isfinite(block.loss).any((1, 2)),
    }
    frame = pl.DataFrame(columns, nan_to_null=True).with_columns(
        curve_id=pl.Series(block.curve_ids),
        learned=pl.when(pl.Series(~np.isnan(block.target))).then("learned"),
        is_resampled=block.is_resampled,
    )
    resamples = {name: rows[1:].astype(np.float32) for name, rows in scaled.items()}
    return frame.select(list(_SCHEMA)), resamples


def _tuned_loss(scored: np.ndarray, chosen_anew: np.ndarray) -> np.ndarray:
    """The scored seeds' median, for each draw. Resamples choose the lr anew if that varies more.

    It does if most seeds never learn: they then choose a useless lr for the one that would.
    """
    varies_more = seed_variance(chosen_anew[1:]) > seed_variance(scored[1:])
    return np.vstack([scored[:1], np.where(varies_more, chosen_anew[1:], scored[1:])])


def _edge(block: Block, found: Walk, limit: np.ndarray) -> Crossing:
    """Where half of the seeds blow up. It is NaN if none do, or if results end before that."""
    is_stable = np.isfinite(block.loss) & ~(block.loss > limit[:, None, None])
    edge = crossing(np.log10(block.lr), block.shares(is_stable), found.lowest, upwards=True)
    exists = found.started_well & ~edge.is_open & (taken(block.counts, edge.beyond) > 0)
    return edge._replace(place=np.where(exists, edge.place, np.nan))


def _seeds(
    block: Block, tuned: np.ndarray, found: Walk, low: Crossing, high: Crossing, edge: Crossing
) -> dict[str, np.ndarray]:
    """For each measure, how many seeds it rests on. Added seeds go only to some lrs."""
    counts = np.where(block.counts > 0, block.counts, np.nan)

    def around(end: Crossing, inwards: int) -> np.ndarray:
        return np.fmin(taken(counts, end.beyond[0]), taken(counts, end.beyond[0] + inwards))

    at_best, ends = taken(counts, found.lowest[0]), (around(low, 1), around(high, -1))
    scored = (~np.isnan(tuned)).sum(1)
    seeds = {
        "best_lr": at_best,
        "best_loss": scored,
        "best_accuracy": scored,
        "basin_low": ends[0],
        "basin_high": ends[1],
        "basin_width": np.where(found.has_basin[0], np.fmin(*ends), at_best),
        "edge_lr": around(edge, -1),
        "sensitivity": np.nanmedian(counts, 1),
    }
    return {name: np.nan_to_num(values).astype(int) for name, values in seeds.items()}


def _flags(
    block: Block,
    found: Walk,
    width: np.ndarray,
    has_best_lr: np.ndarray,
    low: Crossing,
    high: Crossing,
) -> dict[str, np.ndarray]:
    count, lowest, has_basin = block.lr.shape[1], found.lowest[0], found.has_basin[0]
    at_best, target = block.loss[np.arange(len(lowest)), lowest], block.target[:, None]
    is_split = (at_best <= target).any(1) & (at_best > target).any(1)
    return {
        "learned": has_basin,
        "best_at_end": has_best_lr & ((lowest == 0) | (lowest == count - 1)),
        "basin_low_open": has_basin & low.is_open[0],
        "basin_high_open": has_basin & high.is_open[0],
        "seeds_disagree": is_split | (np.sqrt(seed_variance(width[1:])) > DISAGREEMENT),
    }


def _clip_bounds(columns: dict[str, np.ndarray], lrs: np.ndarray) -> None:
    """Clip each bound to its measure's range, and remove bounds that lie beyond the lrs tried."""
    for name in ("basin_width_lower", "sensitivity_lower", "best_accuracy_lower"):
        columns[name] = np.maximum(columns[name], 0)
    columns["best_accuracy_upper"] = np.minimum(columns["best_accuracy_upper"], 1)
    low_open, high_open = columns["basin_low_open"], columns["basin_high_open"]
    for name, is_unknown in (
        ("basin_low_lower", low_open),
        ("basin_high_upper", high_open),
        ("basin_width_upper", low_open | high_open),
        ("best_lr_lower", columns["best_lr_lower"] < lrs[:, 0] * (1 + 1e-9)),
        ("best_lr_upper", columns["best_lr_upper"] > lrs[:, -1] * (1 - 1e-9)),
    ):
        columns[name] = np.where(is_unknown, np.nan, columns[name])
