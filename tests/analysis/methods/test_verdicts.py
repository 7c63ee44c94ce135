"""Verdicts and advice where a naive reading of the trials would be false."""

import itertools
import math
import warnings

import numpy as np
import polars as pl
import pytest
from pytest import approx

import explorer
from explorer.reports.answer import answer
from explorer.reports.regrouping import sections
from tests.support.building import SPACE
from tests.support.planted import plant, tables
from tests.support.sweeps import sweep_planted

GRID = {"min": 1e-5, "max": 1, "per_decade": 2}


def noise(trial):
    return np.random.default_rng(int(trial.id, 16)).normal()


def imported(folder, rows, columns=("method", "lr", "seed", "loss"), **options):
    pl.DataFrame(rows, list(columns), orient="row").write_csv(folder / "runs.csv")
    flags = {"lr": "lr", "loss": "loss", "seed": "seed", "by": "method"} | options
    return explorer.import_results(folder / "runs.csv", store=folder / "store", **flags)


def by_method(folder, **options):
    curves = explorer.query(folder / "store", "SELECT * FROM sensitivity", **options)
    return {curve["method"]: curve for curve in curves.rows(named=True)}


@pytest.mark.parametrize("folded", ["lr", "decay"])
def test_trying_more_lrs_or_settings_gains_nothing(tmp_path, folded):
    """Every run's loss is 1 plus noise. The lowest of 40 medians would be about 0.88."""
    rng = np.random.default_rng(0)
    rows = [
        (f"m{method}", 2.0 ** -(index * (folded == "lr")), index * (folded == "decay"), seed)
        for method in range(60)
        for index in range(40)
        for seed in range(5)
    ]
    rows = [(*row, rng.normal(1, 0.1)) for row in rows]
    imported(tmp_path, rows, ("method", "lr", "decay", "seed", "loss"), best_over="decay")
    losses = [curve["best_loss"] for curve in by_method(tmp_path).values()]
    assert np.mean(losses) == approx(1, abs=0.03)


@pytest.mark.parametrize("target", [None, 0.11, 0.5])
def test_a_finer_grid_alone_wins_no_verdict(tmp_path, target):
    """The best lr lies midway between two of the coarse grid's."""
    rng = np.random.default_rng(0)
    rows = [
        (method, 10**x, seed, 0.1 + 0.1 * (x + 2.5) ** 2 + rng.normal(0, 0.003))
        for method, gap in (("fine", 0.125), ("coarse", 1))
        for x in np.arange(-6, 1.01, gap)
        for seed in range(5)
    ]
    imported(tmp_path, rows)
    verdicts = tables(tmp_path / "store", target=target).comparison.select("^.*_verdict$")
    assert verdicts.row(0) == ("no clear difference", "no clear difference")


def test_trying_more_settings_widens_no_basin(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        (f"{settings} {copy}", 10**x, decay, seed, 1 + 0.04 * x**2 + rng.normal(0, 0.05))
        for settings, copy in itertools.product((1, 20), range(10))
        for x, decay, seed in itertools.product(np.arange(-3, 3.1, 0.5), range(settings), range(7))
    ]
    imported(tmp_path, rows, ("method", "lr", "decay", "seed", "loss"), best_over="decay")
    widths = {name: own["basin_width"] for name, own in by_method(tmp_path, target=1.09).items()}
    for settings in 1, 20:
        assert np.mean([widths[f"{settings} {copy}"] for copy in range(10)]) == approx(3, abs=0.15)


def test_refinement_narrows_in_on_the_best_lr(tmp_path):
    space = SPACE | {"lr": GRID | {"per_decade": 1}, "refine": True, "training": {"steps": 1}}
    sweep_planted(space, tmp_path, lambda trial: 0.1 + 0.05 * (math.log10(trial.lr) + 2.4) ** 2)
    curve = tables(tmp_path).sensitivity.row(0, named=True)
    assert (curve["best_lr"], curve["best_loss"]) == approx((10**-2.4, 0.1))


@pytest.mark.parametrize("seeds", [3, 4, 5, 6])
def test_the_edge_is_the_middle_seeds_whether_they_are_odd_or_even(tmp_path, seeds):
    def loss_of(trial):
        edge = -2.25 + (trial.seed - (seeds - 1) / 2) * 1.0
        return math.nan if math.log10(trial.lr) > edge else 0.1 - trial.lr / 1e3

    lr = {"min": 1e-7, "max": 100, "per_decade": 2}
    curve = tables(plant(tmp_path, loss_of, lr=lr, seeds=seeds)).sensitivity.row(0, named=True)
    assert math.log10(curve["edge_lr"]) == approx(-2.25)


def test_with_no_target_a_method_that_never_learns_has_no_basin_and_no_lr(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for x in np.arange(-5, 0.1, 0.5):
        good = min(2.3, 0.1 + 0.3 * (x + 2.5) ** 2)
        for method, loss in ("good", good), ("broken", 2.3):
            rows += [(method, 10**x, seed, loss + rng.normal(0, 0.003)) for seed in range(5)]
    imported(tmp_path, rows)
    curves = by_method(tmp_path)
    assert (curves["broken"]["basin_width"], curves["broken"]["best_lr"]) == (0, None)
    assert curves["good"]["advised_lr"] == approx(10**-2.5)
    assert "In tuned loss, good is better than broken." in tables(tmp_path / "store").summary()[0]


@pytest.mark.parametrize("state", ["finished", "crashed"])
def test_an_lr_at_which_most_runs_have_no_result_is_in_no_basin(tmp_path, state):
    def rows(is_repaired):
        for x in np.arange(-5, 0.1, 0.5):
            for seed in range(5):
                loss = 0.2 - 0.01 * (x + 4) if -3.7 < x < -0.7 else 1.0
                is_lost = x > -2.7 and seed > 0 and not is_repaired
                yield "stable", 10**x, seed, loss, "finished"
                yield "fragile", 10**x, seed, *((None, state) if is_lost else (loss, "finished"))

    columns = "method", "lr", "seed", "loss", "state"
    result = imported(tmp_path, list(rows(False)), columns)
    assert (result.trials, result.added, sum(result.skipped.values())) == (86, 86, 24)
    with warnings.catch_warnings(action="error"):
        curves = by_method(tmp_path, target=0.5)
    assert curves["stable"]["basin_width"] == approx(3)
    assert (curves["fragile"]["basin_width"], curves["fragile"]["advised_lr"]) == approx((1, 1e-3))

    assert imported(tmp_path, list(rows(False)), columns).added == 0
    assert imported(tmp_path, list(rows(True)), columns).added == 24
    repaired = by_method(tmp_path, target=0.5)["fragile"]
    assert (repaired["basin_width"], repaired["failed"]) == approx((3, 0))


def test_a_preempted_run_and_a_log_without_a_loss_at_some_steps_are_no_failures(tmp_path):
    rows = [
        ("a", lr, 0, step, loss, "preempted" if lr == 0.01 else "finished")
        for lr in (1e-3, 1e-2, 1e-1)
        for step, loss in ((1, None), (2, 0.1), (3, None))
    ]
    imported(tmp_path, rows, ("method", "lr", "seed", "step", "loss", "state"), step="step")
    curve = by_method(tmp_path, target=0.5)["a"]
    assert (curve["failed"], curve["basin_width"]) == approx((0, 2))


def test_a_method_whose_every_trial_diverged_gets_no_verdict(tmp_path):
    def loss_of(trial):
        return math.nan if trial.curve.architecture.name == "rnn" else 1.0

    found = tables(plant(tmp_path, loss_of, architecture=["rnn", "gru"], lr=GRID, seeds=5))
    assert found.comparison.select("^.*_verdict$").rows() == [("no result", "no result")]
    assert not found.summary()
    assert "diverged or failed" in answer(sections(found)[0], found)[0]


@pytest.mark.parametrize(
    ("ratio", "verdict"), [(0.9, "a is better"), (1.1, "b is better"), (1.002, "equal within 1%")]
)
def test_tuned_losses_get_a_verdict_and_a_rank_where_no_method_has_a_basin(
    tmp_path, ratio, verdict
):
    def loss_of(trial):
        factor = ratio if trial.curve.architecture.name == "gru" else 1
        return factor * (1.5 + 0.02 * (math.log10(trial.lr) + 3) ** 2) + 0.002 * noise(trial)

    found = tables(plant(tmp_path, loss_of, architecture=["gru", "lstm"], lr=GRID, seeds=5))
    assert found.comparison["best_loss_verdict"].item() == verdict
    ranks = dict(found.ranking.select("architecture", "loss_rank").rows())
    assert found.summary()[0].startswith("teacher_student at memory 8: In tuned loss, ")
    assert "in tuned loss" in answer(sections(found)[0], found)[0]
    assert ranks["gru"] == 1 + (ratio > 1) or verdict.startswith("equal")


def test_an_advised_lr_lies_inside_the_one_end_that_can_be_predicted(tmp_path):
    """The basin is open below, and its high end falls faster than the best lr."""

    def loss_of(trial):
        x, high = math.log10(trial.lr), -math.log10(trial.curve.memory) + 0.1
        return 1.0 if x > high else 0.1 + 0.01 * abs(x + 3)

    plant(tmp_path, loss_of, memory=[1, 10, 100], lr=GRID | {"max": 10}, seeds=3)
    advice = explorer.predict(tmp_path, 10_000).row(0, named=True)
    assert advice["basin_low"] is None and advice["lr"] < advice["basin_high"] < 1e-3


def test_a_sweep_of_one_lr_is_told_to_try_more(tmp_path):
    found = tables(plant(tmp_path, lambda trial: 1.5, lr=[0.01], seeds=3))
    ((cause, fixes),) = found.advice_on(pl.lit(True)).items()
    assert "only one lr was tried" in cause and fixes == ["lr=[0.0001, 0.001, 0.01, 0.1, 1]"]
    assert not any("highest" in text or "lowest" in text for text in [cause, *found.cautions])


def test_the_headline_names_a_clear_lead_over_a_lucky_estimate(tmp_path):
    losses = {"lucky": [0.1], "steady": [0.2] * 5, "poor": [3] * 5}
    imported(tmp_path, [(name, 0.1, *run) for name in losses for run in enumerate(losses[name])])
    said = "steady is better than poor; untested, for lack of seeds, against lucky."
    assert tables(tmp_path / "store").summary()[0].endswith(said)


def test_a_noisy_loss_is_told_from_one_a_thousand_times_lower(tmp_path):
    noisy = [0.2, 0.4, 0.6, 0.9, 1.5]
    rows = [("a", 0.1, seed, loss) for seed, loss in enumerate(noisy)]
    imported(
        tmp_path, rows + [("b", 0.1, seed, loss / 1e3) for seed, loss in enumerate(noisy[::-1])]
    )
    pair = tables(tmp_path / "store").comparison.row(0, named=True)
    assert pair["best_loss_verdict"] == "b is better"
    assert 0 < pair["best_loss_difference_lower"] < 0.2 and pair["best_loss_difference_upper"] > 1.5


@pytest.mark.parametrize(("axis", "at"), [("init_scale", 8), ("hidden", 16)])
def test_the_verdict_is_at_a_choices_best_value_and_at_the_largest_size(tmp_path, axis, at):
    def loss_of(trial):
        model = trial.curve.architecture
        away = abs(getattr(model, axis) - 8)
        return 0.1 + away / 100 + 0.1 * (model.name == "lru") + noise(trial) / 1e3

    models = [{"name": name, axis: [4, 8, 16]} for name in ("gru", "lru")]
    found = tables(
        plant(tmp_path, loss_of, architecture=models, seeds=5), against=f"architecture_{axis}"
    )
    assert f"{axis} {at} and memory 8: In tuned loss, gru · sgd is better" in found.summary()[0]
    assert f"{axis} {at}, in tuned loss" in answer(sections(found)[0], found)[0]


def test_a_median_that_is_infinite_leaves_no_finite_bound_in_its_place(tmp_path):
    losses = {"a": [0.1, 0.2, *[math.inf] * 3], "b": [0.3] * 5}
    imported(tmp_path, [(name, 0.1, *run) for name in losses for run in enumerate(losses[name])])
    bounds = tables(tmp_path / "store").comparison.select("^best_loss_difference_.*$")
    assert bounds.row(0) == (-math.inf, math.inf)


def test_a_method_with_no_loss_at_all_is_shown_and_its_failures_can_go_stale(tmp_path):
    rows = [("a", 0.1, 0, 0.3), ("b", 0.1, 0, None), (None, 0.1, 0, None)]
    imported(tmp_path, rows)
    assert {name: curve["failed"] for name, curve in by_method(tmp_path).items()} == {
        "a": 0,
        "b": 1,
    }
    assert "keeps 1 trial from an earlier import" in imported(tmp_path, rows[:1]).notes[-1]


def test_the_headline_names_the_best_estimate_though_a_steadier_one_has_more_leads(tmp_path):
    losses = {"noisy": [0.02, 0.1, 0.2, 0.5, 0.9], "steady": [0.4] * 5, "fair": [0.45] * 5}
    losses["poor"] = [30] * 5
    imported(tmp_path, [(name, 0.1, *run) for name in losses for run in enumerate(losses[name])])
    found = tables(tmp_path / "store")
    assert "In tuned loss, noisy is better than poor;" in found.summary()[0]


def test_the_headline_names_a_best_estimate_that_has_no_clear_lead(tmp_path):
    losses = {"noisy": [0.02, 0.1, 0.2, 0.5, 0.9], "steady": [0.4] * 5, "fair": [0.45] * 5}
    imported(tmp_path, [(name, 0.1, *run) for name in losses for run in enumerate(losses[name])])
    said = tables(tmp_path / "store").summary()[0]
    assert "steady is better than fair" in said and said.endswith("estimate is that of noisy.")


@pytest.mark.parametrize(("rival", "verdict"), [(2.0, "a is better"), (0.7, "no clear difference")])
def test_a_loss_that_still_falls_at_the_edge_can_win_but_not_lose_narrowly(
    tmp_path, rival, verdict
):
    """Between its best lr and its edge it may be far lower than 0.9, but not higher."""

    def loss_of(trial):
        cliff = {1e-3: 2.0, 1e-2: 1.8, 0.1: 0.9, 1.0: math.nan}[trial.lr]
        return (cliff if trial.curve.architecture.name == "gru" else rival) + trial.seed / 100

    space = {"architecture": ["gru", "lstm"], "lr": [1e-3, 1e-2, 0.1, 1.0], "seeds": 5}
    found = tables(plant(tmp_path, loss_of, **space))
    assert found.comparison["best_loss_verdict"].item() == verdict
    curve = found.sensitivity.filter(architecture="gru").row(0, named=True)
    assert curve["best_loss_lower"] < 0.5 and 0.92 < curve["best_loss_upper"] < 1
