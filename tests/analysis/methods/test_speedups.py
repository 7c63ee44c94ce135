"""Planted speed-ups: each method's tuned loss is 1 + 20/√(its speed × its steps)."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx

import explorer
from tests.support.planted import plant

SPEEDS = {"adamw": 1, "muon": 1.5, "lion": 0.01}
SPACE = {"lr": {"min": 1e-3, "max": 0.1, "per_decade": 4}, "memory": 8}


def law(budget, speed, lr):
    return (1 + 20 / math.sqrt(speed * budget)) * (1 + 0.02 * (math.log10(lr) + 2) ** 2)


def planted(folder, noise=0.0, seed=0, optimizer=("adamw", "muon"), **space):
    rng = np.random.default_rng(seed)

    def loss_of(trial):
        loss = law(trial.curve.training.steps, SPEEDS[trial.curve.optimizer.name], trial.lr)
        return loss * (1 + noise * rng.normal())

    space = SPACE | {"seeds": 5, "training": {"steps": [100, 200, 400, 800]}} | space
    plant(folder, loss_of, initial=50, optimizer=list(optimizer), **space)
    return speedups(folder)


def speedups(folder):
    found = explorer.query(folder, "SELECT * FROM speedups")
    return found.with_columns(pl.col("method_label_a").str.split(" · ").list.last())


def test_a_power_law_gives_the_planted_ratio_either_way_round(tmp_path):
    found = planted(tmp_path, memory=[8, 32])
    assert found.height == 16 and set(found["task_memory"]) == {8, 32}
    faster, slower = (
        found.filter(method_label_a=name, task_memory=8) for name in ("muon", "adamw")
    )
    assert faster["memory"].to_list() == [100, 200, 400, 800]
    assert faster["speedup"].to_list() == approx([1.5] * 4, rel=1e-4)
    assert slower["speedup"].to_list() == approx([1 / 1.5] * 4, rel=1e-4)
    assert faster["is_extrapolated"].to_list() == [False, False, False, True]
    assert slower["is_extrapolated"].to_list() == [True, False, False, False]


def test_a_warm_up_that_follows_the_steps_splits_no_method(tmp_path):
    training = [{"steps": steps, "warmup": steps // 10} for steps in (100, 300, 900)]
    found = planted(tmp_path, training=training).filter(method_label_a="muon")
    assert found["speedup"].to_list() == approx([1.5] * 3, rel=1e-4)


def test_one_budget_gives_no_rows_and_one_seed_no_interval(tmp_path):
    assert planted(tmp_path / "one", training={"steps": 100}, memory=[8, 32]).is_empty()
    found = planted(tmp_path / "seed", seeds=1)
    assert found["speedup"].count() == 8 and not found["speedup_lower"].count()


def test_a_loss_below_the_rivals_floor_is_never_reached(tmp_path):
    def loss_of(trial):
        return law(trial.curve.training.steps, 1, trial.lr) * (
            trial.curve.optimizer.name == "sgd" or 0.3
        )

    space = SPACE | {"seeds": 3, "training": {"steps": [100, 200, 400]}}
    plant(tmp_path, loss_of, initial=50, optimizer=["sgd", "adam"], **space)
    found = speedups(tmp_path).filter(method_label_a="adam")
    assert found["speedup"].to_list() == [math.inf] * 3 and found["is_extrapolated"].all()


@pytest.mark.parametrize("last", [1.3, 2.3])
def test_a_rival_that_starts_level_gives_no_speed_up_of_zero(tmp_path, last):
    losses = {"adamw": {100: 2.0, 200: 2.1, 400: last}, "muon": {100: 2.2, 200: 2.2, 400: 2.2}}

    def loss_of(trial):
        return losses[trial.curve.optimizer.name][trial.curve.training.steps]

    space = SPACE | {"seeds": 3, "training": {"steps": [100, 200, 400]}}
    plant(tmp_path, loss_of, initial=50, optimizer=list(losses), **space)
    row = speedups(tmp_path).filter(method_label_a="muon", memory=100).row(0, named=True)
    expected = approx(4 ** (-0.2 / 0.7), rel=0.01) if last < 2 else None
    assert row["speedup"] == expected and row["speedup_upper"] == expected
    assert row["is_extrapolated"]


@pytest.mark.parametrize("metric", ["loss", "score"])
def test_an_imports_axis_is_a_budget(tmp_path, metric):
    sign = 1 if metric == "loss" else -1
    rows = [
        {"method": name, "tokens": budget, "lr": lr, metric: sign * law(budget, SPEEDS[name], lr)}
        for name in ("adamw", "muon")
        for budget in (100, 400, 1600)
        for lr in (1e-3, 1e-2, 1e-1)
    ]
    pl.DataFrame(rows).write_csv(file := tmp_path / "runs.csv")
    columns = {"lr": "lr", "loss": metric, "by": ["method"], "memory": "tokens"}
    explorer.import_results(file, store=tmp_path / "store", maximize=sign < 0, **columns)
    found = explorer.query(
        tmp_path / "store", "SELECT * FROM speedups WHERE method_label_a = 'muon'"
    )
    assert found["memory"].to_list() == [100, 400, 1600]
    swept = planted(tmp_path / "store")
    assert swept.filter(pl.col("task_memory").is_null()).height == 6 == swept.height - 8
    assert found["speedup"].to_list() == approx([1.5] * 3, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.005, 0.02])
def test_the_interval_covers_a_planted_speed_up(tmp_path, noise):
    found = pl.concat(planted(tmp_path / str(seed), noise, seed) for seed in range(40))
    found = found.filter(method_label_a="muon")
    covers = (found["speedup_lower"] < 1.5) & (found["speedup_upper"] > 1.5)
    assert covers.fill_null(False).mean() >= 0.93
    assert found["speedup"].median() == approx(1.5, rel=0.03)
    assert (found.filter(~pl.col("is_extrapolated"))["speedup_lower"] > 1).mean() > 0.5
