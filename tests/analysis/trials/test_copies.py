"""Settings that cannot move a result make no new curve, in new stores and in released ones."""

import math
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

import explorer
from explorer.catalog import LAYER_KINDS, TASKS
from explorer.store import Store
from explorer.tasks import build_task
from tests.support.building import SPACE, curve_of, network_of, space_of, train
from tests.support.planted import tables
from tests.support.sweeps import sweep_locally, sweep_planted

TASK = {"name": "teacher_student", "eval_size": 8}
SHORT = {"steps": 6, "batch_size": 4}
SMALL = SPACE | {"task": TASK, "lr": [1e-3, 1e-1], "seeds": 2, "training": SHORT}
WIDE = SPACE | {"lr": {"min": 1e-5, "max": 1, "per_decade": 1}, "training": {"steps": 1}}
TUNE = {"rounds": 4, "seeds": 1, "ranges": {"clip": {"min": 0.01, "max": 100}}}
CUSTOM = {
    "architecture": "explorer.examples.my_model:GatedCell",
    "optimizer": "torch.optim:SGD",
    "task": {"name": "explorer.examples.my_task:Echo", "eval_size": 8},
}


def changed(space, changes):
    """`changes` maps keys such as `training.steps` to values."""
    space = dict(space)
    for key, value in changes.items():
        kind, _, option = key.partition(".")
        entry = space[kind] if isinstance(space.get(kind), dict) else {"name": space.get(kind)}
        space[kind] = entry | {option: value} if option else value
    return space


def sweep(space, store):
    return explorer.sweep(space, executor="local", store=store, report=False, progress=False)


def table(store, name, **options):
    return explorer.query(store, f"SELECT * FROM {name}", **options)


def with_target(target):
    return "task_target IS NULL" if target is None else f"task_target = {target}"


def bowl(trial):
    """The basin of a target t is 2·√(10·(t − 0.1)) decades wide."""
    clip = trial.curve.optimizer.clip or 1
    return 0.1 + 0.1 * (math.log10(trial.lr) + 2.5) ** 2 + 0.01 * math.log10(clip) ** 2


DECAYING = {"optimizer.weight_decay": 0.5}
INERT = [
    ({}, {"training.log_every": 1}),
    ({}, {"training.eval_every": 1}),
    ({"architecture.block_norm": "batch", "architecture.dropout": 0.3}, {"training.eval_every": 1}),
    ({}, {"task.target": 0.9}),
    ({}, {"optimizer.noise_decay": 0.1}),
    ({}, {"optimizer.decay_recurrent": True}),
    (DECAYING, {"optimizer.decay_recurrent": False}),
    ({"architecture": "rnn"} | DECAYING, {"optimizer.decay_recurrent": True}),
    ({"architecture": "mlp"} | DECAYING, {"optimizer.decay_recurrent": True}),
    ({"architecture": "attention"}, {"optimizer.recurrent_lr_factor": 0.1}),
    ({"architecture": "gru", "architecture.dropout": 0.2}, {"architecture.recurrent_dropout": 0.2}),
    ({"task.max_angle": 0.5}, {"architecture.max_angle": 0.5}),
    ({"task.name": "adding"}, {"architecture.max_angle": math.pi}),
    ({"training.warmup": 6}, {"training.schedule": "linear"}),
    ({"training.warmup": 5}, {"training.schedule": "constant"}),
    ({"training.schedule": "constant"}, {"training.warmup": 1}),
]
EFFECTIVE = [
    ({"optimizer.noise": 0.1}, {"optimizer.noise_decay": 0.1}),
    (DECAYING, {"optimizer.decay_recurrent": True}),
    ({"optimizer": "adamw"}, {"optimizer.decay_recurrent": True}),
    ({}, {"optimizer.recurrent_lr_factor": 0.1}),
    ({"architecture": "gru", "architecture.dropout": 0.2}, {"architecture.recurrent_dropout": 0}),
    ({"task.max_angle": 0.5}, {"architecture.max_angle": math.pi}),
    ({"training.warmup": 4}, {"training.schedule": "constant"}),
    ({}, {"training.warmup": 1}),
    ({}, {"task.eval_size": 9}),
]


@pytest.mark.parametrize(("base", "change"), INERT + EFFECTIVE, ids=str)
def test_two_settings_are_pooled_just_when_training_gives_the_same_losses(base, change):
    one = changed(SMALL, base)
    other = changed(one, change)
    losses = [train(kernels="reference", **space).final_loss for space in (one, other)]
    assert np.isfinite(losses).all()
    is_pooled = curve_of(**one).training_key == curve_of(**other).training_key
    assert is_pooled == np.array_equal(*losses) == ((base, change) in INERT)
    assert curve_of(**one).id != curve_of(**other).id


@pytest.mark.parametrize("name", LAYER_KINDS)
def test_the_catalog_knows_which_architectures_have_recurrent_parameters(name):
    network, _ = network_of(name, 3, 3)
    assert (
        any(it.is_recurrent for it in network.layout.parameters.values())
        == LAYER_KINDS[name].has_recurrence
    )


@pytest.mark.parametrize(
    "task", [*({"name": it.name} for it in TASKS), {"name": "associative_recall", "pairs": 1}]
)
def test_the_catalog_knows_each_tasks_own_target(task, tmp_path):
    (tmp_path / "text").write_text("a few words, over and over " * 20)
    np.savez(tmp_path / "arrays.npz", inputs=np.eye(100), labels=np.arange(100) % 3)
    paths = {"text": {"path": tmp_path / "text"}, "arrays": {"path": tmp_path / "arrays.npz"}}
    np.save(tmp_path / "ids", np.arange(500) % 7)
    paths["tokens"] = {"path": tmp_path / "ids.npy"}
    space = space_of(task=task | paths.get(task["name"], {}), memory=16)
    options = next(space.curves()).resolved().task
    built, (share, constant) = build_task(options, 16, 0, space.files), options.usual_target
    assert share * built.baseline + constant == built.target


@pytest.mark.parametrize("kind", CUSTOM)
def test_evaluating_a_users_code_may_change_it_but_logging_cannot(kind):
    def key(**training):
        return curve_of(**{kind: CUSTOM[kind]}, training=training).training_key

    assert key(log_every=1) == key() != key(eval_every=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_run_of_inert_changes_gives_the_tables_of_one_plain_sweep(tmp_path, seed):
    rng, seen = np.random.default_rng(seed), set()
    values = {
        "training.log_every": [1, 10, 20],
        "training.eval_every": [7, 50],
        "task.target": [0.3, 0.6, None],
        "optimizer.noise_decay": [0, 0.55],
        "optimizer.decay_recurrent": [True, False, "auto"],
    }
    whole = WIDE | {"memory": [2, 4, 8], "seeds": 3, "architecture": ["lru", "rnn"]}
    parts = [{"memory": 2, "seeds": 1}, {"memory": 8, "architecture": "rnn"}, {"lr": 0.01}, {}, {}]
    for part in parts:
        change = {key: options[rng.integers(len(options))] for key, options in values.items()}
        ran = sweep_planted(changed(whole | part, change), tmp_path / "changed", bowl)
        keys = {(it.curve.architecture.name, it.curve.memory, it.lr, it.seed) for it in ran}
        assert not keys & seen and len(keys) == len(ran)
        seen |= keys
    target = change["task.target"]
    sweep_planted(changed(whole, {"task.target": target}), tmp_path / "plain", bowl)
    for name, columns in {
        "sensitivity": ["memory", "basin_width", "best_lr", "target_loss", "completed"],
        "scaling": ["curves", "width_slope", "task_target"],
        "ranking": ["mean_basin_width"],
    }.items():
        found, expected = (
            table(tmp_path / it, name, where=with_target(target))
            .select("method_label", *columns)
            .sort(pl.all())
            for it in ("changed", "plain")
        )
        assert found.equals(expected), name
    assert set(explorer.status(tmp_path / "changed")["missing"]) == {0}


def test_a_changed_target_gives_what_training_with_it_gives(tmp_path):
    space = changed(SMALL, {"optimizer": "adam", "training.eval_every": 1, "task.normalize": False})
    columns = ["lr", "seed", "task_target", "target_loss", "steps_to_target"]
    sweep(changed(space, {"task.target": 100}), tmp_path / "kept")
    losses = table(tmp_path / "kept", "history")["loss"]
    for target in (float(losses.quantile(0.1, "midpoint")), None, 100):
        retargeted = changed(space, {"task.target": target})
        kept, fresh = (
            sweep(retargeted, tmp_path / "kept"),
            sweep(retargeted, tmp_path / f"{target}"),
        )
        assert kept.ran == 0
        assert kept.sensitivity["learned", "target_loss"].equals(
            fresh.sensitivity["learned", "target_loss"]
        )
        found, expected = (
            table(tmp_path / it, "trials", where=with_target(target)).select(columns).sort(columns)
            for it in ("kept", f"{target}")
        )
        assert found.equals(expected)
    assert set(table(tmp_path / "kept", "trials", target=-1)["steps_to_target"]) == {None}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "store"), [("peek", "a"), ("paper", "a"), ("peek", "b")])
def test_a_sweep_with_another_target_leaves_an_earlier_landscape_as_it_was(tmp_path, name, store):
    paper = changed(WIDE, {"name": "paper", "memory": [2, 4, 8, 16], "task.target": 0.5})
    sweep_planted(paper, tmp_path / "a", bowl)
    before = table(tmp_path / "a", "sensitivity").drop("task_label")
    peek = changed(paper, {"name": name, "memory": [8, 16], "task.target": 0.15})
    assert bool(sweep_planted(peek, tmp_path / store, bowl)) == (store == "b")
    stores = sorted(tmp_path.iterdir())
    assert table(stores, "sensitivity").filter(task_target=0.5).drop("task_label").equals(before)
    landscapes = table(stores, "scaling")["task_target", "curves", "horizon"]
    assert sorted(landscapes.rows()) == [(0.15, 2, 16), (0.5, 4, 16)]
    assert table(stores, "trials", where=with_target(0.5)).height == 4 * 6
    assert table(stores, "ranking")["rank"].to_list() == [1, 1]
    assert table(stores, "comparison").is_empty()


def test_the_target_flag_changes_the_measures_and_leaves_the_tasks_option(tmp_path):
    sweep_planted(changed(WIDE, {"task.target": 0.2}), tmp_path, bowl)
    found = table(tmp_path, "sensitivity", target=0.5)
    assert found["task_target", "target_loss", "basin_width"].row(0) == approx((0.2, 0.5, 4))


@pytest.mark.slow
def test_only_training_finds_the_own_target_of_a_users_task(tmp_path):
    space = SMALL | {"task": CUSTOM["task"]}
    for target, trained, shown in [(0.7, 4, 0.7), (0.8, 0, 0.8), (None, 4, 0.5), (0.9, 0, 0.9)]:
        assert sweep(changed(space, {"task.target": target}), tmp_path).ran == trained
        curves = table(tmp_path, "sensitivity", where=with_target(target))
        assert curves["target_loss", "completed"].rows() == [(shown, 4)]


@pytest.mark.slow
def test_targets_as_an_axis_share_their_trials_and_are_each_refined(tmp_path):
    tasks = [TASK | {"target": 0.2, "label": "strict"}, TASK | {"target": 0.5, "label": "loose"}]
    space = WIDE | {"task": tasks, "refine": {"resolution": 0.05}}
    ran = sweep_planted(space, tmp_path, bowl)
    assert len(ran) == len({trial.lr for trial in ran})
    result = sweep(space, tmp_path)
    assert (result.ran, result.planned) == (0, len(ran))
    for curves in (result.sensitivity, table(tmp_path, "sensitivity")):
        widths = dict(curves["task_label", "basin_width"].rows())
        assert widths == approx({"strict": 2, "loose": 4}, abs=0.06)
    assert "strict" in explorer.report(tmp_path, tmp_path / "page.html").read_text("utf-8")
    assert tables(tmp_path).provenance["trials"].sum() == len(ran)


def test_refinement_follows_a_changed_target_and_trains_only_new_lrs(tmp_path):
    space = WIDE | {"refine": {"resolution": 0.05}}
    first = sweep_planted(changed(space, {"task.target": 0.5}), tmp_path, bowl)
    assert not sweep_planted(
        changed(space, {"task.target": 0.5, "training.log_every": 3}), tmp_path, bowl
    )
    second = sweep_planted(changed(space, {"task.target": 0.25}), tmp_path, bowl)
    assert second and not {it.lr for it in first} & {it.lr for it in second}
    widths = dict(table(tmp_path, "sensitivity")["task_target", "basin_width"].rows())
    assert widths == approx({0.5: 4, 0.25: 2 * 1.5**0.5}, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["tpe", "qmc"])
def test_a_study_goes_on_to_the_same_end_under_other_inert_settings(tmp_path, sampler):
    space = WIDE | {"tune": TUNE | {"sampler": sampler}}
    calm = sweep_planted(space, tmp_path / "calm", bowl)
    ran = sweep_planted(space, tmp_path / "changed", bowl, packs=2)
    for every, packs in ((3, 1), (4, None), (5, None)):
        other = changed(space, {"training.log_every": every, "task.target": 0.5})
        ran += sweep_planted(other, tmp_path / "changed", bowl, packs=packs)
    assert len(ran) == len(calm)
    for name in ("tuning", "sensitivity"):
        found = table(tmp_path / "changed", name, where=with_target(0.5))
        columns = ["optimizer_clip", "best_loss"]
        assert found[columns].equals(table(tmp_path / "calm", name)[columns])
    importance = table(tmp_path / "changed", "importance", where=with_target(0.5))
    assert importance["rounds"].to_list() == [4, 4]
    assert "not ended" not in str(tables(tmp_path / "changed", where=with_target(0.5)).cautions)
    assert not sweep_planted(space, tmp_path / "changed", bowl)
    assert "not ended" not in str(tables(tmp_path / "changed").cautions)


def test_the_target_is_not_inert_where_it_picks_the_winner(tmp_path):
    for objective, is_retrained in (("best_loss", False), ("basin_width", True)):
        space = WIDE | {"tune": TUNE | {"objective": objective}}
        sweep_planted(space, tmp_path / objective, bowl)
        ran = sweep_planted(changed(space, {"task.target": 0.2}), tmp_path / objective, bowl)
        assert bool(ran) == is_retrained
        assert 0.2 in table(tmp_path / objective, "tuning")["target_loss"]


def test_copies_in_one_search_space_are_trained_once_and_told_of(tmp_path, caplog):
    result = sweep(
        changed(SMALL, {"optimizer.noise": [0, 1], "optimizer.noise_decay": [0, 1]}), tmp_path
    )
    assert (result.planned, result.ran, result.sensitivity.height) == (12, 12, 3)
    assert "Left out 1 curve" in caplog.text and "optimizer.noise_decay" in caplog.text


def test_several_stores_pool_their_copies(tmp_path):
    stores = [tmp_path / "a", tmp_path / "b"]
    sweep_planted(WIDE | {"memory": [2, 4], "seeds": 2}, stores[0], bowl)
    other = changed(WIDE, {"memory": [4, 8], "seeds": 3, "training.log_every": 1})
    sweep_planted(other, stores[1], bowl)
    assert table(stores, "sensitivity")["memory", "completed"].rows() == [(2, 12), (4, 18), (8, 18)]
    assert table(stores, "scaling")["method_label", "curves"].rows() == [("lru · sgd", 3)]


def test_other_architectures_and_widths_are_not_set_apart_by_inert_settings(tmp_path):
    for hidden, every in ((8, 1), (16, 2), (32, 3)):
        change = {"architecture.hidden": hidden, "training.eval_every": every}
        sweep_planted(changed(WIDE, change), tmp_path, bowl)
    found = table(tmp_path, "scaling", against="architecture_hidden")
    assert found["method_label", "curves"].rows() == [("lru · sgd", 3)]


def test_probes_and_replay_work_on_trials_that_are_stored_under_another_id(tmp_path, caplog):
    sweep_locally(SMALL, tmp_path)
    other = changed(SMALL, {"training.eval_every": 2, "seeds": 3, "probes": "updates"})
    assert [sweep(other, tmp_path).ran for _ in range(2)] == [6, 0]
    assert "recorded with (eval_every 50)" in caplog.text
    trials = table(tmp_path, "trials")
    assert set(table(tmp_path, "probes")["trial_id"]) == set(trials["trial_id"])
    assert set(trials["seed", "training_eval_every"].rows()) == {(0, 50), (1, 50), (2, 2)}
    for trial_id, loss in trials.filter(lr=1e-3)["trial_id", "loss"].rows():
        assert explorer.replay(tmp_path, trial_id).history["loss"][-1] == approx(loss, rel=1e-4)


@pytest.fixture
def released(tmp_path):
    """Written by the first release, which trained each copy. Never write it again."""
    return shutil.copytree(Path(__file__).parents[2] / "stores/with_copies", tmp_path / "store")


@pytest.mark.slow
def test_a_released_store_with_copies_opens_whole_and_counts_each_trial_once(released):
    for name, columns in {"trials": ["trial_id", "loss"], "history": ["trial_id", "step"]}.items():
        written = pl.read_parquet(released / name).select(columns)
        assert table(released, name).select(columns).sort(columns).equals(written.sort(columns))
    curves = table(released, "sensitivity").filter(memory=2)
    curves = curves.sort("architecture", "task_target")
    assert curves["architecture", "task_target", "lrs", "completed"].rows() == [
        ("gru", None, 2, 4),
        ("linear_rnn", 1.0, 2, 4),
        ("linear_rnn", 2.0, 2, 4),
        ("lru", 1.5, 2, 4),
        ("rnn", None, 2, 4),
        ("rnn", 1.2, 2, 4),
    ]
    assert not any("every" in label or "noise" in label for label in curves["method_label"])
    copies = table(released, "trials").filter("is_copy")
    assert sorted(copies["architecture"].value_counts().rows()) == [("gru", 4)]
    for trial_id, loss in copies.unique("architecture")["trial_id", "loss"].rows():
        assert explorer.replay(released, trial_id).history["loss"][-1] == approx(loss, rel=1e-3)
    second = table(released, "points", where="training_log_every = 4")
    # The first sweep has the lr 0.03 too, so those trials also appear under its target.
    assert second.filter(memory=2)["task_target", "lr", "completed"].rows() == [
        (None, 0.03, 2),
        (1.2, 0.03, 2),
        (1.2, 0.3, 2),
    ]
    assert set(table(released, "probe_curves")["seeds"]) == {2}
    assert "not ended" not in str(tables(released).cautions)
    assert "vegaEmbed" in explorer.report(released, released / "page.html").read_text("utf-8")


def test_a_released_store_resumes_with_nothing_to_run_whatever_is_inert(released):
    before = table(released, "sensitivity")["architecture", "memory", "best_loss"].sort(pl.all())
    manifests = Store(released).manifests
    assert [sweep(it.source, released).ran for it in manifests] == [0] * 6
    assert len(Store(released).manifests) == 6
    after = table(released, "sensitivity")["architecture", "memory", "best_loss"].sort(pl.all())
    assert after.equals(before)
    change = {"training.log_every": 5, "training.eval_every": 5, "task.target": 3}
    for manifest in manifests:
        result = sweep(changed(manifest.source, change), released)
        assert result.ran == 0 and set(result.sensitivity["target_loss"]) == {3}
    assert set(explorer.status(released)["missing"]) == {0}
    ranked = table(released, "ranking", where=with_target(3))
    assert sorted(ranked["architecture"]) == ["gru", "linear_rnn", "lru", "rnn"]


def test_a_released_store_shows_each_target_with_the_trials_that_were_written_with_it(released):
    written = pl.read_parquet(released / "trials").with_columns(
        target=pl.col("options").str.json_path_match("$.task_target").cast(pl.Float64)
    )
    for (target,), rows in written.group_by("target"):
        found = table(released, "trials", where=with_target(target))
        assert sorted(found["trial_id"]) == sorted(rows["trial_id"])
