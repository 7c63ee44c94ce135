"""The test of a difference between two curves, in tuned loss or in basin width.

The difference gets a paired t test on the variance of its resamples. A few seeds can agree by
chance, though: if half of all seeds never learn, three that learn may face three that do not, and
neither curve shows any variance. So the difference must also stand out against the variance that
the other curves of the task show over the same range of values.

Losses span decades, and their noise grows with them. So where none is negative, the test is on
their cube roots, which are nearly normal (Wilson & Hilferty 1931).

The planner and the tables both decide with this code.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from explorer.analysis.stats.intervals import Spread, central_range, interval, seed_variance
from explorer.analysis.stats.resampling import MIN_SEEDS

# Widths are equal within this many decades, a factor of two, and losses within this share.
WIDTH_MARGIN, LOSS_MARGIN = 0.3, 0.01
# Where seeds are added, an earlier look only shows at which lrs they are needed.
FIRST_LOOK = 5
# Why more seeds cannot settle a comparison.
OPEN_BASIN, COARSE_GRID = "a basin runs past the lrs tried", "the lrs are too far apart"
# An infinite loss takes this value, so that it has a difference and a variance.
_HUGE = 1e30
# Differences below this share of the values are rounding errors.
_ROUNDING = 1e-6
# The variance of a normal sample that is clipped to its middle 95%, over the true one.
_CLIPPED = 0.91
_MOST_POOLED = 32
_PAIRS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Estimates:
    """One measure of some curves. Every array but `resamples` is shaped (curve,)."""

    value: np.ndarray
    # (resample, curve)
    resamples: np.ndarray
    grid_variance: np.ndarray
    seeds: np.ndarray
    is_sequential: np.ndarray
    # Whether the true value may be higher by any amount, as for a basin that runs past the lrs.
    is_open: np.ndarray
    can_be_tested: np.ndarray
    # These number the groups of curves that share a task and a memory, and that share a task.
    contest: np.ndarray
    task: np.ndarray
    # Whether these are tuned losses, and not widths.
    are_losses: bool


class Differences(NamedTuple):
    """Each array is shaped (pair,). The p-values are NaN where there is no test."""

    # The interval of a − b.
    lower: np.ndarray
    upper: np.ndarray
    # Against no difference, and against a difference beyond the margin (Schuirmann 1987).
    p_value: np.ndarray
    equal_p_value: np.ndarray
    seeds: np.ndarray
    # About how many seeds would make it clear or equal four times in five; ∞ if none would.
    seeds_to_settle: np.ndarray
    # An index into `OBSTACLES`.
    obstacle: np.ndarray


OBSTACLES = None, OPEN_BASIN, COARSE_GRID


def has_enough_seeds(seeds: np.ndarray, is_sequential: np.ndarray) -> np.ndarray:
    return seeds >= np.where(is_sequential, FIRST_LOOK, MIN_SEEDS)


@np.errstate(all="ignore")
def differences(curves: Estimates, a: np.ndarray, b: np.ndarray) -> Differences:
    """Test the pairs of the curves with the indices `a` and `b`."""
    is_rooted = curves.are_losses & ~np.isin(curves.task, curves.task[curves.value < 0])
    value, resamples = (
        np.where(is_rooted, np.cbrt(values, dtype=float), values).clip(-_HUGE, _HUGE)
        for values in (curves.value, curves.resamples)
    )
    depth = value - np.cbrt((curves.value - np.sqrt(curves.grid_variance)).clip(0))
    grid = np.where(is_rooted & np.isfinite(curves.value), depth**2, curves.grid_variance)
    curves = replace(curves, value=value, resamples=resamples, grid_variance=grid)
    pools = [_Pool.of(curves, groups) for groups in (curves.contest, curves.task)]
    chunks = [slice(i, i + _PAIRS_AT_ONCE) for i in range(0, max(len(a), 1), _PAIRS_AT_ONCE)]
    parts = [_tested(curves, pools, a[chunk], b[chunk], is_rooted[a[chunk]]) for chunk in chunks]
    found = Differences(*map(np.concatenate, zip(*parts, strict=True)))

    # A bound moves each of the two roots by its share of their variance.
    variance = seed_variance(resamples)
    share = np.nan_to_num(variance[a] / (variance[a] + variance[b]), nan=0.5)

    def unscaled(bound: np.ndarray) -> np.ndarray:
        shift = bound - (value[a] - value[b])
        cubed = (value[a] + share * shift) ** 3 - (value[b] - (1 - share) * shift) ** 3
        finite = np.where(is_rooted[a], cubed, bound)
        return np.where(np.abs(finite) > _ROUNDING * _HUGE, finite * np.inf, finite)

    return found._replace(lower=unscaled(found.lower), upper=unscaled(found.upper))


def _tested(
    curves: Estimates, pools: list["_Pool"], a: np.ndarray, b: np.ndarray, is_rooted: np.ndarray
) -> Differences:
    first, second = curves.value[a], curves.value[b]
    size = np.maximum(np.abs(first), np.abs(second))
    difference = np.where(np.abs(first - second) > _ROUNDING * size, first - second, 0)
    resampled = curves.resamples[:, a] - curves.resamples[:, b]
    seeds = np.minimum(curves.seeds[a], curves.seeds[b])
    is_sequential = curves.is_sequential[a] | curves.is_sequential[b]
    both = curves.grid_variance[a] + curves.grid_variance[b]
    # Between its lrs a curve can only do better, so its own grid casts no doubt on its lead.
    for_lower, for_upper = (
        curves.grid_variance[it] if curves.are_losses else both for it in (a, b)
    )
    grid = np.where(difference > 0, for_lower, for_upper)
    # One wild seed among many hardly moves a median, but would swamp the resamples' variance.
    low, high = central_range(resampled)
    own = Spread.of(resampled.clip(low, high) / _CLIPPED**0.5, seeds, is_sequential)
    chance = np.maximum(*(pool.variance(a, first, second) for pool in pools))

    def spreads(grid: np.ndarray) -> tuple[Spread, Spread]:
        spread = replace(own, grid_variance=grid)
        return spread, replace(spread, variance=chance, freedom=np.inf)

    def bounds(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread, pooled = spreads(grid)
        (lower, upper), half = interval(difference, resampled, spread), pooled.half_length()
        return np.fmin(lower, difference - half), np.fmax(upper, difference + half)

    def p_value(distance: np.ndarray, grid: np.ndarray) -> np.ndarray:
        return np.maximum(*(spread.p_value(distance) for spread in spreads(grid)))

    lower = np.where(curves.is_open[b], -np.inf, bounds(for_lower)[0])
    upper = np.where(curves.is_open[a], np.inf, bounds(for_upper)[1])
    margin = size * LOSS_MARGIN / np.where(is_rooted, 3, 1) if curves.are_losses else WIDTH_MARGIN
    is_test = curves.can_be_tested[a] & curves.can_be_tested[b]
    is_apart = (lower > 0) | (upper < 0)
    is_same_zero = (upper == lower) & (size == 0)
    is_within = (lower > -margin) & (upper < margin) & (size < _HUGE) | is_same_zero
    is_close = np.abs(difference) < margin / 2
    nearest = replace(own, grid_variance=np.where(is_close, both, grid))
    settling = _seeds_to_settle(
        np.where(is_close, margin - abs(difference), abs(difference)), nearest
    )
    is_open = curves.is_open[a], curves.is_open[b]
    is_hidden = np.where(difference > 0, is_open[1], is_open[0]) | is_close
    is_coarse = np.isinf(settling) & (own.variance < nearest.grid_variance / 4)
    return Differences(
        lower=np.where(is_test, lower, np.nan),
        upper=np.where(is_test, upper, np.nan),
        p_value=np.where(is_test, np.where(is_apart, p_value(difference, grid), 1), np.nan),
        equal_p_value=np.where(
            is_test,
            np.where(is_within, p_value(margin - np.abs(difference), both) * (size > 0), 1),
            np.nan,
        ),
        seeds=seeds,
        seeds_to_settle=np.maximum(settling * seeds, 1.5 * seeds).round(),
        obstacle=np.select([np.logical_or(*is_open) & is_hidden, is_coarse], [1, 2]),
    )


def _seeds_to_settle(distance: np.ndarray, spread: Spread) -> np.ndarray:
    """By what factor the seeds must grow, for the estimate to lie this far from a bound.

    It must do so by 3.5 standard errors in four runs of five. That is a typical bar after the
    allowances for many tests and many looks.
    """
    room = (distance / (3.5 + 0.84)) ** 2 - spread.grid_variance
    return np.where(room > 0, spread.variance / room, np.inf)


@dataclass(frozen=True)
class _Pool:
    """The curves whose seeds show what chance can do, for each curve's group."""

    # (curve, member): indices of some curves of the same group, and which of those are real.
    members: np.ndarray
    is_member: np.ndarray
    # (curve,): its resamples' middle 95%, and their variance, also less what rivals share.
    lowest: np.ndarray
    highest: np.ndarray
    whole: np.ndarray
    unshared: np.ndarray

    @classmethod
    def of(cls, curves: Estimates, groups: np.ndarray) -> "_Pool":
        usable = np.flatnonzero(curves.can_be_tested)
        order = usable[np.argsort(groups[usable], kind="stable")]
        start, end = (np.searchsorted(groups[order], groups, side) for side in ("left", "right"))
        count, slots = (end - start)[:, None], np.arange(_MOST_POOLED)
        places = start[:, None] + slots * np.maximum(count, _MOST_POOLED) // _MOST_POOLED
        members = np.append(order, 0)[np.minimum(places, len(order))]

        resamples = np.where(curves.can_be_tested, curves.resamples, 0)
        ends = central_range(resamples)
        resamples = resamples.clip(*ends) / _CLIPPED**0.5
        _, contest = np.unique(curves.contest, return_inverse=True)
        sums = np.zeros((len(contest), len(resamples)))
        np.add.at(sums, contest, resamples.T)
        rivals = np.bincount(contest, curves.can_be_tested)[contest]
        unshared = seed_variance(resamples - sums[contest].T / rivals) * rivals / (rivals - 1)
        whole, bias = seed_variance(resamples), curves.seeds / (curves.seeds - 1)
        unshared = np.where(rivals > 1, unshared, whole)
        return cls(members, slots < count, *ends, whole * bias, unshared * bias)

    def variance(self, curve: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The variance of a difference of two of the group's curves, between these two values.

        A member counts by how much of its range lies between them, so a method that is noisy at
        quite another level hides nothing. Noise that rivals share, as from a hard seed, cancels.
        """
        members, is_member = self.members[curve], self.is_member[curve]
        lowest, highest = self.lowest[members], self.highest[members]
        low, high = np.minimum(first, second)[:, None], np.maximum(first, second)[:, None]
        overlap = (np.minimum(high, highest) - np.maximum(low, lowest)).clip(0) / (highest - lowest)
        between, unshared = (
            np.where(is_member, variances, 0).sum(1) / is_member.sum(1)
            for variances in (
                np.nan_to_num(overlap) ** 2 * self.whole[members],
                self.unshared[members],
            )
        )
        return 2 * np.minimum(between, unshared)
