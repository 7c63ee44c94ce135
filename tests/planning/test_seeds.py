"""`seeds: {min, max}` on planted landscapes, through the real planner, store and tables."""

import math
from collections import Counter
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from pytest import approx

import explorer
from explorer import InputError
from explorer.planning.planner import Capacity
from explorer.space import load_space
from tests.support.building import SPACE
from tests.support.sweeps import sweep_planted

WIDTHS = {"rnn": 1.0, "gru": 3.5, "lstm": 4.25}
CONTEST = SPACE | {
    "architecture": list(WIDTHS),
    "lr": {"min": 1e-7, "max": 1, "per_decade": 4},
    "seeds": {"min": 5, "max": 25, "decide": "width"},
    "training": {"steps": 1},
}
CAPACITY = Capacity(1, "cpu", 0)
REFINED = CONTEST | {"lr": [1e-4, 1e-3], "refine": True}


def jittered(trial, widths=WIDTHS, jitter=0.3):
    name = trial.curve.architecture.name
    errors = jitter * np.random.default_rng([trial.seed, *name.encode()]).normal(size=2)
    low, high = -3.45 + np.array([-0.5, 0.5]) * widths[name] + errors
    x = math.log10(trial.lr)
    if x > 0.5:
        return math.nan
    return min(0.1 + 0.4 * ((2 * x - low - high) / max(high - low, 1e-3)) ** 2, 1.9)


def verdicts(store, **options):
    rows = explorer.query(store, "SELECT * FROM verdicts", **options).rows(named=True)
    return {(it["method_label_a"].split()[0], it["method_label_b"].split()[0]): it for it in rows}


def ids(trials):
    return sorted(trial.id for trial in trials)


@pytest.mark.parametrize("space", [CONTEST, REFINED], ids=["grid", "refined"])
def test_seeds_go_only_to_the_ends_of_the_close_pair(tmp_path, space):
    ran = sweep_planted(space, tmp_path, jittered)
    found = verdicts(tmp_path)
    assert {it["verdict"] for it in found.values()} == {"b is wider"} and len(found) == 3
    close = found["gru", "lstm"]
    assert close["difference_lower"] < -0.75 < close["difference_upper"] < 0
    seeds = {
        name: 1 + max(t.seed for t in ran if t.curve.architecture.name == name) for name in WIDTHS
    }
    assert seeds == {"rnn": 5, "gru": close["seeds"], "lstm": close["seeds"]} and close["seeds"] > 5
    for trial in (it for it in ran if it.seed >= 5):
        half = WIDTHS[trial.curve.architecture.name] / 2
        assert trial.role == "seeds" and abs(abs(math.log10(trial.lr) + 3.45) - half) < 1.7
    points = explorer.query(tmp_path, "SELECT * FROM points")
    assert points["completed"].sum() + points["diverged"].sum() == len(ran) == len(set(ids(ran)))
    curves = explorer.query(tmp_path, "SELECT architecture, basin_width FROM sensitivity")
    assert dict(curves.rows()) == approx(WIDTHS, abs=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("space", [CONTEST, REFINED], ids=["grid", "refined"])
def test_any_order_and_any_interruption_end_alike(tmp_path, space):
    whole = sweep_planted(space, tmp_path / "whole", jittered)
    ran, store = [], tmp_path / "parts"
    while True:
        with patch("explorer.execution.timing.estimate_sweep", return_value=(0, CAPACITY, 0)):
            plan = explorer.dry_run(space, store=store, executor="local")
        if not (part := sweep_planted(space, store, jittered, packs=12, workers=3)):
            break
        assert plan.missing + plan.refining + plan.seeding >= len(whole) - len(ran)
        ran += part
        (status,) = explorer.status(store).rows(named=True)
        assert status["planned"] + status["may_add"] >= len(whole)
    assert ids(ran) == ids(whole) and verdicts(store) == verdicts(tmp_path / "whole")
    assert (plan.missing, plan.refining, plan.seeding) == (0, 0, 0)
    assert explorer.status(store).select("planned", "may_add").row(0) == (len(whole), 0)
    assert explorer.sweep(space, store=store, report=False).planned == len(whole)


def test_a_curve_goes_on_without_waiting_for_the_slowest(tmp_path):
    """Every trial of one method fails, so its comparisons never end. The others' still do."""
    sweep_planted(
        CONTEST, tmp_path, lambda t: None if t.curve.architecture.name == "rnn" else jittered(t)
    )
    found = verdicts(tmp_path)
    assert found["gru", "lstm"]["verdict"] == "b is wider"
    assert set(found) == {("gru", "lstm")}


@pytest.mark.slow
def test_seeds_that_the_store_already_has_are_not_trained_again(tmp_path):
    sweep_planted(CONTEST | {"seeds": 25}, tmp_path, jittered)
    assert not sweep_planted(CONTEST, tmp_path, jittered)
    assert {(row["verdict"], row["seeds"]) for row in verdicts(tmp_path).values()} == {
        ("b is wider", 25)
    }


def test_verdicts_has_the_rows_of_comparison(tmp_path):
    sweep_planted(CONTEST, tmp_path, jittered)
    rows = explorer.query(tmp_path, "SELECT * FROM comparison WHERE method_label_a LIKE 'gru%'")
    pairs = {it["method_label_b"].split()[0]: it for it in rows.rows(named=True)}
    found = verdicts(tmp_path)
    assert pairs["lstm"]["basin_width_difference_upper"] == found["gru", "lstm"]["difference_upper"]
    assert pairs["rnn"]["basin_width_difference_upper"] == -found["rnn", "gru"]["difference_lower"]
    assert pairs["rnn"]["basin_width_verdict"] == "a is wider"


@pytest.mark.slow
def test_equal_and_open_are_told_apart(tmp_path):
    space = CONTEST | {"architecture": ["gru", "lstm"], "refine": True, "seeds": {"max": 7}}
    equal = dict.fromkeys(WIDTHS, 3.0)
    sweep_planted(space, tmp_path / "steady", lambda t: jittered(t, equal, 0.03))
    assert verdicts(tmp_path / "steady")["gru", "lstm"]["verdict"] == "equal within 0.3 decades"
    sweep_planted(space, tmp_path / "noisy", lambda t: jittered(t, equal, 0.3))
    (row,) = verdicts(tmp_path / "noisy").values()
    assert row["verdict"] == "no clear difference" and row["seeds_to_settle"] > row["seeds"] == 7
    result = explorer.sweep(space, store=tmp_path / "noisy", report=False)
    assert "is not clearly different from" in result.headlines[-1]
    assert not any("Add seeds" in warning for warning in result.warnings)


def test_seeds_for_the_tuned_loss_go_only_near_the_best_lr(tmp_path):
    def loss_of(trial):
        name = trial.curve.architecture.name
        noise = np.random.default_rng([trial.seed, *name.encode()]).normal(0, 0.01)
        return {"gru": 0.1, "lstm": 0.12}[name] + noise + 0.1 * (math.log10(trial.lr) + 3) ** 2

    space = CONTEST | {"architecture": ["gru", "lstm"], "seeds": {"decide": "loss"}}
    ran = sweep_planted(space, tmp_path, loss_of)
    assert all(5e-4 < trial.lr < 2e-3 for trial in ran if trial.seed >= 5)
    found = verdicts(tmp_path)["gru", "lstm"]
    assert found["loss_verdict"] == "a is better" and found["loss_seeds"] > found["seeds"] == 5
    assert found["loss_difference_lower"] < -0.02 < found["loss_difference_upper"]


def test_raising_the_most_seeds_ends_where_the_higher_limit_would_have(tmp_path):
    sweep_planted(CONTEST | {"seeds": {"max": 7, "decide": "width"}}, tmp_path / "raised", jittered)
    for name in "raised", "at once":
        sweep_planted(CONTEST, tmp_path / name, jittered)
    assert verdicts(tmp_path / "raised") == verdicts(tmp_path / "at once")


def test_a_method_with_no_rival_keeps_its_first_seeds(tmp_path, caplog):
    ran = sweep_planted(CONTEST | {"architecture": "gru"}, tmp_path, jittered)
    assert max(trial.seed for trial in ran) == 4 and "only one method" in caplog.text


def test_versus_leaves_the_other_pairs_alone(tmp_path):
    ran = sweep_planted(
        CONTEST | {"seeds": {"versus": "RNN", "decide": "width"}}, tmp_path, jittered
    )
    assert set(verdicts(tmp_path)) == {("rnn", "gru"), ("rnn", "lstm")}
    assert max(trial.seed for trial in ran) == 4


@pytest.mark.slow
def test_each_task_memory_and_target_is_a_contest_of_its_own(tmp_path):
    task = {"name": "teacher_student", "target": [0.5, 0.2]}
    space = CONTEST | {"task": task, "memory": [4, 8], "seeds": {"max": 11}}
    ran = sweep_planted(space, tmp_path, jittered)
    rows = explorer.query(tmp_path, "SELECT * FROM verdicts")
    assert set(Counter(rows.select("task_label", "memory").rows()).values()) == {3}
    assert rows.height == 12 and len(ran) == len(set(ids(ran)))
    assert (
        rows.filter(pl.col("obstacle").is_null(), verdict="no clear difference")
        .filter(pl.col("seeds") < 11)
        .is_empty()
    )
    # The loss is a parabola, so the stricter target's basin is half as wide.
    widest = rows.group_by("task_label").agg(pl.col("width_b").max())["width_b"]
    assert widest.max() == approx(2 * widest.min(), rel=0.1)


def test_a_tuned_curve_gets_more_seeds_at_its_winning_setting(tmp_path):
    tune = {"ranges": {"clip": [1, 2]}, "seeds": 1}
    ran = sweep_planted(CONTEST | {"tune": tune}, tmp_path, jittered)
    added = {(t.curve.id, t.curve.optimizer.clip) for t in ran if t.role == "seeds"}
    assert added and added <= {
        (t.curve.id, t.curve.optimizer.clip) for t in ran if t.role == "confirm"
    }
    assert verdicts(tmp_path)["gru", "lstm"]["verdict"] == "b is wider"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seeds": {"min": 9, "max": 5}}, "above max"),
        ({"seeds": {"min": 2}}, "greater than or equal to 3"),
        ({"seeds": {"most": 9}}, "Choose from: min, max"),
        ({"seeds": {"versus": "lsmt"}}, "Did you mean 'lstm'"),
        ({"architecture": {"name": "gru", "hidden": list(range(1, 500))}}, "124,251 comparisons"),
    ],
)
def test_refusals(change, words):
    with pytest.raises(InputError, match=words):
        load_space(CONTEST | change)
