"""Choosing the lrs that a curve tries next. The choice is deterministic, so a sweep can resume."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from explorer.analysis.stats.basin import PROGRESS, Walk, walk
from explorer.catalog.values import rounded
from explorer.space.adaptive import Refinement

# The range grows by this many decades at a time.
_REACH = 2
# While a curve has no basin, the lrs this many decades around its best are filled to this gap.
_LOOK_WITHIN, _LOOK_GAP = 1.0, 0.3
_SMALL_LR = -4
_ROUNDING = 1e-6


def next_lrs(
    lrs: np.ndarray, loss: np.ndarray, references: np.ndarray, rules: Refinement
) -> list[float]:
    """Return new lrs on the lattice, the most needed first; none when the curve is settled.

    `lrs` is sorted, `loss` has the median at each, and `references` are the initial, baseline and
    target losses.
    """
    x, found = np.log10(lrs), walk(loss, *references)
    steps = [*_outwards(x, loss, found, references[0], rules), *_inwards(x, found, rules)]
    return _on_lattice(steps, rules)


def _on_lattice(steps: Iterable[int], rules: Refinement) -> list[float]:
    return [rounded(10 ** (step / rules.per_decade)) for step in dict.fromkeys(steps)]


def _loose(rules: Refinement) -> float:
    return min(_LOOK_GAP, 3 * rules.resolution)


def _outwards(
    x: np.ndarray, loss: np.ndarray, found: Walk, initial: float, rules: Refinement
) -> Iterator[int]:
    count, lattice = len(x), rules.per_decade
    # Only a loss that hardly moved shows that smaller lrs have nothing to offer, and only at a
    # small lr: a model that a large one has saturated also ends near its initial loss.
    has_moved = not abs(float(loss[0]) - float(initial)) <= PROGRESS * abs(initial)
    is_low_open = found.below < 0 if found.has_basin else has_moved or x[0] > _SMALL_LR + _ROUNDING
    if is_low_open or (found.progressed and found.lowest == 0):
        least = math.ceil(math.log10(rules.min_lr) * lattice - _ROUNDING)
        steps = (max((math.floor(x[0] - 0.5) - i) * lattice, least) for i in range(_REACH))
        yield from (step for step in steps if step / lattice < x[0] - _ROUNDING)
    is_high_open = found.has_basin and found.above == count
    if is_high_open or (found.started_well and found.blown == count):
        most = math.floor(math.log10(rules.max_lr) * lattice + _ROUNDING)
        steps = (min((math.ceil(x[-1] + 0.5) + i) * lattice, most) for i in range(_REACH))
        yield from (step for step in steps if step / lattice > x[-1] + _ROUNDING)


def _inwards(x: np.ndarray, found: Walk, rules: Refinement) -> Iterator[int]:
    gaps = [found.above - 1, found.below] if found.has_basin else []
    gaps += [found.blown - 1]
    gaps += [found.lowest - 1, found.lowest] if found.progressed else []
    widest = {int(gap): rules.resolution for gap in gaps}
    if not found.has_basin and found.started_well:
        centre = x[found.lowest]
        near = (x[1:] > centre - _LOOK_WITHIN + _ROUNDING) & (
            x[:-1] < centre + _LOOK_WITHIN - _ROUNDING
        )
        for gap in np.flatnonzero(near).tolist():
            widest.setdefault(gap, _loose(rules))
    return _halved(x, widest, rules)


def _halved(x: np.ndarray, widest: dict[int, float], rules: Refinement) -> Iterator[int]:
    """Halve each gap that is too wide. Gap i lies between lrs i and i + 1."""
    for gap, limit in widest.items():
        if 0 <= gap < len(x) - 1 and x[gap + 1] - x[gap] > limit + _ROUNDING:
            step = round((x[gap] + x[gap + 1]) / 2 * rules.per_decade + _ROUNDING)
            if x[gap] + _ROUNDING < step / rules.per_decade < x[gap + 1] - _ROUNDING:
                yield step
