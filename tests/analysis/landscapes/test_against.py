"""Other axes in memory's place, on planted landscapes."""

import math

import pytest
from pytest import approx

import explorer
from explorer.reports import Report
from tests.support.planted import plant, tables

LRS = {"min": 1e-5, "max": 1, "per_decade": 2}


@pytest.mark.slow
def test_weight_decay_has_a_best_value_and_zero_is_on_its_axis(tmp_path):
    def loss_of(trial):
        away = {0: 1, 0.01: 0, 0.1: 1, 1: 2}[trial.curve.optimizer.weight_decay]
        return 0.1 + 0.05 * away + 0.1 * (math.log10(trial.lr) + 2) ** 2 + 0.001 * trial.seed

    optimizer = {"name": "adamw", "weight_decay": [0, 0.01, 0.1, 1]}
    plant(tmp_path, loss_of, lr=LRS, seeds=3, memory=8, optimizer=optimizer)
    found = tables(tmp_path, against="optimizer_weight_decay")
    best = found.scaling.select("optimum_at", "optimum_lr", "optimum_loss", "optimum_at_end")
    assert best.row(0) == approx((0.01, 0.01, 0.101, False))
    assert found.sensitivity["optimizer_weight_decay"].to_list() == [0, 0.01, 0.1, 1]
    page = Report(found).page("decay")
    assert "weight_decay 0.01" in page and "horizon" not in page.partition("<h2")[0].lower()


def test_an_lr_is_advised_for_a_wider_model(tmp_path):
    def loss_of(trial):
        best = math.log10(1 / trial.curve.architecture.hidden)
        return 0.1 + 0.2 * (math.log10(trial.lr) - best) ** 2 + 0.001 * trial.seed

    architecture = {"name": "gru", "hidden": [10, 100, 1000]}
    plant(tmp_path, loss_of, lr=LRS, seeds=3, memory=8, architecture=architecture)
    assert tables(tmp_path, against="architecture_hidden").scaling["best_lr_exponent"][0] == approx(
        -1
    )
    [row] = explorer.predict(tmp_path, 4000, against="architecture_hidden").rows(named=True)
    assert (row["architecture_hidden"], row["lr"]) == approx((4000, 1 / 4000))


def test_none_is_a_value_of_the_axis_and_a_best_value_that_is_noise_says_so(tmp_path):
    def loss_of(trial):
        away = 0.001 * (trial.curve.optimizer.clip or 0)
        return 0.1 + away + 0.1 * (math.log10(trial.lr) + 2) ** 2 + 0.02 * trial.seed

    plant(tmp_path, loss_of, lr=LRS, seeds=3, optimizer={"name": "adam", "clip": ["none", 1, 2]})
    page = Report(tables(tmp_path, against="optimizer_clip")).page("clip")
    assert "is best at clip none" in page and "not clearly worse at clip 1 and 2" in page
