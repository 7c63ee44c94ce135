"""How often intervals miss, and statements are false or are missed, on jittered landscapes."""

import math
from dataclasses import replace

import polars as pl
import pytest
from scipy import stats

from tests.support.jittered import (
    EQUAL,
    KINDS,
    Jittered,
    families,
    missed,
    misses,
    power,
    with_a_statement,
)

slow = pytest.mark.slow


def assert_seldom_false(folder, planted):
    """The share may pass 5% only by what a true 5% gives once in a hundred times."""
    stated = with_a_statement(planted.tables(folder, 0))
    assert stated * planted.sweeps <= stats.binom.isf(0.01, planted.sweeps, 0.05)


@pytest.mark.parametrize("case", ["8 methods", "30% of the seeds never learn"])
def test_equal_methods_seldom_get_a_statement(tmp_path, case):
    assert_seldom_false(tmp_path, replace(EQUAL[case], sweeps=100))


@slow
@pytest.mark.parametrize("case", EQUAL)
def test_that_holds_in_every_case_with_an_even_number_of_seeds(tmp_path, case):
    assert_seldom_false(tmp_path, replace(EQUAL[case], sweeps=100, seeds=4))


@slow
@pytest.mark.parametrize("case", ["2 methods", "50% of the seeds never learn"])
def test_that_holds_with_added_seeds(tmp_path, case):
    assert_seldom_false(tmp_path, replace(EQUAL[case], sweeps=100, most=25))


@slow
@pytest.mark.parametrize("kind", ["independent", "half shared"])
@pytest.mark.parametrize("per_decade", [2, 10])
@pytest.mark.parametrize("seeds", [3, 5])
def test_false_trends_are_rare_but_intervals_are_not_needlessly_long(
    tmp_path, seeds, per_decade, kind
):
    found = Jittered(150, seeds, per_decade=per_decade, kind=kind).tables(tmp_path, 0)
    false = [missed(found.scaling, name) for name in ("edge_exponent", "width_slope")]
    assert max(false) <= 0.07
    assert per_decade < 10 or sum(false) / 2 >= 0.01
    assert with_a_statement(found) <= 0.05


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_interval_is_honest_at_three_seeds(tmp_path, kind):
    planted = Jittered(150, kind=kind, per_decade=10, exponent=-0.3)
    shares = misses(planted.tables(tmp_path, 0), planted)
    assert not any(map(math.isnan, shares.values()))
    assert {name: share for name, share in shares.items() if share > 0.07} == {}


@slow
@pytest.mark.parametrize(
    ("seeds", "jitter", "least"), [(3, 0.15, 0.5), (5, 0.15, 0.9), (5, 0.3, 0.8)]
)
def test_real_trends_are_stated(tmp_path, seeds, jitter, least):
    found = Jittered(40, seeds, jitter=jitter, exponent=-1).tables(tmp_path, 0)
    edges = pl.concat(family.claims for family in families(found)).filter(claim="edge_exponent")
    assert edges["is_clear"].mean() >= least
    assert edges.filter("is_clear")["estimate"].max() < 0


@slow
@pytest.mark.parametrize(
    ("lead", "measure"), [({"wider": 1.0}, "basin_width"), ({"lower": 0.4}, "best_loss")]
)
def test_added_seeds_find_a_real_lead_among_eight(tmp_path, lead, measure):
    planted = replace(EQUAL["8 methods"], sweeps=15, seeds=5, most=25, **lead)
    assert power(planted.tables(tmp_path, 0), measure) >= 0.9
