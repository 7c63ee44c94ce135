"""A group sequential test of the difference between two basins' widths.

A seed's width is the decades of lr at which it reaches the target. The seeds' paired differences
get a t interval at each look, at a level that Lan and DeMets's (1983) alpha spending sets. These
are repeated confidence intervals (Jennison & Turnbull 1989): all of them hold the truth at once in
95% of runs, so a comparison may stop at any look.

The planner and the tables both replay the looks with this code, so they always agree.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from explorer.analysis.stats.basin import bar
from explorer.analysis.stats.intervals import LEVEL, Spread

# Widths count as equal if they differ by less than this many decades, a factor of two.
MARGIN = 0.3
A_WIDER, B_WIDER = "a is wider", "b is wider"
EQUAL, UNCLEAR = f"equal within {MARGIN} decades", "no clear difference"
# Fewer seeds agree by chance too often, so an earlier look only shows where seeds are needed.
FIRST_VERDICT = 5
# Why more seeds cannot settle a comparison.
OPEN_BASIN, COARSE_GRID = "a basin runs past the lrs tried", "the lrs are too far apart"
# A basin is open if more than this share of the seeds reach the target at an end of the lrs.
_OPEN_SHARE = 0.2
# The normal quantile of a chance of 80%, which is what "likely" means.
_LIKELY = 0.84
_ADVISED = np.unique(np.geomspace(5, 1000, 48).astype(int) | 1)
# With few seeds the t intervals miss a little more often than they should, so 5% is not all spent.
_SPENT = 0.8 * LEVEL


class Look(NamedTuple):
    """One curve, measured on its first seeds."""

    # (seed,), in decades.
    widths: np.ndarray
    # The variance of their mean that is due to the spacing of the lrs.
    grid_variance: float
    is_open: bool


@dataclass(frozen=True)
class Verdict:
    """The difference is a − b. A bound that an open basin hides is infinite."""

    verdict: str
    seeds: int
    width_a: float
    width_b: float
    difference_lower: float
    difference_upper: float
    seeds_to_settle: int | None = None
    obstacle: str | None = None

    @property
    def wants_seeds(self) -> bool:
        return self.verdict == UNCLEAR and self.obstacle is None


class Looks:
    """One curve's looks. Each adds seeds only at the lrs that can move the width.

    Those are the lrs where the seeds disagree, and those next to one that has another outcome.
    If a new seed disagrees at such a neighbour, the next lr gets the new seeds too. Everywhere
    else, a new seed is taken to do what all the earlier ones did.
    """

    def __init__(self, lrs: np.ndarray, sizes: tuple[int, ...]) -> None:
        self._x, self.sizes = np.log10(lrs), sizes
        # How many seeds each lr has been given.
        self.seeds = np.full(len(lrs), sizes[0])
        self.done: list[Look] = []

    def advance(self, loss: np.ndarray, target: np.ndarray, tried: np.ndarray) -> bool:
        """Take the next look. If that fails, some of the trials in `seeds` have yet to be tried.

        All are (lr, seed). `loss` is +∞ for divergence and NaN for a failure, and a `target` that
        is not known is NaN. Trials that no look asks for are ignored, so they change no verdict.
        """
        size = self.sizes[len(self.done)]
        while True:
            asked = np.arange(size) < self.seeds[:, None]
            if (asked & ~tried[:, :size]).any():
                return False
            seen = np.where(asked, loss[:, :size], np.nan)
            if len(usable := np.flatnonzero(~np.isnan(seen).all(1))) < 2:
                return False
            targets = np.fmin.reduce(np.where(asked, target[:, :size], np.nan))
            reached = _reached(seen[usable], targets)
            movable = usable[_movable(reached.mean(1), seen[usable], np.isnan(targets).all())]
            if (self.seeds[movable] == size).all():
                self.done.append(_look(self._x[usable], reached, np.isnan(seen[movable]).any(0)))
                return True
            self.seeds[movable] = size


def _reached(loss: np.ndarray, target: np.ndarray) -> np.ndarray:
    """1 where a trial reached the target. One with no result takes the mean at its lr."""
    is_inside = np.isfinite(loss) & (loss <= bar(np.fmin.reduce(loss), target))
    reached = np.where(np.isnan(loss), np.nan, is_inside)
    return np.where(np.isnan(reached), np.nanmean(reached, 1, keepdims=True), reached)


def _movable(share: np.ndarray, loss: np.ndarray, has_no_target: bool) -> np.ndarray:
    # With no target, a seed's bar depends on its best loss, which may lie anywhere in the basin.
    telling = (share > 0) & ((share < 1) | has_no_target)
    if not share.any():
        telling[np.nanmin(loss, 1).argmin()] = True
    steps = (share[1:] != share[:-1]) | telling[1:] | telling[:-1]
    movable = np.append(steps, False) | np.append(False, steps)
    movable[[0, -1]] |= share[[0, -1]] > 0
    return movable


def _look(x: np.ndarray, reached: np.ndarray, has_failed: np.ndarray) -> Look:
    """Integrate over log lr by the trapezoid rule, as the Spearman–Kärber estimate does.

    The rule's error follows the curvature of the share of seeds that reach the target. If all
    seeds cross in one gap of g decades, its variance is g²/12. If they scatter, it all but cancels.
    A seed that failed at an lr that can move the width has none, since it would only copy the rest.
    """
    share = reached.mean(1)
    crossings = np.pad(np.diff(share) * np.diff(x), 1)
    grid_variance = float((np.diff(crossings) ** 2).sum() / 24)
    is_open = bool(max(share[0], share[-1]) > _OPEN_SHARE)
    return Look(
        np.where(has_failed, np.nan, np.trapezoid(reached, x, axis=0)), grid_variance, is_open
    )


def verdict_at(a: Look, b: Look, level: float) -> Verdict:
    paired, grid = ~np.isnan(a.widths + b.widths), a.grid_variance + b.grid_variance
    first, second, seeds = a.widths[paired], b.widths[paired], int(paired.sum())
    widths: tuple[float, float] = (first.mean(), second.mean()) if seeds else (0.0, 0.0)
    if not level or seeds < FIRST_VERDICT:
        return Verdict(UNCLEAR, seeds, *widths, -np.inf, np.inf)
    mean, variance = (first - second).mean(), (first - second).var(ddof=1)
    half = float(Spread(variance / seeds, seeds - 1, grid).half_length(level))
    lower = -np.inf if b.is_open else mean - half
    upper = np.inf if a.is_open else mean + half
    found = seeds, *widths, lower, upper
    if lower > -MARGIN and upper < MARGIN:
        return Verdict(EQUAL, *found)
    if lower > 0 or upper < 0:
        return Verdict(A_WIDER if lower > 0 else B_WIDER, *found)
    # The interval must become this short to settle it, if the estimate stays where it is.
    needed = max(abs(mean), MARGIN - abs(mean))
    if (a.is_open and b.is_open) or (half < needed and (a.is_open or b.is_open)):
        return Verdict(UNCLEAR, *found, obstacle=OPEN_BASIN)
    counts = _ADVISED[seeds < _ADVISED]
    halves = Spread(variance / counts, counts - 1, grid).half_length(LEVEL / 2)
    enough = counts[halves + _LIKELY * np.sqrt(variance / counts) < needed]
    if not len(enough) and variance / seeds < grid / 4:
        return Verdict(UNCLEAR, *found, obstacle=COARSE_GRID)
    return Verdict(UNCLEAR, *found, seeds_to_settle=int(enough[0]) if len(enough) else None)


def verdict(a: Looks, b: Looks) -> Verdict | None:
    """The verdict of the first look that ends the comparison, or else of the last that both had."""
    found = None
    for first, second, level in zip(a.done, b.done, levels(a.sizes), strict=False):
        if not (found := verdict_at(first, second, level)).wants_seeds:
            break
    return found


@cache
def levels(sizes: tuple[int, ...]) -> tuple[float, ...]:
    """The two-sided level of each look, so that the look at n seeds has spent 4% · (n/max)².

    That is Kim and DeMets's (1987) function. A sum of n normal seeds is a Brownian motion, whose
    density is carried from look to look, less what has crossed a boundary (Armitage et al. 1969).
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr

    def overspent(bound: float, step: float, share: float) -> float:
        return float(2 * mass @ ndtr((places - bound) / step**0.5) - _SPENT * share)

    times = np.array([size for size in sizes if size >= FIRST_VERDICT]) / sizes[-1]
    places, mass, found = np.zeros(1), np.ones(1), [0.0] * (len(sizes) - len(times))
    for time, step in zip(times, np.diff(times, prepend=0), strict=True):
        bound = brentq(overspent, 0, 10, args=(step, time**2 - (time - step) ** 2))
        found.append(float(2 * ndtr(-bound / time**0.5)))
        edges = np.linspace(-bound, bound, 401)
        mass = np.diff(ndtr((edges[:, None] - places) / step**0.5), axis=0) @ mass
        places = (edges[1:] + edges[:-1]) / 2
    return tuple(found)
