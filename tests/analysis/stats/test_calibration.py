"""How often intervals miss, and findings are false or are missed, on jittered landscapes."""

import pytest

from tests.support.jittered import KINDS, Jittered, missed, misses, stated, with_a_finding

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["independent", "half shared"])
@pytest.mark.parametrize("per_decade", [2, 10])
@pytest.mark.parametrize("seeds", [3, 5])
def test_false_trends_are_rare_but_intervals_are_not_needlessly_long(
    tmp_path, seeds, per_decade, kind
):
    found = Jittered(150, seeds, per_decade, kind).tables(tmp_path, 0)
    false = [missed(found.scaling, name) for name in ("edge_exponent", "width_slope")]
    assert max(false) <= 0.07
    assert per_decade < 10 or sum(false) / 2 >= 0.01
    assert with_a_finding(found) <= 0.05


@pytest.mark.parametrize("kind", KINDS)
def test_every_interval_is_honest_at_three_seeds(tmp_path, kind):
    planted = Jittered(150, kind=kind, exponent=-0.3)
    shares = misses(planted.tables(tmp_path, 0), planted)
    assert {name: share for name, share in shares.items() if not share <= 0.07} == {}


@pytest.mark.parametrize(("seeds", "least"), [(3, 0.5), (5, 0.9)])
def test_real_trends_are_stated(tmp_path, seeds, least):
    found = Jittered(40, seeds, per_decade=3, exponent=-1).tables(tmp_path, 0)
    edges = stated(found).filter(claim="edge_exponent")
    assert edges["is_clear"].mean() >= least
    assert edges.filter("is_clear")["estimate"].max() < 0
