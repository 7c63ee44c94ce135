"""The sequential test, against simulated Brownian motion and planted basins."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from explorer.analysis.stats import sequential
from explorer.analysis.stats.sequential import (
    B_WIDER,
    UNCLEAR,
    Look,
    Looks,
    levels,
    verdict,
    verdict_at,
)
from explorer.space.seeds import MoreSeeds
from tests.support.contests import SIX, Planted, called_different


@pytest.mark.parametrize(("least", "most"), [(5, 25), (3, 11), (7, 200), (9, 9)])
def test_each_look_spends_its_share_of_the_error(least, most):
    sizes = np.array(MoreSeeds(min=least, max=most).sizes)
    steps = np.random.default_rng(0).normal(size=(400_000, len(sizes)))
    z = (steps * np.sqrt(np.diff(sizes, prepend=0))).cumsum(1) / np.sqrt(sizes)
    crossed = np.abs(z) > stats.norm.isf(np.array(levels(tuple(sizes))) / 2)
    spent = np.maximum.accumulate(crossed, 1).mean(0)
    assert spent == approx(0.04 * (sizes / most) ** 2 * (sizes >= 5), abs=8e-4)


def test_with_no_grid_the_interval_is_scipys_paired_one():
    a, b = np.random.default_rng(0).normal(3, 0.5, (2, 7))
    found = verdict_at(Look(a, 0, False), Look(b, 0, False), 0.01)
    expected = stats.ttest_rel(a, b).confidence_interval(0.99)
    assert (found.difference_lower, found.difference_upper) == approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_the_lrs_that_are_left_out_cannot_move_a_width(seed):
    planted, sizes = Planted((3.0,), per_decade=5), MoreSeeds().sizes
    (loss,) = planted.losses(np.random.default_rng(seed), sizes[-1])
    looks = Looks(10**planted.x, sizes)
    for size in sizes:
        assert looks.advance(loss, np.full_like(loss, 0.5), np.ones_like(loss, bool))
        assert looks.done[-1].widths == approx((loss[:, :size] < 0.5).sum(0) / 5)
    assert (looks.seeds > sizes[0]).mean() < 0.5


def test_an_open_basin_can_win_but_not_lose():
    wide, narrow = (np.array([0, 0.1, 0, -0.1, 0]) + it for it in (4, 2))
    won = verdict_at(Look(wide, 0, True), Look(narrow, 0, False), 0.01)
    assert (won.verdict, won.difference_upper) == ("a is wider", np.inf)
    lost = verdict_at(Look(wide, 0, False), Look(narrow, 0, True), 0.01)
    assert (lost.verdict, lost.obstacle) == ("no clear difference", sequential.OPEN_BASIN)


def test_seeds_that_agree_on_a_coarse_grid_settle_nothing():
    verdicts, trials = Planted((3, 3.2), per_decade=1, jitter=0).sequential(50)
    assert set(verdicts) == {"no clear difference"} and trials == approx(2 * 10 * 5)


def test_the_advised_seeds_settle_it_four_times_in_five():
    rng, pilot = np.random.default_rng(0), stats.zscore(np.arange(11), ddof=1) * 0.8 + 0.4
    seeds = verdict_at(Look(pilot, 0, False), Look(0 * pilot, 0, False), 0.02).seeds_to_settle
    settled = stats.ttest_1samp(rng.normal(0.4, 0.8, (seeds, 4000)), 0).pvalue < 0.025
    assert 0.75 < settled.mean() < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("least", [3, 5])
@pytest.mark.parametrize("per_decade", [3, 10])
def test_equal_methods_are_seldom_called_different(least, per_decade):
    assert called_different(Planted((3, 3), per_decade).sequential(2000, least)[0]) <= 0.05


@pytest.mark.slow
def test_half_a_decade_is_found_with_a_third_of_the_trials():
    six = Planted(SIX, per_decade=5)
    verdicts, trials = six.sequential(500, least=3)
    assert verdicts[B_WIDER] >= 0.9
    assert trials <= six.fixed_trials(500, verdicts[B_WIDER]) / 3


def test_a_seed_that_failed_is_no_evidence():
    lrs, seeds = np.logspace(-4, 0, 13), np.arange(5)
    loss = np.where(np.abs(np.arange(13)[:, None] - 6) <= 5 - seeds % 4, 0.0, 1.0)
    twins = Looks(lrs, (5,)), Looks(lrs, (5,))
    for looks, own in zip(twins, (loss, np.where(seeds > 0, np.nan, loss)), strict=True):
        assert looks.advance(own, np.full_like(own, 0.5), np.ones_like(own, bool))
    found = verdict(*twins)
    assert (found.verdict, found.seeds, found.width_a) == (UNCLEAR, 1, found.width_b)
