"""The ranking, and the sentences made of it, on planted landscapes."""

import math

import pytest

from explorer.reports.findings import findings, parts, survival
from explorer.reports.sections import sections
from tests.planted import plant, tables

LR = {"min": 1e-6, "max": 10, "per_decade": 1}


def landscapes(trial):
    """lru is wide and shallow; gru deep, and narrowing from above; rnn never learns."""
    name, memory = trial.curve.architecture.name, trial.curve.memory
    top = 0.11 / memory if name == "gru" else 1.1
    if trial.lr > top:
        return math.nan
    return 1.5 if trial.lr < 9e-5 or name == "rnn" else {"lru": 0.4, "gru": 0.1}[name]


def plain(*sentences):
    return "".join(parts(" ".join(sentences)))


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    space = {"architecture": ["rnn", "gru", "lru"], "memory": [1, 10, 100, 10_000], "seeds": 3}
    return tables(plant(tmp_path_factory.mktemp("ranked"), landscapes, lr=LR, **space))


def test_methods_go_by_mean_width_and_again_under_a_stricter_target(found):
    names = (
        "architecture",
        "rank",
        "mean_basin_width",
        "horizon",
        "strict_rank",
        "strict_basin_width",
    )
    # The stricter target is 0.3 where gru learns, and 0.45 where lru alone does.
    assert found.ranking.select(names).rows() == [
        ("lru", 1, pytest.approx(5), 10_000, 2, pytest.approx(5 / 4)),
        ("gru", 2, pytest.approx(9 / 4), 100, 1, pytest.approx(9 / 4)),
        ("rnn", 3, 0, None, 3, 0),
    ]
    assert found.ranking["lead_is_clear"].to_list() == [True, True, None]
    # Eight ends, each uniform over a decade.
    half = 1.96 * math.sqrt(8 / 12) / 4
    assert found.ranking["mean_basin_width_upper"][0] == pytest.approx(5 + half)


def test_the_findings_say_what_was_planted(found):
    [section] = sections(found)
    said = {finding.topic: plain(*finding.sentences) for finding in findings(section)}
    assert said["Widest basin"].startswith("lru · sgd works over 5.0 decades of lr (4.6 to 5.4)")
    assert "clearly behind" in said["Widest basin"]
    assert (
        "narrows, in decades for each tenfold memory, for gru · sgd at −1.00"
        in said["As memory grows"]
    )
    assert "No clear change in width for lru · sgd." in said["As memory grows"]
    assert said["Where learning stops"] == (
        "lru · sgd learned at every memory tried. gru · sgd learned up to memory 100. "
        "rnn · sgd never reached the target."
    )
    assert "falls, as a power of memory, for gru · sgd at −1.00" in said["The edge"]
    assert plain(survival(section)).endswith("first place goes to gru · sgd.")


def test_skipping_the_hard_memories_gains_nothing_and_ties_are_not_leads(tmp_path):
    def narrowing(trial):
        return 0.1 if 9e-5 < trial.lr < 0.11 / trial.curve.memory else 1.5

    plant(tmp_path, narrowing, lr=LR, seeds=3, architecture="gru", memory=[1, 10, 100])
    plant(tmp_path, narrowing, lr=LR, seeds=3, architecture="lru", memory=[1, 10])
    ranking = tables(tmp_path).ranking
    assert ranking["mean_basin_width"].to_list() == pytest.approx([3.5, 3.5])
    assert ranking.select("architecture", "ranked_to", "lead_is_clear").row(0) == ("gru", 10, False)
    assert "survives" in survival(sections(tables(tmp_path))[0])
