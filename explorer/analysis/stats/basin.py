"""Finding a curve's basin and its edge, by walking outwards from the lr with the lowest loss.

Estimates, resamples and refinement all use this definition, which docs/measures.md gives in words.
The last axis of each array runs over the lrs in rising order, and lower losses are better.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# A best lr means something only if training lowered the loss by this share of ℓ0.
PROGRESS = 0.05
# The edge is where ℓ passes this multiple of max(ℓ0, baseline).
BLOW_UP = 2.0
# With no target, the basin is where ℓ is within this share of the best ℓ of any rival.
NEAR_BEST = 0.05


@dataclass(frozen=True)
class Walk:
    """Positions are indices of lrs: −1 is below the lrs tried, and their count is above them."""

    lowest: np.ndarray
    best: np.ndarray
    progressed: np.ndarray
    has_basin: np.ndarray
    # The first lr outside the basin on each side.
    below: np.ndarray
    above: np.ndarray
    # The first lr past the edge. If even ℓ* has blown up, the edge is below the range.
    blown: np.ndarray
    started_well: np.ndarray


def walk(loss: np.ndarray, initial: np.ndarray, baseline: np.ndarray, target: np.ndarray) -> Walk:
    """`loss` is ℓ, with +∞ for divergence. A reference loss that is not known is NaN."""
    count = loss.shape[-1]
    place, lowest = np.arange(count, dtype=np.int32), loss.argmin(-1)
    best, rising = taken(loss, lowest), place > lowest[..., None]
    with np.errstate(invalid="ignore"):
        highest = bar(best, target)
        wanted = initial - PROGRESS * np.abs(initial)
        limit = blow_up_limit(loss, initial, baseline)
    outside = loss > highest[..., None]
    started_well = np.isfinite(best) & ~(best > limit)
    blown_up = (np.isinf(loss) | (loss > limit[..., None])) & started_well[..., None]
    return Walk(
        lowest=lowest,
        best=best,
        progressed=np.isfinite(best) & ~(best >= wanted),
        has_basin=np.isfinite(best) & (best <= highest),
        below=np.where(outside & ~rising, place, -1).max(-1),
        above=np.where(outside & rising, place, count).min(-1),
        blown=np.where(blown_up & rising, place, count).min(-1),
        started_well=started_well,
    )


class Crossing(NamedTuple):
    """Where the share of the seeds that pass some test falls through one half."""

    # In log10 of the lr.
    place: np.ndarray
    # The index of the first lr beyond it. If it is open, there is none, and `place` is the last lr.
    beyond: np.ndarray
    is_open: np.ndarray
    # The variance of `place` that is due to the spacing of the lrs.
    grid_variance: np.ndarray


def crossing(x: np.ndarray, share: np.ndarray, start: np.ndarray, upwards: bool) -> Crossing:
    """Walk from the lr with the index `start`, and interpolate the share linearly in x = log10 lr.

    If all seeds cross in one gap of g decades, the result is the gap's middle, with a variance of
    g²/12. If they scatter, they locate it within the gap, and only a share j of them cross there:
    the variance is then under (j²·g)²/12. Where the share stays at exactly one half for several
    lrs, as it can with an even number of seeds, the result is the middle of those.
    """
    count = share.shape[-1]
    if not upwards:
        found = crossing(x[..., ::-1], share[..., ::-1], count - 1 - start, True)
        return found._replace(beyond=count - 1 - found.beyond)
    index, places = np.arange(count), []
    for is_out in (share <= 0.5, share < 0.5):
        first = np.where(is_out & (index > start[..., None]), index, count).min(-1)
        inner, gap = taken(share, first - 1), taken(x, first) - taken(x, first - 1)
        jump = inner - taken(share, first)
        part = np.divide(inner - 0.5, jump, np.zeros_like(jump), where=jump > 0)
        places.append(taken(x, first - 1) + part.clip(0, 1) * gap)
    return Crossing((places[0] + places[1]) / 2, first, first == count, (jump**2 * gap) ** 2 / 12)


def hidden_depth(x: np.ndarray, loss: np.ndarray) -> np.ndarray:
    """How far below the lowest of (curve, lr) losses a curve may dip between its lrs.

    Up to three parabolas in x = log10 lr run through that lr and two others in a row. This is the
    least that any of them dips within half a gap, since one that spans a cliff dips far too much.
    """
    lowest, count = loss.argmin(1), loss.shape[1]
    centre, left, right = (taken(x, lowest + step) for step in (0, -1, 1))
    near = np.linspace((left + centre) / 2, (centre + right) / 2, 17)
    dips = []
    for first in lowest - 2, lowest - 1, lowest:
        (x0, x1, x2), (y0, y1, y2) = ([taken(v, first + i) for i in range(3)] for v in (x, loss))
        slope = (y1 - y0) / (x1 - x0)
        bend = ((y2 - y1) / (x2 - x1) - slope) / (x2 - x0)
        dip = loss.min(1) - (y0 + (near - x0) * (slope + bend * (near - x1))).min(0)
        dips.append(np.where((first >= 0) & (first + 2 < count) & np.isfinite(dip), dip, np.nan))
    return np.nan_to_num(np.fmin.reduce(dips)).clip(0)


def blow_up_limit(loss: np.ndarray, initial: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """2·max(ℓ0, baseline), written so that it also lies above a negative loss.

    If neither is known, ℓ at the lowest lr stands in, since that run has moved the least.
    """
    start = np.fmax(initial, baseline)
    start = np.where(np.isnan(start), taken(loss, np.isfinite(loss).argmax(-1)), start)
    return start + (BLOW_UP - 1) * np.abs(start)


def bar(best: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The highest loss in the basin: the target or, where that is NaN, just over the best."""
    return np.where(np.isnan(target), best + NEAR_BEST * np.abs(best), target)


def without_void_lrs(loss: np.ndarray, is_run: np.ndarray) -> np.ndarray:
    """Set (..., lr, seed) losses to NaN at each lr where most runs have no result."""
    is_void = 2 * (~np.isnan(loss)).sum(-1) < is_run.sum(-1)
    return np.where(is_void[..., None], np.nan, loss)


def excess(loss: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """min(ℓ, ℓ0) − min(ℓ*, ℓ0); NaN where ℓ0 is not known, or not finite."""
    capped = np.minimum(loss, np.where(np.isfinite(initial), initial, np.nan)[..., None])
    return capped - capped.min(-1, keepdims=True)


def taken(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Gather one value along the last axis for each index, clipping indices to the range."""
    inside = np.clip(places, 0, values.shape[-1] - 1)[..., None]
    spread = np.broadcast_to(values, (*places.shape, values.shape[-1]))
    return np.take_along_axis(spread, inside, -1)[..., 0]
