"""Folders of runs as scripts leave them, logs, and runs that did not end well."""

import json
import math

import optuna
import pytest

import explorer

LOSSES = {0.001: 3.0, 0.01: 2.5, 0.1: math.nan}


def log(loss):
    return f"epoch,step,train_loss,loss\n0,49,3.4,\n0,49,,3.3\n1,99,,{loss}\n1,99,2.2,\n"


LAYOUTS = {
    "a file for each run": lambda lr, loss: {f"{lr}.json": json.dumps({"lr": lr, "loss": loss})},
    "a folder for each": lambda lr, loss: {
        f"a/{lr}/run.json": json.dumps({"lr": lr, "loss": [4, loss]})
    },
    "settings and results apart": lambda lr, loss: {
        f"{lr}/config.yaml": f"lr: {lr:.0e}\nshape: !!python/tuple [1, 2]\n",
        f"{lr}/results/final.json": json.dumps({"loss": loss}),
        "best.json": json.dumps({"lr": 0.01, "loss": 2.5}),
    },
    "a log": lambda lr, loss: {f"{lr}/hparams.yaml": f"lr: {lr}", f"{lr}/metrics.csv": log(loss)},
    "a schedule": lambda lr, loss: {
        f"{lr}/log.jsonl": "\n".join(
            json.dumps({"step": step, "lr": lr * share, "loss": loss + 3 - step})
            for step, share in enumerate([0.5, 1, 0.5, 0])
        )
    },
    "hydra": lambda lr, loss: {
        f"{lr}/.hydra/config.yaml": f"base: {{rate: {lr}}}\nlr: ${{base.rate}}",
        f"{lr}/csv/version_0/metrics.csv": log(loss),
        "multirun.yaml": "lr: 7",
    },
}


def files_of(layout):
    return {name: it for pair in LOSSES.items() for name, it in LAYOUTS[layout](*pair).items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_trials(gather, ask, layout):
    assert gather(files_of(layout)).skipped == {}
    assert ask("SELECT lr, loss FROM trials ORDER BY lr") == [(0.001, 3), (0.01, 2.5), (0.1, None)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_run_is_named_and_counted_and_the_rest_arrive(gather, layout):
    files = files_of(layout)
    name = [it for it in files if "0.01" in it][-1]
    result = gather(files | {name: files[name][:-4]})
    assert (result.trials, result.skipped) == (2, {"damaged": 1})
    assert "0.01" in result.notes[0]


def test_settings_are_read_from_paths(gather, ask):
    files = {
        f"{how}/lr={lr}_seed{seed}/log.csv": log(lr + seed)
        for how in ("adam", "sgd")
        for lr in (1e-5, 0.5)
        for seed in (1, 2)
    }
    assert gather(files, lr="path.lr", seed="path.seed", by="path.1").curves == 2
    assert set(ask("SELECT lr, seed, loss FROM trials")) == {
        (lr, seed, lr + seed) for lr in (1e-5, 0.5) for seed in (1, 2)
    }


def test_two_files_that_disagree_on_the_loss_must_be_told_apart(gather, ask):
    files = {"config.json": '{"lr": 1}', "best.json": '{"loss": 1}', "last.json": '{"loss": 2}'}
    with pytest.raises(explorer.InputError, match=r"best\.loss, last\.loss"):
        gather(files)
    assert gather(files, loss="last.loss").trials == 1 and ask("SELECT loss FROM trials") == [(2,)]


def test_a_nan_after_the_last_validation_is_a_divergence_and_a_short_run_is_named(gather):
    stopped = {"0.01/metrics.csv": log(2.5) + "2,120,nan,\n"}
    short = {"0.1/metrics.csv": "step,loss\n49,3.3\n", "0.2/metrics.csv": log(1)}
    result = gather(files_of("a log") | stopped | short | {"0.2/hparams.yaml": "lr: 0.2"})
    assert (result.trials, result.diverged) == (4, 1)
    assert "earlier step than others of the same curve (run 0.1)" in result.notes[0]


def test_a_table_of_runs_in_a_folder_is_not_taken_for_one_run(gather):
    with pytest.raises(explorer.InputError, match="import that file on its own"):
        gather({"all.json": json.dumps([{"lr": lr, "loss": 1, "epoch": 9} for lr in (1, 2, 3)])})


SCHEDULES = {
    "cosine": lambda step: 1 + math.cos(step / 10),
    "warm-up": lambda step: min(step / 5, (31 - step) / 26),
    "steps": lambda step: 0.1 ** (step // 12),
}


@pytest.mark.parametrize("flags", [{}, {"step": "step"}])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_one_runs_log_under_a_schedule_is_refused(bring, schedule, flags):
    rows = [{"step": 20 * i, "lr": SCHEDULES[schedule](i), "loss": 1 / i} for i in range(1, 31)]
    with pytest.raises(explorer.InputError, match="schedule"):
        bring(json.dumps({"global_step": 600, "log_history": rows}), "log.json", **flags)


def test_runs_that_stopped_at_different_epochs_are_no_log(bring):
    assert bring("lr,epoch,loss\n0.1,7,1\n0.01,19,2\n0.001,50,3\n0.0001,50,4").trials == 4


def test_tunes_csv_has_pruned_and_diverged_trials_as_its_folder_does(bring):
    table = "loss,training_iteration,lr\n2.2,1,1\n0.6,10,2\n,10,3\n1.9,2,4\n,,5"
    result = bring(table)
    assert (result.trials, result.diverged, result.skipped) == (2, 1, {"pruned": 2, "no loss": 1})
    assert bring(table, step="training_iteration").added == 2


@pytest.mark.parametrize("null", [None, "null"])
def test_tunes_null_is_a_divergence(gather, null):
    reports = {1: {"loss": 1.0}, 2: {"loss": null}, 3: {}}
    files = {
        f"{lr}/result.json": json.dumps({"lr": lr, "training_iteration": 1 + bool(last), **last})
        for lr, last in reports.items()
    }
    files["4/result.json"] = json.dumps({"lr": 4, "training_iteration": 1, "loss": null})
    result = gather(files)
    assert (result.trials, result.diverged, result.skipped) == (3, 2, {"no loss": 1})


def test_optunas_failed_trials_diverged_if_they_reported_nan_or_if_the_user_says_so(tmp_path):
    def objective(trial):
        trial.suggest_categorical("lr", [1, 2, 3])
        trial.report(math.nan if trial.number == 1 else 1.0, 0)
        return math.nan if trial.number else 1.0

    url = f"sqlite:///{tmp_path}/study.db"
    study = optuna.create_study(storage=url)
    for lr in 1, 2, 3:
        study.enqueue_trial({"lr": lr})
    study.optimize(objective, 3)
    result = explorer.import_results(url, store=tmp_path / "store", lr="lr")
    assert (result.trials, result.diverged, result.skipped) == (2, 1, {"crashed": 1})
    assert "--failed-diverged" in result.notes[0]
    again = explorer.import_results(url, store=tmp_path / "store", lr="lr", failed_diverged=True)
    assert (again.diverged, again.added) == (2, 1)


def with_config(files_of_run):
    return {
        f"r{lr}/{name}": text
        for lr, loss in LOSSES.items()
        for name, text in ({"config.json": json.dumps({"lr": lr})} | files_of_run(lr, loss)).items()
    }


AWKWARD = {
    "checkpoints with a decayed lr": lambda lr, loss: {
        "metrics.json": json.dumps({"loss": loss}),
        **{f"ckpt_{i}/state.json": json.dumps({"lr": lr / i, "loss": 9}) for i in (2, 4)},
    },
    "a setting that is named as the loss": lambda lr, loss: {
        "model.yaml": "loss: mse",
        "log.csv": log(loss),
    },
    "steps that are counted within each epoch": lambda lr, loss: {
        "log.csv": f"epoch,step,loss\n0,1,9\n0,2,8\n1,1,7\n1,2,{loss}\n"
    },
    "several YAML documents": lambda lr, loss: {"m.yaml": "a: 1\n---\nb: 2", "log.csv": log(loss)},
    "a text log beside the results": lambda lr, loss: {"log.csv": log(loss), "a.log": "loss 7"},
    "an lr that adapts, beside the setting": lambda lr, loss: {
        "log.csv": f"step,lr,loss\n1,5,9\n2,1,9\n3,6,9\n4,2,{loss}\n"
    },
    "a footer": lambda lr, loss: {"log.csv": f"epoch,loss\n1,9\n2,{loss}\nmean,6\n"},
    "no step": lambda lr, loss: {"log.csv": f"loss\n9\n{loss}\n", "notes.json": ""},
    "a test that gave NaN": lambda lr, loss: {
        "log.csv": f"step,loss,test_loss\n1,{loss},\n2,,nan\n"
    },
    "NaN as an empty cell": lambda lr, loss: {
        "log.csv": f"epoch,loss\n1,9\n2,1\n3,{loss}\n".replace("nan", "")
    },
}


@pytest.mark.parametrize("layout", AWKWARD)
def test_awkward_runs_give_their_last_loss(gather, ask, layout):
    assert gather(with_config(AWKWARD[layout]), empty_diverged=True).skipped == {}
    assert ask("SELECT lr, loss FROM trials ORDER BY lr") == [(0.001, 3), (0.01, 2.5), (0.1, None)]


SEEDS = {
    "a list": lambda lr, loss: {"all.json": json.dumps([{"seed": s, "loss": s} for s in (1, 2)])},
    "one log": lambda lr, loss: {"all.csv": "seed,epoch,loss\n1,1,9\n1,2,1\n2,1,9\n2,2,2\n"},
    "files": lambda lr, loss: {f"s{s}.json": json.dumps({"seed": s, "loss": s}) for s in (1, 2)},
    "folders": lambda lr, loss: {f"{s}/m.json": json.dumps({"seed": s, "loss": s}) for s in (1, 2)},
}


@pytest.mark.parametrize("layout", SEEDS)
def test_no_seed_is_lost(gather, ask, layout):
    gather(with_config(SEEDS[layout]), seed="seed")
    assert set(ask("SELECT lr, seed, loss FROM trials")) == {
        (lr, s, s) for lr in LOSSES for s in (1, 2)
    }


def test_a_logs_splits_are_kept_apart(gather, ask):
    files = with_config(lambda lr, loss: {"log.csv": "epoch,split,loss\n1,val,2\n1,train,1\n"})
    assert gather(files, loss="val/loss").trials == 3 and set(ask("SELECT loss FROM trials")) == {
        (2,)
    }


def test_a_path_with_two_lrs_gives_the_peak(gather, ask):
    gather(
        {"lr_1e-3_min_lr_1e-5/a.json": '{"loss": 1}', "min_lr0.1_lr2.0_7/a.json": '{"loss": 2}'},
        lr="path.lr",
    )
    assert ask("SELECT lr FROM trials ORDER BY lr") == [(0.001,), (2,)]


@pytest.mark.parametrize("axis", ["current_steps", "iter_num", "num_updates", "tokens", "epoch"])
def test_a_log_is_refused_under_any_name_for_its_axis(bring, axis):
    rows = (
        f"{i // 4 if axis == 'epoch' else 50 * i},{SCHEDULES['cosine'](i / 2)},1" for i in range(40)
    )
    with pytest.raises(explorer.InputError, match="schedule"):
        bring("\n".join([f"{axis},lr,loss", *rows]))


@pytest.mark.parametrize(
    "table",
    [
        "iteration,lr,loss\n1,0.01,1\n2,0.1,1\n3,1,1\n4,10,1",
        "epoch,lr,loss\n30,1,1\n25,2,1\n20,3,1\n15,4,1",
    ],
)
def test_numbered_runs_are_no_log(bring, table):
    assert bring(table).trials == 4
