"""Intervals, comparisons and warnings, on planted landscapes."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import explorer
from explorer.analysis.stats.resampling import medians
from explorer.reports import Report
from tests.support.noisy import TRUE_SLOPES, calibration, noisy_tables, true_width
from tests.support.planted import plant, tables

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


@pytest.mark.slow
def test_width_intervals_cover_the_truth_and_are_not_too_long(five_seeds):
    curves = five_seeds.sensitivity
    covered, length = calibration(curves, "basin_width", true_width(curves["memory"].to_numpy()))
    assert covered >= 0.9 and length < 1.5


@pytest.mark.parametrize("name", TRUE_SLOPES)
def test_slope_intervals_cover_the_truth_and_are_not_too_long(five_seeds, name):
    covered, length = calibration(five_seeds.scaling, name, TRUE_SLOPES[name])
    assert covered >= 0.9 and length < 1.5


@pytest.mark.slow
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
    row, half = found.sensitivity.row(0, named=True), stats.norm.isf(0.025) / math.sqrt(12)
    assert row["basin_width_upper"] == approx(2 + math.sqrt(2) * half)
    assert row["edge_lr_lower"] == approx(10 ** (-0.5 - half))
    assert row["best_lr_upper"] == approx(10 ** (-2 + half))
    # The parabola through the first three losses dips to 0.1 − 0.25²/(2·0.7) between the lrs.
    assert 0.1 - row["best_loss_lower"] == approx(stats.norm.isf(0.025) * 0.25**2 / 1.4, rel=0.01)
    assert row["best_loss_upper"] == approx(0.1)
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


def test_the_horizon_is_uncertain_where_three_seeds_only_just_agree(tmp_path):
    def loss_of(trial):
        return {2: 0.1, 4: 0.39, 8: 0.51, 16: 1.5}[trial.curve.memory] + 0.05 * trial.seed

    row = tables(plant(tmp_path, loss_of, memory=[2, 4, 8, 16], seeds=3)).scaling.row(0, named=True)
    assert [row[f"horizon{end}"] for end in ("_lower", "", "_upper")] == [2, 4, 8]


def test_zero_is_no_bound_for_a_horizon_along_an_axis_that_has_a_zero(tmp_path):
    optimizer = {"name": "sgd", "momentum": [0, 0.5]}
    plant(tmp_path, lambda trial: 0.3 + 0.15 * trial.seed, optimizer=optimizer, seeds=3)
    scaling = tables(tmp_path, against="optimizer_momentum").scaling
    assert scaling.select("horizon", "horizon_lower").row(0) == (0.5, None)


def test_a_fitted_width_is_never_negative(tmp_path):
    def loss_of(trial):
        half = {1: 2.6, 10: 0.1, 100: 0.1}[trial.curve.memory]
        return 0.1 if abs(math.log10(trial.lr) + 3) < half else 1.0

    lr = {"min": 1e-7, "max": 10, "per_decade": 2}
    fits = tables(plant(tmp_path, loss_of, memory=[1, 10, 100], lr=lr, seeds=3)).fits
    last = fits.filter(measure="basin_width", memory=100)
    assert last.select("fit", "fit_lower").row(0) == (0, 0)


def test_no_interval_passes_what_its_measure_can_be(tmp_path):
    losses = {0.01: [0.01, 0.01, 1.99], 0.1: [1.99, 0.4, 0.4], 1.0: [1.99, 0.3, 0.3]}
    found = tables(plant(tmp_path, lambda it: losses[it.lr][it.seed], lr=list(losses), seeds=3))
    for table, name, most in [
        (found.sensitivity, "basin_width", math.inf),
        (found.sensitivity, "best_loss", math.inf),
        (found.sensitivity, "sensitivity", 2),
        (found.scaling, "transfer_regret", 2),
        (found.ranking, "mean_basin_width", math.inf),
    ]:
        assert table[f"{name}_lower"].min() == 0, name
        assert math.isinf(most) or table[f"{name}_upper"].max() == most, name


def imported(folder, metric, rows, **options):
    runs = pl.DataFrame(rows, ["method", "lr", "seed", metric], orient="row")
    runs.write_csv(folder / "runs.csv")
    explorer.import_results(
        folder / "runs.csv", store=folder / "store", lr="lr", loss=metric, by=["method"], **options
    )
    return tables(folder / "store")


@pytest.mark.parametrize(("metric", "most"), [("f1", 1), ("accuracy", 100)])
def test_an_imported_score_stays_in_its_range(tmp_path, metric, most):
    shares = {"a": [0.02, 0.9, 0.99], "b": [0.98, 0.1, 0.01]}
    rows = [(name, 0.1, i, most * it) for name in shares for i, it in enumerate(shares[name])]
    found = imported(tmp_path, metric, rows, seed="seed", maximize=True)
    assert found.sensitivity.select("best_loss_lower", "best_loss_upper").rows() == [(0, most)] * 2
    assert found.comparison.select("^best_loss_difference_.*$").row(0) == (-most, most)


def test_runs_that_share_no_seeds_are_not_paired_by_their_rank(tmp_path):
    rng, seeds = np.random.default_rng(0), iter(range(2000))
    lrs = {0.1: 5, 1.0: 50}
    rows = [
        (f"m{i}", lr, next(seeds), rng.normal(loss))
        for i in range(60)
        for lr, loss in [*lrs.items()] * 9
    ]
    verdicts = imported(tmp_path, "loss", rows, seed="seed").comparison["best_loss_verdict"]
    assert (verdicts != "no clear difference").mean() < 0.07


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
    assert disagree in Report(found).page("warned")
    rivals = plant(tmp_path / "rivals", loss_of, lr=LRS, seeds=3, architecture=["lru", "gru"])
    assert "Add seeds, or let `seeds: {min" in tables(rivals).cautions[2]


def test_a_curve_that_changes_its_shape_around_a_fixed_optimum_has_no_trend(tmp_path):
    """The seeds agree and the lrs are dense, so the only error is that of the fitted shape."""

    def loss_of(trial):
        away, skew = math.log10(trial.lr / 0.01), {2: 2, 4: 1, 8: -1, 16: -3}[trial.curve.memory]
        return 0.1 + 0.05 * (math.exp(skew * away) - skew * away - 1) / skew**2

    lrs = {"min": 1e-4, "max": 1, "per_decade": 6}
    found = tables(plant(tmp_path, loss_of, lr=lrs, memory=[2, 4, 8, 16], seeds=3))
    row = found.scaling.row(0, named=True)
    assert row["best_lr_exponent_lower"] < 0 < row["best_lr_exponent_upper"], row[
        "best_lr_exponent"
    ]
