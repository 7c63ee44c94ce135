"""Refinement: on planted curves through the real planner, and on a quadratic in a real sweep."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx

import explorer
from tests.support.building import SPACE, space_of
from tests.support.planted import tables
from tests.support.sweeps import sweep_locally, sweep_planted

COARSE = SPACE | {"lr": [1e-3, 1e-2], "seeds": 3, "refine": True, "training": {"steps": 1}}


def bowl(low, high, edge):
    def loss_of(trial):
        x = math.log10(trial.lr) + math.log10(trial.curve.memory / 8) / 3
        inside = 0.1 + 0.4 * ((2 * x - low - high) / (high - low)) ** 2
        return math.nan if x > edge else min(inside, 2.0)

    return loss_of


def curves(store):
    return explorer.query(store, "SELECT * FROM sensitivity").rows(named=True)


def trial_ids(store):
    return sorted(explorer.query(store, "SELECT trial_id FROM trials")["trial_id"])


@pytest.mark.parametrize("seed", range(12))
def test_ends_are_found_to_the_resolution_wherever_they_lie(tmp_path, seed):
    rng = np.random.default_rng(seed)
    low, resolution = rng.uniform(-7, -1), [0.1, 0.05, 0.03][seed % 3]
    high = low + rng.uniform(1.2, 2.5)
    edge = high + rng.uniform(0.1, 1)
    space = COARSE | {"lr": [2e-3, 3e-2], "refine": {"resolution": resolution}}
    ran = sweep_planted(space, tmp_path, bowl(low, high, edge))
    (curve,) = curves(tmp_path)
    truth = {"basin_low": low, "basin_high": high, "edge_lr": edge, "best_lr": (low + high) / 2}
    for name, place in truth.items():
        assert math.log10(curve[name]) == approx(place, abs=resolution / 2), name
    steps = np.log10([trial.lr for trial in ran if trial.round]) * [10, 20, 40][seed % 3]
    assert steps == approx(steps.round())
    assert len(ran) == len({trial.id for trial in ran})


def test_a_window_that_the_grid_steps_over_is_found(tmp_path):
    def narrow(trial):
        x = math.log10(trial.lr)
        return math.nan if x > -0.5 else 0.1 if -2.75 < x < -2.35 else 1 + abs(x + 2.9) / 100

    sweep_planted(COARSE, tmp_path, narrow)
    assert curves(tmp_path)[0]["basin_width"] == approx(0.4)


def test_a_curve_that_never_learns_still_gets_its_edge(tmp_path):
    sweep_planted(COARSE, tmp_path, lambda trial: 2.0 if trial.lr < 70 else math.nan)
    (curve,) = curves(tmp_path)
    assert not curve["learned"] and curve["edge_lr"] == approx(70, rel=0.13)


def test_bounds_and_max_trials_hold_and_are_reported(tmp_path):
    space = COARSE | {"refine": {"min_lr": 2e-6}}
    ran = sweep_planted(space, tmp_path / "bounded", lambda trial: math.nan)
    assert 2e-6 <= min(trial.lr for trial in ran) < 3e-6
    result = explorer.sweep(space, store=tmp_path / "bounded", report=False)
    assert result.ran == 0 and "refine.min_lr" in result.warnings[0]
    capped = COARSE | {"refine": {"max_trials": 20}}
    assert len(sweep_planted(capped, tmp_path / "capped", bowl(-6, -1, 0))) == 18


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_interruptions_and_failures_lead_to_the_same_end(tmp_path, seed):
    rng, loss_of = np.random.default_rng(seed), bowl(-4.3, -1.2, -0.4)
    space = COARSE | {"memory": [2, 8, 32], "optimizer": {"name": "sgd", "momentum": [0, 0.5]}}
    sweep_planted(space, tmp_path / "calm", loss_of)

    def unlucky(trial):
        return None if rng.random() < 0.03 else loss_of(trial)

    for _ in range(4):
        sweep_planted(space, tmp_path / "rough", unlucky, packs=int(rng.integers(1, 6)), workers=3)
    assert explorer.dry_run(space, store=tmp_path / "calm").refining == 0
    sweep_planted(space, tmp_path / "rough", loss_of)
    assert trial_ids(tmp_path / "rough") == trial_ids(tmp_path / "calm")
    assert sweep_planted(space, tmp_path / "rough", loss_of) == []
    assert explorer.status(tmp_path / "rough")["missing"].item() == 0


def test_other_sweeps_trials_are_reused_but_do_not_steer(tmp_path):
    loss_of = bowl(-4.3, -1.2, -0.4)
    sweep_planted(COARSE, tmp_path / "alone", loss_of)
    dense = COARSE | {"refine": False, "lr": {"min": 1e-9, "max": 1e3, "per_decade": 10}}
    sweep_planted(dense, tmp_path / "shared", loss_of)
    results = [
        explorer.sweep(COARSE, store=tmp_path / name, report=False) for name in ("alone", "shared")
    ]
    assert results[0].sensitivity.equals(results[1].sensitivity)
    assert results[0].planned == results[1].planned == len(trial_ids(tmp_path / "alone"))


def test_sensitivity_covers_the_declared_lrs_alone(tmp_path):
    loss_of = bowl(-4, -2, 0)
    sweep_planted(COARSE, tmp_path, loss_of)
    assert [curves(tmp_path)[0][name] for name in ("lr_min", "lr_max")] == [1e-3, 1e-2]
    assert curves(tmp_path)[0]["sensitivity"] == approx(0.2)
    # Refinement had tried this lr already.
    assert sweep_planted(COARSE | {"lr": [1e-1], "refine": False}, tmp_path, loss_of) == []
    assert curves(tmp_path)[0]["lr_max"] == 0.1


@pytest.mark.slow
@pytest.mark.parametrize("lrs", [[2e-3, 2e-2], [200, 2000]], ids=["below", "above"])
def test_the_edge_of_a_quadratic_is_two_over_its_curvature(tmp_path, lrs):
    """From zero, only the direct weight D moves: ½E(Dx − y)² has curvature E[x²] = 1."""
    space = SPACE | {
        "lr": lrs,
        "architecture": {"name": "linear_rnn", "hidden": 1, "init_scale": 0},
        "training": {"steps": 200, "batch_size": 64, "schedule": "constant"},
        "refine": {"resolution": 0.05},
    }
    sweep_locally(space, tmp_path)
    assert math.log10(curves(tmp_path)[0]["edge_lr"] / 2) == approx(0, abs=0.05)


def test_probes_reach_refined_trials_too(tmp_path):
    space = COARSE | {"seeds": 1, "refine": {"max_trials": 4}}
    sweep_locally(space, tmp_path)
    sweep_locally(space | {"probes": {"name": "updates", "stage": "start"}}, tmp_path)
    probed = explorer.query(tmp_path, "SELECT DISTINCT trial_id FROM probes")
    assert probed.height == pl.read_parquet(tmp_path / "trials").height == 4


@pytest.mark.parametrize(
    ("refine", "message"),
    [
        ("sometimes", "Write `refine: true`"),
        ({"resolutoin": 0.1}, "Did you mean 'resolution'"),
        ({"resolution": 0}, "refine.resolution: 0 is not allowed"),
        ({"min_lr": 10, "max_lr": 1}, "must be below max_lr"),
        ({"max_trials": 1}, "Give 2 or more"),
    ],
)
def test_refusals(refine, message):
    with pytest.raises(explorer.InputError, match=message):
        space_of(refine=refine)


def test_adding_seeds_gives_what_a_fresh_store_would(tmp_path):
    def noisy(trial):
        shift = np.random.default_rng(trial.seed).normal(0, 0.4, 2)
        return bowl(-4 + shift[0], -1.5 + shift[1], 0)(trial)

    sweep_planted(COARSE, tmp_path / "grown", noisy)
    for name in ("grown", "fresh"):
        sweep_planted(COARSE | {"seeds": 9}, tmp_path / name, noisy)
    assert len(trial_ids(tmp_path / "grown")) > len(trial_ids(tmp_path / "fresh"))
    assert curves(tmp_path / "grown") == curves(tmp_path / "fresh")


def test_a_plateau_at_high_lrs_does_not_hide_the_basin_below(tmp_path):
    sweep_planted(COARSE | {"lr": [1, 10]}, tmp_path, bowl(-3.5, -2.5, 9))
    assert curves(tmp_path)[0]["basin_width"] == approx(1, abs=0.1)


def test_an_unfinished_refinement_is_said_to_be(tmp_path):
    for packs, is_said in (3, True), (None, False):
        sweep_planted(COARSE, tmp_path, bowl(-4.3, -1.2, -0.4), packs=packs)
        assert ("not reached its resolution" in str(tables(tmp_path).cautions)) == is_said
