"""Intervals, comparisons and warnings, on planted landscapes."""

import math

import numpy as np
import pytest
from pytest import approx

from explorer.analysis.resampling import medians
from explorer.reports import render_page
from tests.noisy import TRUE_SLOPES, calibration, noisy_tables, true_width
from tests.planted import plant, tables

LRS = [1e-4, 1e-3, 1e-2, 1e-1, 1.0]


def by_lr(*losses):
    return lambda trial: losses[LRS.index(trial.lr)]


@pytest.fixture(scope="module")
def five_seeds(tmp_path_factory):
    return noisy_tables(tmp_path_factory.mktemp("noisy"), 100, 5, optimizer=["sgd", "adam"])


def test_resampled_medians_are_those_of_the_repeated_seeds():
    rng = np.random.default_rng(0)
    values = rng.choice([0.1, 0.2, 0.7, 3.0, math.inf, math.nan], (300, 6))
    values[:, 0] = rng.random(300)
    draws = np.vstack([np.ones(6, int), rng.multinomial(6, np.ones(6) / 6, 20)])
    for found, counts in zip(medians(values, draws), draws, strict=True):
        for value, row in zip(found, values, strict=True):
            drawn = np.repeat(row, counts)
            assert value == approx(np.nanmedian(row if np.isnan(drawn).all() else drawn))


def test_width_intervals_cover_the_truth_and_are_not_too_long(five_seeds):
    curves = five_seeds.sensitivity
    covered, length = calibration(curves, "basin_width", true_width(curves["memory"].to_numpy()))
    assert covered >= 0.9 and length < 1.5


@pytest.mark.parametrize("name", TRUE_SLOPES)
def test_slope_intervals_cover_the_truth_and_are_not_too_long(five_seeds, name):
    covered, length = calibration(five_seeds.scaling, name, TRUE_SLOPES[name])
    assert covered >= 0.9 and length < 1.5


def test_intervals_narrow_as_seeds_are_added(tmp_path):
    lengths = []
    for seeds in (5, 15, 45):
        found = noisy_tables(tmp_path / str(seeds), 10, seeds, noise=0.3)
        curves, landscapes = found.sensitivity, found.scaling
        lengths.append(
            [
                (curves["basin_width_upper"] - curves["basin_width_lower"]).mean(),
                (landscapes["edge_exponent_upper"] - landscapes["edge_exponent_lower"]).mean(),
            ]
        )
    assert all(
        most < more < few and most < 0.8 * few for few, more, most in zip(*lengths, strict=True)
    )


@pytest.mark.parametrize("name", ["basin_width", "best_loss"])
def test_equal_methods_are_seldom_called_different(five_seeds, name):
    verdicts = five_seeds.comparison[f"{name}_verdict"]
    assert len(verdicts) == 400
    assert (verdicts != "no clear difference").mean() < 0.1


def test_a_real_difference_is_found_with_its_sign(tmp_path):
    found = noisy_tables(tmp_path, 20, 5, widening=1, memories=[2], optimizer=["sgd", "adam"])
    pairs = found.comparison
    assert set(pairs["method_label_a"]) == {"lru · adam"}
    assert (pairs["basin_width_verdict"] == "a is wider").mean() >= 0.9
    assert pairs["basin_width_difference"].mean() == approx(1, abs=0.15)


def test_an_open_basin_is_never_called_the_narrower(tmp_path):
    plant(tmp_path, by_lr(1, 1, 1, 1, 0.1), lr=LRS, seeds=3, optimizer="adam")
    plant(tmp_path, by_lr(1, 0.2, 0.1, 0.2, 1), lr=LRS, seeds=3, optimizer="sgd")
    (pair,) = tables(tmp_path).comparison.rows(named=True)
    assert pair["basin_width_difference"] == approx(-2.5)
    assert pair["basin_width_verdict"] == "no clear difference"


def test_seeds_that_agree_leave_the_grids_own_interval(tmp_path):
    found = tables(plant(tmp_path, by_lr(1, 0.2, 0.1, 1, math.nan), lr=LRS, seeds=3))
    row, half = found.sensitivity.row(0, named=True), 1.96 / math.sqrt(12)
    assert row["basin_width_upper"] == approx(2 + math.sqrt(2) * half)
    assert row["edge_lr_lower"] == approx(10 ** (-0.5 - half))
    assert row["best_lr_upper"] == approx(10 ** (-2 + half))
    assert (row["best_loss_lower"], row["best_loss_upper"]) == approx((0.1, 0.1))
    assert found.cautions == []


def test_with_two_seeds_intervals_are_null_with_a_note(tmp_path):
    found = noisy_tables(tmp_path, 1, 2, optimizer=["sgd", "adam"])
    for table in (found.sensitivity, found.scaling):
        bounds = table.select("^.*_(lower|upper)$")
        assert bounds.width >= 12 and not any(column.count() for column in bounds)
        assert set(table["interval_note"]) == {"Intervals need 3 seeds."}
    assert set(found.comparison["best_loss_verdict"]) == {"too few seeds"}


def test_the_horizon_is_uncertain_where_a_seed_decides_it(tmp_path):
    def loss_of(trial):
        return 0.1 if trial.curve.memory * (1 + (trial.seed == 0)) <= 8 else 1.0

    row = tables(plant(tmp_path, loss_of, memory=[2, 4, 8, 16], seeds=3)).scaling.row(0, named=True)
    assert [row[f"horizon{end}"] for end in ("_lower", "", "_upper")] == [4, 8, 8]


def test_the_regret_has_an_interval_around_it(five_seeds):
    rows = five_seeds.scaling
    assert (rows["transfer_regret_lower"] <= rows["transfer_regret"]).all()
    assert (rows["transfer_regret"] < rows["transfer_regret_upper"]).all()


def test_shares_of_seeds_and_warnings_name_the_change(tmp_path):
    def loss_of(trial):
        return [math.nan, 0.2, 0.3][trial.seed] if trial.lr == 1e-4 else 1.0

    found = tables(plant(tmp_path, loss_of, lr=LRS, seeds=3))
    assert found.points["share_learned"].to_list() == approx([2 / 3, 0, 0, 0, 0])
    assert found.sensitivity["basin_width_upper"].item() is None
    at_end, is_open, disagree = found.cautions
    assert "lru · sgd at memory 8" in at_end and "Try lower lrs" in at_end
    assert "open below" in is_open and disagree.endswith("Add seeds.")
    assert disagree in render_page(found, "warned")
