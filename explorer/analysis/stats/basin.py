"""Finding a curve's basin and its edge, by walking outwards from the lr with the lowest loss.

Estimates, resamples and refinement all use this definition, which docs/measures.md gives in words.
The last axis of each array runs over the lrs in rising order, and lower losses are better.
"""

from dataclasses import dataclass

import numpy as np

# A best lr means something only if training lowered the loss by this share of ℓ0.
PROGRESS = 0.05
# The edge is where ℓ passes this multiple of max(ℓ0, baseline).
BLOW_UP = 2.0
# With no target, the basin is where ℓ is within this share of ℓ*.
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
        # This is 2·max(ℓ0, baseline), written so that it also lies above a negative loss.
        start = np.fmax(initial, baseline)
        limit = start + (BLOW_UP - 1) * np.abs(start)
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


def bar(best: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The highest loss in the basin: the target or, where that is NaN, just over the best."""
    return np.where(np.isnan(target), best + NEAR_BEST * np.abs(best), target)


def excess(loss: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """min(ℓ, ℓ0) − min(ℓ*, ℓ0); NaN where ℓ0 is not known, or not finite."""
    capped = np.minimum(loss, np.where(np.isfinite(initial), initial, np.nan)[..., None])
    return capped - capped.min(-1, keepdims=True)


def taken(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Gather one value along the last axis for each index, clipping indices to the range."""
    inside = np.clip(places, 0, values.shape[-1] - 1)[..., None]
    spread = np.broadcast_to(values, (*places.shape, values.shape[-1]))
    return np.take_along_axis(spread, inside, -1)[..., 0]
