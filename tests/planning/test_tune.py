"""Tuning with Optuna: on planted losses through the real planner, and on a real model."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import yaml
from pytest import approx

import explorer
from explorer.execution import rows
from explorer.execution.dispatch import Dispatcher
from explorer.execution.progress import SweepProgress
from explorer.planning.adaptive import FAILURES
from explorer.planning.planner import Capacity
from explorer.space import load_space
from explorer.store import Manifest, Store
from explorer.store.writer import Writer
from tests.support.building import SPACE, space_of
from tests.support.planted import tables
from tests.support.sweeps import planner_of, run_locally, sweep_locally, sweep_planted

# With no noise, `noise_decay` has no effect.
RANGES = {"clip": {"min": 0.01, "max": 100}, "noise_decay": {"min": 0, "max": 1}}
TUNED = SPACE | {
    "lr": [1e-3, 1e-2, 1e-1, 1],
    "seeds": 3,
    "training": {"steps": 1},
    "tune": {"rounds": 20, "seeds": 1, "ranges": RANGES},
}


def best_at_clip_one(trial):
    clip = trial.curve.optimizer.clip or 1000
    if trial.lr * clip > 5:
        return math.nan
    return 0.1 + 0.2 * math.log10(clip) ** 2 + 0.05 * (math.log10(trial.lr) + 2) ** 2


def table(store, name):
    return explorer.query(store, f"SELECT * FROM {name}")


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["tpe", "qmc", "random"])
def test_the_winner_is_reported_on_fresh_seeds(tmp_path, sampler):
    space = TUNED | {"tune": TUNED["tune"] | {"sampler": sampler}}
    ran = sweep_planted(space, tmp_path, best_at_clip_one)
    rounds, (curve,) = table(tmp_path, "tuning"), table(tmp_path, "sensitivity").rows(named=True)
    assert rounds["round"].to_list() == list(range(1, 21))
    assert rounds["optimizer_clip"].n_unique() >= 18
    assert curve["optimizer_clip"] == rounds.sort("best_loss")["optimizer_clip"][0]
    assert abs(math.log10(curve["optimizer_clip"])) < 0.4
    assert (curve["seeds"], curve["completed"] + curve["diverged"]) == (3, 12)
    assert curve["tuned"] == "optimizer_clip, optimizer_noise_decay"
    seeds = {role: {t.seed for t in ran if t.role == role} for role in ("tune", "confirm")}
    assert seeds["confirm"] == {0, 1, 2} and not seeds["tune"] & seeds["confirm"]


def test_tuned_curves_form_one_landscape_beside_the_untuned(tmp_path):
    optimizers = ["sgd", {"name": "sgd", "clip": "none", "noise_decay": 0.55}]
    space = TUNED | {"memory": [2, 4], "optimizer": optimizers}
    sweep_planted(space | {"tune": space["tune"] | {"rounds": 2}}, tmp_path, best_at_clip_one)
    landscapes = table(tmp_path, "scaling")
    assert sorted(landscapes["optimizer_label", "curves"].rows()) == [("sgd", 2), ("tuned sgd", 2)]
    tried = table(tmp_path, "tuning").partition_by("memory")
    nearest = [min(own["optimizer_clip"], key=lambda clip: abs(np.log(clip))) for own in tried]
    assert table(tmp_path, "sensitivity")["optimizer_clip"].drop_nulls().to_list() == nearest
    assert explorer.status(tmp_path)["planned", "missing"].row(0) == (4 * 12 + 2 * 8, 0)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["tpe", "qmc"])
def test_a_study_resumes_and_extends_to_the_same_end(tmp_path, sampler):
    rng, tune = np.random.default_rng(0), TUNED["tune"] | {"sampler": sampler, "rounds": 14}
    space = TUNED | {"tune": tune, "refine": {"max_trials": 24}}
    calm = sweep_planted(space, tmp_path / "calm", best_at_clip_one)
    assert {trial.role for trial in calm} == {"tune", "confirm", "refine"}

    def unlucky(trial):
        return None if rng.random() < 0.05 else best_at_clip_one(trial)

    sweep_planted(space | {"tune": tune | {"rounds": 3}}, tmp_path / "rough", best_at_clip_one)
    for _ in range(3):
        sweep_planted(space, tmp_path / "rough", unlucky, packs=4)
    last = sweep_planted(space, tmp_path / "rough", best_at_clip_one)
    assert min(trial.curve.round for trial in last if trial.role == "tune") > 3
    results = [explorer.sweep(space, store=tmp_path / n, report=False) for n in ("calm", "rough")]
    assert results[0].sensitivity.equals(results[1].sensitivity)
    assert table(tmp_path / "calm", "tuning").equals(table(tmp_path / "rough", "tuning"))


def test_importance_finds_a_setting_that_acts_only_through_divergence(tmp_path):
    def diverges(trial):
        return math.nan if trial.curve.optimizer.clip > 1 else 0.1

    sweep_planted(TUNED, tmp_path, diverges)
    rows = {row["setting"]: row for row in table(tmp_path, "importance").rows(named=True)}
    assert rows["clip"]["importance"] > 0.9 and rows["clip"]["objective_importance"] > 0.9
    assert rows["noise_decay"]["importance"] < 0.05 > rows["noise_decay"]["objective_importance"]
    assert rows["lr"]["importance"] < 0.05 and rows["lr"]["evaluator"] == "fanova"


def test_choices_may_be_pairs_flags_or_none(tmp_path):
    ranges = {"betas": [[0.9, 0.99], [0.5, 0.9]], "clip": ["none", 1], "decay_recurrent": [0, 1]}
    space = TUNED | {"optimizer": "adam", "tune": {"rounds": 12, "seeds": 1, "ranges": ranges}}

    def loss_of(trial):
        return trial.curve.optimizer.betas[0] - 0.2 * (trial.curve.optimizer.clip is None)

    sweep_planted(space, tmp_path, loss_of, packs=5)
    sweep_planted(load_space(space).declared, tmp_path, loss_of)
    curve = table(tmp_path, "sensitivity")["optimizer_betas", "optimizer_clip", "best_loss"]
    assert curve.row(0) == ("[0.5, 0.9]", None, approx(0.3))
    assert table(tmp_path, "importance").sort("importance")["setting"][-1] == "betas"


@pytest.mark.slow
def test_tuning_widens_a_real_basin_on_fresh_seeds(tmp_path):
    space = {
        "task": {"name": "teacher_student", "max_angle": 0.3141592654, "eval_size": 32},
        "memory": 16,
        "lr": {"min": 1e-5, "max": 10, "per_decade": 2},
        "architecture": {"name": "complex_diagonal", "hidden": 16},
        "optimizer": ["sgd", {"name": "sgd", "clip": "none"}],
        "training": {"batch_size": 8},
        "tune": {
            "objective": "basin_width",
            "rounds": 5,
            "seeds": 1,
            "ranges": {"clip": {"min": 0.1, "max": 100}},
        },
    }
    sweep_locally(space, tmp_path)
    widths = dict(table(tmp_path, "sensitivity")["optimizer_label", "basin_width"].rows())
    assert widths["tuned sgd"] > widths["sgd"] + 0.4


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({}, "Say what to tune"),
        ({"ranges": {"clipp": [1, 2]}}, "Did you mean 'clip'"),
        ({"ranges": {"lr": [1, 2]}}, "Every round tries each lr"),
        ({"ranges": {"noise": [0, 1]}}, "Every optimizer that has it sets it"),
        ({"ranges": {"decay_recurrent": ["auto", 1]}}, "cannot be tuned"),
        ({"ranges": {"clip": 1}}, "a list of two or more"),
        ({"ranges": {"clip": {"min": 1}}}, "ranges.clip.max: Give a number"),
        ({"ranges": {"momentum": {"min": 0, "max": 1}}}, "1 is not allowed"),
        ({"ranges": {"momentum": {"min": 0, "max": 0.9, "log": True}}}, "start above 0"),
        ({"ranges": {"clip": {"min": 2, "max": 1}}}, "must be below max"),
        ({"ranges": RANGES, "objective": "edge"}, "'best_loss' or 'basin_width'"),
        ({"ranges": RANGES, "rounds": 10_000, "seeds": 10_000}, "over the limit"),
    ],
)
def test_refusals(tune, message):
    with pytest.raises(explorer.InputError, match=message):
        space_of(optimizer={"name": "sgd", "noise": 0}, tune=tune)


def test_no_setting_is_tried_twice_and_a_narrow_range_is_searched(tmp_path):
    listed = {"ranges": {"momentum": [0, 0.5, 0.9]}}
    sweep_planted(TUNED | {"tune": listed}, tmp_path / "listed", best_at_clip_one)
    assert sorted(table(tmp_path / "listed", "tuning")["optimizer_momentum"]) == [0, 0.5, 0.9]
    narrow = {"ranges": {"momentum": {"min": 0.999, "max": 0.9999}}, "rounds": 5}
    sweep_planted(TUNED | {"tune": narrow}, tmp_path / "narrow", best_at_clip_one)
    assert table(tmp_path / "narrow", "tuning")["optimizer_momentum"].n_unique() == 5


def test_a_stalled_study_and_an_open_winner_are_warned_of(tmp_path):
    space = TUNED | {"tune": TUNED["tune"] | {"rounds": 2, "objective": "basin_width"}}
    sweep_planted(space, tmp_path, lambda trial: None)
    assert "tuning has not ended" in str(tables(tmp_path).cautions)
    with pytest.raises(explorer.InputError, match="but tuning rounds"):
        explorer.report(tmp_path, tmp_path / "page.html")
    sweep_planted(space, tmp_path, lambda trial: 0.1)
    said = str(tables(tmp_path).cautions)
    assert "in tuning was open" in said and "not ended" not in said


def fails_above_one(trial):
    return None if trial.curve.optimizer.clip > 1 and trial.lr > 0.05 else best_at_clip_one(trial)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["tpe", "qmc", "random"])
def test_a_setting_that_always_fails_is_a_bad_round_and_the_study_goes_on(tmp_path, sampler):
    space = TUNED | {"tune": TUNED["tune"] | {"sampler": sampler, "rounds": 14}}
    ran = sweep_planted(space, tmp_path / "calm", fails_above_one)
    rounds, curve = (table(tmp_path / "calm", name) for name in ("tuning", "sensitivity"))
    failed = rounds["failed"] > 0
    assert rounds.height == 14 and failed.any() and (failed == (rounds["optimizer_clip"] > 1)).all()
    assert curve["optimizer_clip"].item() == rounds.filter(~failed)["optimizer_clip"].max()
    assert set(Counter(it.id for it in ran if fails_above_one(it) is None).values()) == {FAILURES}
    assert "counted as the worst" in str(tables(tmp_path / "calm").cautions)
    assert not sweep_planted(space, tmp_path / "calm", fails_above_one)
    while sweep_planted(space, tmp_path / "interrupted", fails_above_one, packs=7):
        pass
    assert table(tmp_path / "interrupted", "tuning").equals(rounds)


@pytest.mark.slow
def test_a_study_outlasts_first_rounds_that_all_fail(tmp_path):
    def late(trial):
        return None if (trial.curve.round or math.inf) < 6 else 0.1

    sweep_planted(TUNED | {"tune": TUNED["tune"] | {"rounds": 6}}, tmp_path / "late", late)
    assert table(tmp_path / "late", "sensitivity")["best_loss"].item() == approx(0.1)
    with pytest.raises(explorer.ExplorerError, match="Every trial so far has failed"):
        sweep_planted(TUNED, tmp_path / "mended", lambda trial: None)
    for name in ("mended", "calm"):
        sweep_planted(TUNED, tmp_path / name, best_at_clip_one)
    assert table(tmp_path / "mended", "tuning").equals(table(tmp_path / "calm", "tuning"))


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, FAILURES - 1, FAILURES])
def test_a_lost_worker_counts_against_a_setting_only_if_it_is_lost_run_after_run(tmp_path, runs):
    space = load_space(TUNED | {"tune": TUNED["tune"] | {"rounds": 3}})
    sweep_planted(space.declared, tmp_path / "calm", best_at_clip_one)
    sweep_planted(space.declared, tmp_path / "rough", best_at_clip_one, packs=1)
    for _ in range(runs):
        store = Store(tmp_path / "rough")
        with Writer(store, Manifest.of(space).sweep_id) as writer:
            dispatcher = Dispatcher(
                planner_of(space, store), writer, SweepProgress(0, visible=False)
            )
            while pack := dispatcher.assign("here", Capacity(1, "cpu", 1 << 30)):
                if pack[0].curve.round != 2:
                    break
                dispatcher.lose("here", "The node has gone.")
    sweep_planted(space.declared, tmp_path / "rough", best_at_clip_one)
    calm, rough = (table(tmp_path / name, "tuning") for name in ("calm", "rough"))
    assert rough["failed"].to_list() == [0, 4 * (runs == FAILURES), 0]
    assert rough.equals(calm) == (runs < FAILURES)


@pytest.mark.slow
@pytest.mark.parametrize(("gains", "winners"), [([0, 1], [0]), ([1, 2, 3, 0], [0]), ([1, 2], [])])
def test_a_users_optimizer_that_refuses_a_setting_is_tuned_and_tells_why(tmp_path, gains, winners):
    (tmp_path / "step.py").write_text(
        "import torch\n"
        "def Step(params, lr, gain=0.0):\n"
        "    assert not gain, 'too much gain'\n"
        "    return torch.optim.SGD(params, lr)\n"
    )
    tune = {"ranges": {"gain": gains}, "seeds": 1}
    space = TUNED | {"optimizer": "step.py:Step", "tune": tune, "seeds": 1}
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
    result = run_locally(tmp_path, "sweep", "space.yaml")
    assert result.exit_code == 1 and "too much gain" in result.stderr
    assert "explorer/" not in result.stderr
    assert ("not ended" in result.stderr) == (not winners)
    assert table(tmp_path / "runs/space", "sensitivity")["optimizer_gain"].to_list() == winners
    assert run_locally(tmp_path, "sweep", "space.yaml").exit_code == (0 if winners else 1)


def test_a_failure_that_passes_is_no_error_of_the_sweep(tmp_path, monkeypatch):
    calls, train = itertools.count(), rows.train_with_recovery

    def flaky(pack, *rest):
        return [(pack, "RuntimeError: a fluke")] if next(calls) == 1 else train(pack, *rest)

    monkeypatch.setattr(rows, "train_with_recovery", flaky)
    space = TUNED | {"tune": TUNED["tune"] | {"rounds": 3}}
    result = explorer.sweep(space, executor="local", store=tmp_path, report=False)
    assert result.ran == result.planned + 4 and not result.errors
    assert table(tmp_path, "tuning")["failed"].to_list() == [0, 0, 0]
