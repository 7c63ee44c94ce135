"""The ranking, and the sentences made of it, on planted landscapes."""

import math
import re

import pytest

from explorer.reports import Report
from explorer.reports.cautions import cautions, unfinished
from explorer.reports.findings import findings, stricter_ranking
from explorer.reports.phrases import as_html
from explorer.reports.regrouping import sections
from explorer.store import Manifest, Store
from tests.support.building import space_of
from tests.support.planted import plant, tables

LR = {"min": 1e-6, "max": 10, "per_decade": 1}


def landscapes(trial):
    """lru is wide and shallow; gru deep, and narrowing from above; rnn never learns."""
    name, memory = trial.curve.architecture.name, trial.curve.memory
    top = 0.11 / memory if name == "gru" else 1.1
    if trial.lr > top:
        return math.nan
    return 1.5 if trial.lr < 9e-5 or name == "rnn" else {"lru": 0.4, "gru": 0.1}[name]


def plain(*sentences):
    return " ".join(sentences).replace("\x1f", "")


def said_of(found):
    return {topic: plain(*text) for topic, text in findings(sections(found)[0]).items()}


def learning_at(*memories):
    return lambda trial: 0.1 if trial.curve.memory in memories and trial.lr == 1e-3 else 2.0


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
    half = 1.959964 * math.sqrt(8 / 12) / 4
    assert found.ranking["mean_basin_width_upper"][0] == pytest.approx(5 + half)


def test_the_findings_say_what_was_planted(found):
    [section], said = sections(found), said_of(found)
    assert said["Basin width"].startswith("lru · sgd works over 5.0 decades of lr (4.6 to 5.4)")
    assert "which is clearly behind" in said["Basin width"]
    narrows = r"narrows as memory grows. .* per tenfold memory is −1.00 \(.*?\) for gru · sgd\."
    assert re.search(narrows, said["As memory grows"])
    assert "The basin shows no clear change for lru · sgd." in said["As memory grows"]
    assert said["Where learning stops"] == (
        "lru · sgd learned at every memory tried. gru · sgd learned up to memory 100. "
        "rnn · sgd never reached the target."
    )
    falls = r"falls as memory grows. Its power-law exponent is −1.00 \(.*?\) for gru · sgd\."
    assert re.search(falls, said["The edge"])
    assert plain(stricter_ranking(section)).endswith("first place goes to gru · sgd.")


def test_skipping_the_hard_memories_gains_nothing_and_ties_are_not_leads(tmp_path):
    def narrowing(trial):
        return 0.1 if 9e-5 < trial.lr < 0.11 / trial.curve.memory else 1.5

    plant(tmp_path, narrowing, lr=LR, seeds=3, architecture="gru", memory=[1, 10, 100])
    plant(tmp_path, narrowing, lr=LR, seeds=3, architecture="lru", memory=[1, 10])
    ranking = tables(tmp_path).ranking
    assert ranking["mean_basin_width"].to_list() == pytest.approx([3.5, 3.5])
    assert ranking.select("architecture", "ranked_to", "lead_is_clear").row(0) == ("gru", 10, False)
    assert "survives" in stricter_ranking(sections(tables(tmp_path))[0])
    said = cautions(tables(tmp_path), sections(tables(tmp_path))[0])
    assert said[0].startswith("The ranking leaves out memory 100,")


def test_methods_that_share_no_memory_are_not_said_to_lead(tmp_path):
    plant(tmp_path, landscapes, lr=LR, seeds=3, architecture="lru", memory=1)
    plant(tmp_path, landscapes, lr=LR, seeds=3, architecture="gru", memory=100)
    found = tables(tmp_path)
    assert found.ranking["lead_is_clear"].to_list() == [None, None]
    lru, gru = findings(sections(found)[0])["Basin width"]
    assert lru.endswith("at memory 1.")
    assert gru.endswith("at memory 100.")
    assert "not a fair one" in cautions(found, sections(found)[0])[0]


def test_tied_methods_are_named_together_and_once(tmp_path):
    architectures = ["lru", {"name": "rnn", "hidden": [1, 2]}]
    said = said_of(tables(plant(tmp_path, landscapes, lr=LR, architecture=architectures)))
    _, rest = said["Basin width"].split("Next are ")
    assert (rest.count("hidden=1"), rest.count("hidden=2")) == (1, 1)
    assert rest.endswith("sgd with 0.0 decades.")


@pytest.mark.parametrize(
    ("learned", "failed", "reach"),
    [
        ([2, 4], None, "up to memory 4"),
        ([2, 4], 8, "at every memory that has a result"),
        ([2], 4, "at memory 2, but not at memory 8"),
        ([2, 8], None, "at memory 2 and 8, but not at memory 4"),
        ([8], None, "at memory 8, but not at memory 2 and 4"),
    ],
)
def test_gaps_and_failures_are_not_taken_for_the_end_of_learning(tmp_path, learned, failed, reach):
    def loss_of(trial):
        return None if trial.curve.memory == failed else learning_at(*learned)(trial)

    plant(tmp_path, loss_of, lr=[1e-4, 1e-3, 1e-2], memory=[2, 4, 8], architecture="gru")
    said = said_of(tables(tmp_path))
    assert said["Where learning stops"] == f"gru · sgd learned {reach}."
    assert said["Which lr to use"].startswith(f"The best lr at memory {learned[-1]} is 1e-3 ")
    assert said["Tuned loss"] == f"It is 0.1 for gru · sgd at memory {learned[-1]}."


@pytest.mark.slow
def test_along_another_axis_each_memory_is_ranked_apart(tmp_path):
    def loss_of(trial):
        """Both methods are narrower at the long memory, where gru leads, and learn less deeply."""
        is_long, is_gru = trial.curve.memory == 100, trial.curve.architecture.name == "gru"
        width = (3 if is_gru else 1) if is_long else (4 if is_gru else 6)
        return (0.4 if is_long else 0.01) if -5.5 < math.log10(trial.lr) < width - 5.5 else 1.5

    architecture = [{"name": name, "hidden": [4, 8, 16]} for name in ("gru", "lru")]
    plant(tmp_path, loss_of, lr=LR, seeds=3, memory=[1, 100], architecture=architecture)
    found = tables(tmp_path, against="architecture_hidden")
    columns = "memory", "architecture", "rank", "strict_rank", "strict_basin_width", "lead_is_clear"
    assert found.ranking.select(columns).rows() == [
        (1, "lru", 1, 1, pytest.approx(6), True),
        (1, "gru", 2, 2, pytest.approx(4), None),
        (100, "gru", 1, 1, pytest.approx(3), True),
        (100, "lru", 2, 2, pytest.approx(1), None),
    ]
    page = Report(found).page("against")
    assert page.count("<h4>At memory 100</h4>") == page.count("which is clearly behind") == 2
    assert "Last place" not in page
    assert [name for name in Report(found).charts() if "side_by_side" in name] == [
        f"teacher_student/side_by_side/all methods at memory {memory}" for memory in (1, 100)
    ]


@pytest.mark.slow
def test_a_trend_that_is_clear_alone_is_not_stated_among_many_claims(tmp_path):
    def loss_of(trial):
        """One step of the grid in four memories: a slope of −0.3, and a standard error of 0.13."""
        return math.nan if trial.lr > (0.011 if trial.curve.memory > 200 else 0.11) else 1.0

    space = {"lr": LR, "seeds": 3, "memory": [2, 20, 200, 2000]}
    plant(tmp_path, loss_of, **space)
    assert "falls" in said_of(tables(tmp_path))["The edge"]
    plant(
        tmp_path,
        lambda trial: math.nan if trial.lr > 0.11 else 1.0,
        task=["copy", "adding"],
        **space,
    )
    found = tables(tmp_path)
    assert found.scaling.filter(task="teacher_student")["edge_exponent_upper"].item() < 0
    assert said_of(found)["The edge"] == "The edge shows no clear change for lru · sgd."
    assert "This page tests 3 differences and trends" in Report(found).page("many")


def test_a_trend_is_tested_on_the_same_spread_as_its_interval(tmp_path):
    # The edges of complex_diagonal under SGD in one run, in sixths of a decade, for each seed.
    edges = {2: [-7, -9, -9], 8: [-11, -11, -11], 32: [-15, -17, -17], 128: [-25, -19, -27]}

    def loss_of(trial):
        return math.nan if 6 * math.log10(trial.lr) > edges[trial.curve.memory][trial.seed] else 1.0

    plant(tmp_path, loss_of, lr=LR | {"per_decade": 3}, seeds=3, memory=list(edges))
    (claim,), (line,) = (
        getattr(tables(tmp_path), name).to_dicts() for name in ("claims", "scaling")
    )
    assert claim["estimate"] == line["edge_exponent"] == pytest.approx(-1.5, abs=0.05)
    assert claim["p_value"] < 0.05 and line["edge_exponent_upper"] < 0


def test_a_sweep_that_has_not_finished_is_named(tmp_path):
    plant(tmp_path, landscapes, lr=[0.1, 1], memory=[1, 2])
    assert unfinished(tables(tmp_path, where="lr < 0.5")) == []
    Store(tmp_path).write_manifest(Manifest.of(space_of(lr=[0.1, 1], memory=[1, 2, 3])))
    [said] = unfinished(tables(tmp_path))
    assert "has not run 2 of its 6 planned trials" in said


def test_a_sentence_keeps_its_numbers_whole_and_its_labels_text():
    assert as_html("<i> `x` 2.2e-4, `explorer status`") == (
        '&lt;i&gt; `x` <span class="whole">2.2e-4</span>, <code>explorer status</code>'
    )
