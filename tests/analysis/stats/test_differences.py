"""The test of a difference, against scipy, simulated Brownian motion and planted basins."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from explorer.analysis.stats.differences import (
    COARSE_GRID,
    OBSTACLES,
    OPEN_BASIN,
    Estimates,
    differences,
)
from explorer.analysis.stats.intervals import adjusted, allowance
from explorer.space.seeds import MoreSeeds
from tests.support.jittered import Jittered


def compared(a, b, is_open=(False, False), grid=0.0, is_sequential=False):
    """Test the means of two samples, whose resamples have exactly the bootstrap's covariance."""
    values = np.array([a, b]).T
    seeds, mean = len(values), values.mean(0)
    noise = np.random.default_rng(0).normal(size=(20_000, seeds))
    curves = Estimates(
        value=mean,
        resamples=mean + noise @ (values - mean) / seeds,
        grid_variance=np.full(2, grid),
        seeds=np.full(2, seeds),
        is_sequential=np.full(2, is_sequential),
        is_open=np.array(is_open),
        can_be_tested=np.ones(2, bool),
        contest=np.zeros(2, int),
        task=np.zeros(2, int),
        are_losses=False,
    )
    found = differences(curves, np.array([0]), np.array([1]))
    return type(found)(*(column.item() for column in found))


@pytest.mark.parametrize(("least", "most"), [(5, 25), (3, 11), (7, 200), (5, 1000)])
def test_all_looks_together_stay_within_the_error_whatever_the_most_seeds(least, most):
    sizes = np.array([size for size in MoreSeeds(min=least, max=most).sizes if size >= 5])
    steps = np.random.default_rng(0).normal(size=(200_000, len(sizes)))
    z = (steps * np.sqrt(np.diff(sizes, prepend=0))).cumsum(1) / np.sqrt(sizes)
    crossed = 2 * stats.norm.sf(np.abs(z)) * allowance(sizes, True) < 0.05
    assert 0.02 < crossed.any(1).mean() < 0.05


def test_adjusted_p_values_are_scipys():
    p_values = np.random.default_rng(0).random(40) ** 4
    assert adjusted(p_values) == approx(stats.false_discovery_control(p_values))
    padded = stats.false_discovery_control([*p_values, *[1] * 60])[:40]
    assert adjusted(np.append(p_values, np.nan), tests=100)[:40] == approx(padded)


def test_with_no_grid_the_test_is_scipys_paired_one():
    a, b = np.random.default_rng(0).normal([[4], [3]], 0.5, (2, 7))
    found, expected = compared(a, b), stats.ttest_rel(a, b)
    assert (found.lower, found.upper) == approx(expected.confidence_interval(), rel=0.02)
    assert found.p_value == approx(expected.pvalue, rel=0.1)
    assert compared(a, b, is_sequential=True).p_value == approx(5 * found.p_value)


def test_an_open_basin_can_win_but_not_lose():
    wide, narrow = (np.array([0, 0.1, 0, -0.1, 0]) + width for width in (4, 2))
    won = compared(wide, narrow, is_open=(True, False))
    assert won.p_value < 0.001 and won.upper == np.inf
    lost = compared(wide, narrow, is_open=(False, True))
    assert (lost.p_value, lost.equal_p_value, OBSTACLES[lost.obstacle]) == (1, 1, OPEN_BASIN)


def test_seeds_that_agree_on_a_coarse_grid_settle_nothing():
    coarse = compared(np.full(5, 3.0), np.full(5, 3.0), grid=1 / 6)
    assert (coarse.equal_p_value, OBSTACLES[coarse.obstacle]) == (1, COARSE_GRID)
    assert compared(np.full(5, 3.0), np.full(5, 3.0), grid=0.1**2 / 6).equal_p_value < 0.001


def test_the_advised_seeds_settle_it_four_times_in_five():
    rng, pilot = np.random.default_rng(0), stats.zscore(np.arange(11), ddof=1) * 0.8 + 0.4
    seeds = int(compared(pilot, 0 * pilot).seeds_to_settle)
    t = stats.ttest_1samp(rng.normal(0.4, 0.8, (seeds, 4000)), 0).statistic
    assert 0.75 < (t > 3.5).mean() < 0.9


def test_the_lrs_that_get_no_more_seeds_cannot_move_a_measure(tmp_path):
    planted = Jittered(4, seeds=5, most=11, methods=2, memories=(16,))
    sparse = planted.tables(tmp_path / "sparse", 0)
    is_whole = sparse.sensitivity["seeds"] == 11
    full = Jittered(4, seeds=11, methods=2, memories=(16,)).tables(tmp_path / "full", 0)
    assert sparse.provenance["trials"].sum() < 0.8 * full.provenance["trials"].sum()
    assert is_whole.sum() >= 6
    for name in "basin_width", "best_loss":
        found, expected = (own.sensitivity[name].filter(is_whole) for own in (sparse, full))
        assert found.to_list() == approx(expected.to_list())
