"""Predictions from planted landscapes, whose basin at any memory is known."""

import json
import math

import numpy as np
import pytest
from pytest import approx

import explorer
from tests.support.commands import run
from tests.support.jittered import missed
from tests.support.planted import plant

LRS = {"min": 1e-7, "max": 10, "per_decade": 10}


def closing(trial):
    """The basin runs from 10^-4.05 to 10^-0.05/memory, so it closes at memory 10,000."""
    low, high = -4.05, -0.05 - math.log10(trial.curve.memory)
    if high <= low:
        return 1.9
    return min(0.1 + 0.4 * ((2 * math.log10(trial.lr) - low - high) / (high - low)) ** 2, 1.99)


def advice(store, memory):
    return explorer.predict(store, memory).row(0, named=True)


def test_the_basin_is_extrapolated_until_it_closes(tmp_path):
    plant(tmp_path, closing, memory=[1, 10, 100], lr=LRS, seeds=3)
    near = advice(tmp_path, 1000)
    assert math.log10(near["lr"]) == approx(-3.55, abs=0.11)
    assert near["lr_lower"] < 10**-3.55 < near["lr_upper"]
    assert (near["basin_low"], near["basin_high"]) == approx((10**-4.05, 10**-3.05))
    assert (near["basin_closed"], near["extrapolation"], near["note"]) == (False, 10, None)
    assert abs(near["holdout_error"]) < 0.21 and near["holdout_in_basin"]
    far = advice(tmp_path, 1e5)
    assert (far["basin_closed"], far["basin_width"], far["basin_low"]) == (True, 0, None)
    assert (far["lr"], far["lr_lower"], far["lr_upper"]) == (None, None, None)
    assert far["note"].startswith("No lr is advised: the basin narrows to nothing before memory")
    assert "expect none" in far["note"] and "beyond the data" in far["note"]


def test_the_interval_is_short_once_enough_memories_show_the_line_to_be_straight(tmp_path):
    plant(tmp_path, closing, memory=[1, 3, 10, 30, 100], lr=LRS, seeds=3)
    row = advice(tmp_path, 1000)
    assert row["lr_lower"] < 10**-3.55 < row["lr_upper"] < 10 * row["lr_lower"]


@pytest.mark.slow
def test_the_interval_holds_a_best_lr_that_strays_from_its_line(tmp_path):
    strays = np.random.default_rng(0).normal(0, 0.3, (201, 5))

    def loss_of(trial):
        best = -3 + strays[trial.curve.task.states, int(math.log2(trial.curve.memory))]
        return min(0.1 + 0.1 * (math.log10(trial.lr) - best) ** 2, 1.9)

    task = {"name": "teacher_student", "states": list(range(1, 201))}
    lr = {"min": 1e-5, "max": 0.1, "per_decade": 5}
    plant(tmp_path, loss_of, task=task, memory=[1, 2, 4, 8], lr=lr, seeds=3)
    rows = explorer.predict(tmp_path, 16)
    assert 0.01 <= missed(rows, "lr", 10 ** (strays[rows["task_states"], 4] - 3)) <= 0.1


def test_a_measured_miss_closes_the_basin_whatever_the_fit(tmp_path):
    plant(tmp_path, closing, memory=[1, 2, 4], lr=LRS)
    plant(tmp_path, lambda trial: 1.99, memory=8, lr=LRS)
    row = advice(tmp_path, 16)
    assert row["basin_closed"] and "nothing was learned at memory 8" in row["note"]
    assert row["lr"] is None and not advice(tmp_path, 3)["basin_closed"]


def test_a_miss_below_or_between_the_learned_memories_closes_the_basin_there(tmp_path):
    plant(tmp_path, closing, memory=[4, 8, 64], lr=LRS)
    plant(tmp_path, lambda trial: 1.99, memory=[2, 16, 32], lr=LRS)
    memories = [1, 2, 3, 8, 16, 20, 50, 100]
    assert [it for it in memories if advice(tmp_path, it)["lr"] is None] == [1, 2, 16, 20]


def test_a_miss_on_one_side_leaves_it_unknown_whether_the_basin_has_closed(tmp_path):
    plant(tmp_path, closing, memory=[4, 8, 16], lr=LRS, seeds=3)
    plant(tmp_path, lambda trial: 1.99, memory=[2, 64], lr=LRS, seeds=3)
    for memory, miss in ((3, 2), (17, 64), (60, 64)):
        row = advice(tmp_path, memory)
        assert row["basin_closed"] is None
        assert f"nothing was learned at memory {miss}." in row["note"]
    for memory in (4, 10, 16):
        row = advice(tmp_path, memory)
        assert (row["basin_closed"], row["note"]) == (False, None)


def test_along_another_axis_the_table_shows_the_value_asked_for(tmp_path):
    architecture = {"name": "lru", "hidden": [4, 8, 16]}
    plant(tmp_path / "store", closing, memory=[3, 70], architecture=architecture, lr=LRS)
    flags = "--against=architecture_hidden", "--memory=48", "--format=table"
    header, *rows = run(tmp_path, "predict", "store", *flags).stdout.splitlines()
    assert header.split()[2:5] == ["memory", "architecture_hidden", "lr"]
    assert [row.split()[4:6] for row in rows[-2:]] == [["3", "48"], ["70", "48"]]


def test_the_left_out_memory_shows_a_bend(tmp_path):
    plant(tmp_path, closing, memory=[1, 10], lr=LRS)
    plant(tmp_path, lambda t: min(0.1 + (math.log10(t.lr) + 6) ** 2, 1.99), memory=100, lr=LRS)
    row = advice(tmp_path, 200)
    assert row["holdout_error"] == approx(3, abs=0.3) and row["holdout_in_basin"] is False


@pytest.mark.slow
def test_with_fewer_than_three_memories_it_declines(tmp_path):
    plant(tmp_path / "store", closing, memory=[1, 10], lr=LRS)
    result = run(tmp_path, "predict", "store", "--memory", 100)
    assert result.returncode == 2 and "three values of memory" in result.stderr
    plant(tmp_path / "store", closing, memory=[1, 10, 100], lr=LRS, optimizer="adam")
    adam, sgd = json.loads(
        run(tmp_path, "predict", "store", "--memory=200", "--format=json").stdout
    )
    assert adam["lr"] > 0 and sgd["lr"] is None and sgd["note"].startswith("Declined")
    assert "lru · sgd" in run(tmp_path, "predict", "store", "--memory=200").stdout
    with pytest.raises(explorer.InputError, match="above 0"):
        explorer.predict(tmp_path / "store", 0)


def test_the_advice_moves_from_near_the_best_lr_to_the_middle_as_it_leaves_the_data(tmp_path):
    def best_at_the_top(trial):
        return 0.1 - 0.05 * math.log10(trial.lr) if 9e-5 < trial.lr < 0.9 else 1.9

    plant(tmp_path, best_at_the_top, memory=[1, 2, 4], lr=LRS)
    lrs = [math.log10(advice(tmp_path, memory)["lr"]) for memory in (3, 8, 16, 64)]
    assert lrs == approx([-1.05, -1.55, -2.05, -2.05])
