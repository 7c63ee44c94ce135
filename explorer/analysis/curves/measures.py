"""The measures of each curve, with their intervals: best lr, basin, edge and sensitivity.

docs/measures.md defines them. `sensitivity` is from Wortsman et al. 2023 (arXiv:2309.14322).
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from explorer.analysis.stats.basin import Walk, excess, taken, walk
from explorer.analysis.stats.intervals import (
    TOO_FEW_SEEDS,
    Spread,
    interval,
    seed_variance,
    with_bounds,
)
from explorer.analysis.stats.resampling import RESAMPLES, Block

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
# The measures that are learning rates. Their intervals and fits are computed in log10.
LRS = ("best_lr", "basin_low", "basin_high", "edge_lr")
_FLAGS = ("learned", "best_at_end", "basin_low_open", "basin_high_open", "seeds_disagree")
_RANGE = ("lr_min", "lr_max", "lowest_lr")
COLUMNS = (*ESTIMATES, *_FLAGS, "lr_min", "lr_max")
BOUNDS = tuple(name for name in with_bounds(*ESTIMATES) if name not in ESTIMATES)
# An open basin reaches an end of the lrs tried, so it may be wider than it looks by any amount.
IS_OPEN = pl.col("basin_low_open") | pl.col("basin_high_open")
# Seeds disagree if they alone give the basin's width a standard error above this many decades.
DISAGREEMENT = 0.255
# Each thread takes about 150 MB.
_THREADS = 4

_SCHEMA = (
    {"curve_id": pl.String()}
    | dict.fromkeys([*ESTIMATES, *BOUNDS, *_RANGE], pl.Float64())
    | dict.fromkeys(_FLAGS, pl.Boolean())
    | {f"{name}_grid": pl.Float64() for name in (*LRS, "basin_width")}
    | {"is_resampled": pl.Boolean(), "replicates": pl.Int64()}
)


@dataclass(frozen=True)
class Measures:
    """The measures of each curve that has a result, and their bootstrap resamples.

    In `frame`, lower losses are better, `column` is the curve's index in `resamples`, and `x_grid`
    is the variance of the measure x that is due to the spacing of the lrs.
    """

    frame: pl.DataFrame
    # (resample, column), lrs in log10. NaN where a measure is null.
    resamples: dict[str, np.ndarray]
    blocks: Sequence[Block]

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> "Measures":
        frames = [pl.DataFrame(schema=_SCHEMA)]
        kept = {name: [np.empty((RESAMPLES, 0), np.float32)] for name in ESTIMATES}
        with ThreadPoolExecutor(min(pl.thread_pool_size(), _THREADS)) as pool:
            for block, (frame, resamples) in zip(blocks, pool.map(_measure, blocks), strict=True):
                for name, parts in kept.items() if block.is_resampled else ():
                    parts.append(resamples[name])
                frames.append(frame)
        is_resampled = pl.col("is_resampled")
        frame = pl.concat(frames).with_columns(
            column=pl.when(is_resampled).then(is_resampled.cum_sum() - 1),
            interval_note=pl.when(~is_resampled).then(pl.lit(TOO_FEW_SEEDS)),
        )
        return cls(frame, {name: np.hstack(parts) for name, parts in kept.items()}, blocks)

    def excess_at(self, lrs: np.ndarray) -> np.ndarray:
        """The resampled excess at one lr for each column, interpolated in log lr."""
        parts, wanted = [np.empty((RESAMPLES, 0))], np.log10(lrs)
        for block in (block for block in self.blocks if block.is_resampled):
            here, wanted = np.split(wanted, [len(block.lr)])
            grid = np.log10(block.lr)
            values = excess(block.medians(block.loss), block.medians(block.initial))[1:]
            right = (grid < here[:, None]).sum(1)
            low, high = taken(grid, right - 1), taken(grid, right)
            share = np.divide(here - low, high - low, np.ones_like(low), where=high > low)
            right = np.broadcast_to(right, values.shape[:2])
            parts.append((1 - share) * taken(values, right - 1) + share * taken(values, right))
        return np.hstack(parts)


@np.errstate(all="ignore")
def _measure(block: Block) -> tuple[pl.DataFrame, dict[str, np.ndarray]]:
    loss, initial = block.medians(block.loss), block.medians(block.initial)
    found = walk(loss, initial, block.baseline, block.target)
    values, gaps = _lr_measures(block.lr, found)
    values["best_loss"] = found.best
    has_accuracy = not np.isnan(block.accuracy).all()
    values["best_accuracy"] = (
        taken(block.medians(block.accuracy), found.lowest)
        if has_accuracy
        else np.full_like(found.best, np.nan)
    )
    values["sensitivity"] = (excess(loss, initial) * block.declared).sum(-1) / block.declared.sum(1)
    scaled = {name: np.log10(row) if name in LRS else row for name, row in values.items()}
    flags = _flags(block, found, scaled["basin_width"])

    columns = {name: row[0] for name, row in values.items()} | flags
    grid = {name: gap**2 / 12 for name, gap in gaps.items()}
    grid["basin_width"] = grid["basin_low"] + grid["basin_high"]
    seeds = columns["replicates"] = block.replicates
    for name, rows in scaled.items():
        ends = interval(rows[0], rows[1:], Spread.of(rows[1:], seeds, grid.get(name, 0.0)))
        columns[f"{name}_lower"], columns[f"{name}_upper"] = (
            10**end if name in LRS else end for end in ends
        )
    _clip_bounds(columns, found.lowest[0], block.lr.shape[1])
    declared = np.where(block.declared, block.lr, np.nan)
    columns |= {f"{name}_grid": variance for name, variance in grid.items()} | {
        "lr_min": np.fmin.reduce(declared, 1),
        "lr_max": np.fmax.reduce(declared, 1),
        "lowest_lr": taken(block.lr, found.lowest[0]),
    }
    frame = pl.DataFrame(columns, nan_to_null=True).with_columns(
        curve_id=block.curve_ids,
        learned=pl.when(pl.Series(~np.isnan(block.target))).then("learned"),
        is_resampled=block.is_resampled,
    )
    resamples = {name: rows[1:].astype(np.float32) for name, rows in scaled.items()}
    return frame.select(list(_SCHEMA)), resamples


def _lr_measures(
    lr: np.ndarray, found: Walk
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The measures that are lrs, and the gap in decades that brackets each estimate."""
    has_edge = found.blown < lr.shape[1]
    brackets = {
        "basin_low": (found.below, found.below + 1, found.has_basin),
        "basin_high": (found.above - 1, found.above, found.has_basin),
        "edge_lr": (found.blown - 1, found.blown, has_edge),
    }
    values, gaps = {}, {}
    for name, (left, right, exists) in brackets.items():
        low, high = taken(lr, left), taken(lr, right)
        values[name] = np.where(exists, np.sqrt(low * high), np.nan)
        gaps[name] = np.where(exists[0], np.log10(high[0] / low[0]), 0.0)
    values["best_lr"] = np.where(found.progressed, taken(lr, found.lowest), np.nan)
    gaps["best_lr"] = np.log10(taken(lr, found.lowest[0] + 1) / taken(lr, found.lowest[0] - 1)) / 2
    width = np.log10(values["basin_high"] / values["basin_low"])
    return values | {"basin_width": np.where(found.has_basin, width, 0.0)}, gaps


def _flags(block: Block, found: Walk, width: np.ndarray) -> dict[str, np.ndarray]:
    count, lowest, has_basin = block.lr.shape[1], found.lowest[0], found.has_basin[0]
    at_best, target = block.loss[np.arange(len(lowest)), lowest], block.target[:, None]
    is_split = (at_best <= target).any(1) & (at_best > target).any(1)
    return {
        "learned": has_basin,
        "best_at_end": found.progressed[0] & ((lowest == 0) | (lowest == count - 1)),
        "basin_low_open": has_basin & (found.below[0] < 0),
        "basin_high_open": has_basin & (found.above[0] == count),
        "seeds_disagree": is_split | (np.sqrt(seed_variance(width[1:])) > DISAGREEMENT),
    }


def _clip_bounds(columns: dict[str, np.ndarray], lowest: np.ndarray, count: int) -> None:
    """Clip each bound to its measure's range, and remove bounds that lie beyond the lrs tried."""
    for name in ("basin_width_lower", "sensitivity_lower", "best_accuracy_lower"):
        columns[name] = np.maximum(columns[name], 0)
    columns["best_accuracy_upper"] = np.minimum(columns["best_accuracy_upper"], 1)
    low_open, high_open = columns["basin_low_open"], columns["basin_high_open"]
    for name, is_unknown in (
        ("basin_low_lower", low_open),
        ("basin_high_upper", high_open),
        ("basin_width_upper", low_open | high_open),
        ("best_lr_lower", lowest == 0),
        ("best_lr_upper", lowest == count - 1),
    ):
        columns[name] = np.where(is_unknown, np.nan, columns[name])
