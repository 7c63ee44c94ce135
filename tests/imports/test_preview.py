"""The preview suggests a command only if it is right, and otherwise names the open choice."""

import itertools
import json
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import explorer
from explorer.cli import app

LOSSES = {0.001: 2.9, 0.003: 2.5, 0.01: 2.7, 0.03: 3.4}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*words):
    return CliRunner().invoke(app, words).stdout


def preview(files, *flags):
    for name, content in files.items():
        (file := Path("old", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
    shown = invoke("import", "old/all.json" if "all.json" in files else "old", *flags)
    assert [entry.name for entry in Path().iterdir()] == ["old"]
    return shown


def follow(shown):
    """Run the suggested command, and return its flags and each curve's best lr and loss."""
    _, *words = shlex.split(shown.splitlines()[-1])
    assert " added to " in invoke(*words)
    sql = "SELECT best_lr, best_loss FROM sensitivity ORDER BY best_loss"
    return " ".join(words[4:]), explorer.query(words[3], sql).rows()


def grid(**axes):
    runs = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return {"all.json": [run | {"lr": lr, "loss": LOSSES[lr]} for run in runs for lr in LOSSES]}


def test_a_folder_with_methods_and_seeds():
    runs = itertools.product(("adam", "sgd"), LOSSES, (0, 1))
    shown = preview(
        {
            f"{index}.json": {"opt": opt, "lr": lr, "seed": seed, "val_loss": lr, "loss": -lr}
            for index, (opt, lr, seed) in enumerate(runs)
        }
    )
    assert "has 16 runs" in shown and "adam, sgd" in shown and "16 trials on 2 curves" in shown
    assert follow(shown)[0] == "--lr lr --loss val_loss --by opt --seed seed"


def test_the_setting_is_suggested_and_the_schedules_last_lr_is_refused():
    files = {
        f"run{share}_{lr}.json": {
            "summary": {"lr": lr * share, "val_loss": loss},
            "config": {"lr": lr, "schedule": schedule},
        }
        for schedule, share in (("to_tenth", 0.1), ("to_zero", 0))
        for lr, loss in LOSSES.items()
    }
    flags = "--lr config.lr --loss summary.val_loss --by config.schedule"
    assert follow(preview(files)) == (flags, [(0.003, 2.5)] * 2)
    with pytest.raises(explorer.InputError, match=r"Give --lr config\.lr"):
        explorer.import_results("old", store="other", lr="summary.lr", loss="summary.val_loss")


@pytest.mark.parametrize(("direction", "best"), [("min", 0.003), ("max", 0.03)])
def test_a_tuners_objective_is_suggested_with_its_direction(direction, best):
    def metric(value, direction):
        return {"direction": direction, "observations": [{"value": [value], "step": 0}]}

    files = {
        f"trial_{index}/trial.json": {
            "hyperparameters": {"values": {"learning_rate": lr}},
            "metrics": {"metrics": {"loss": metric(lr, "min"), "own": metric(score, direction)}},
            "score": score,
        }
        for index, (lr, score) in enumerate(LOSSES.items())
    }
    flags, curves = follow(preview(files))
    assert "--loss score" in flags and curves == [(best, LOSSES[best])]


def test_summaries_beside_the_runs_are_not_counted():
    runs = [
        {"lr": lr, "seed": seed, "val_loss": loss + seed / 100}
        for lr, loss in LOSSES.items()
        for seed in (1, 2)
    ]
    files = {f"job_{index}/result.json": run for index, run in enumerate(runs)}
    files["digest/listing.json"] = runs
    files["digest/overall.json"] = [{"rate": lr, "mean_loss": LOSSES[lr]} for lr in LOSSES]
    shown = preview(files)
    assert "has 8 runs" in shown and follow(shown)[1] == [(0.003, pytest.approx(2.515))]


@pytest.mark.parametrize(
    ("axes", "flags"),
    [
        ({"N": (1, 2), "D": (10, 20), "bs": (8, 16)}, "--by N --by D --best-over bs"),
        ({"alg_type": "ab", "env_name": "xy"}, "--task env_name --by alg_type"),
        ({"seq_len": (8, 16), "step": (10, 20)}, "--memory seq_len --step step"),
    ],
)
def test_each_kind_of_column_gets_its_flag(axes, flags):
    assert follow(preview(grid(**axes)))[0] == f"--lr lr --loss loss {flags}"


@pytest.mark.parametrize("column", ["job", "scale", "config_id"])
def test_an_unknown_number_is_left_to_the_user(column):
    shown = preview(grid(**{column: (1, 2)}))
    assert f"--seed or --step: {column}." in shown and "explorer import" not in shown


def test_open_choices_are_named_and_can_be_settled():
    runs = [
        {"actor_lr": actor, "critic_lr": critic, "score": actor, "error": critic}
        for actor, critic in itertools.product(LOSSES, repeat=2)
    ]
    shown = preview({"all.json": runs})
    assert "actor_lr, critic_lr." in shown and "score, error." in shown
    assert "explorer import" not in shown
    assert "Add --maximize if" in preview({"all.json": runs}, "--lr", "actor_lr", "--loss", "score")
    shown = preview({"all.json": runs}, "--lr", "actor_lr", "--loss", "error")
    assert follow(shown)[0] == "--lr actor_lr --loss error --best-over critic_lr"


def test_a_logged_lr_is_not_suggested_in_place_of_an_empty_setting():
    runs = [{"lr": "", "epoch/lr": lr, "loss": loss} for lr, loss in LOSSES.items()]
    assert "Choose --lr" in preview({"all.json": runs})


@pytest.mark.parametrize("source", ["old", "old/all.json"])
def test_costs_apart_from_settings_are_refused(source):
    preview({"all.json": {"data": [[1, 2.9], [2, 2.5]], "configs": {1: {"lr": 1}, 2: {"lr": 2}}}})
    error = CliRunner().invoke(app, ["import", source]).exception
    assert isinstance(error, explorer.InputError) and "export a CSV" in str(error)


@pytest.mark.parametrize("name", ["n_head", "epoch"])
def test_a_number_that_splits_the_runs_and_has_no_clear_role_is_left_to_the_user(name):
    runs = [
        {name: 10 + 10 * (lr > 5e-3), "lr": lr, "val_loss": loss} for lr, loss in LOSSES.items()
    ]
    shown = preview({"all.json": runs})
    assert "No command is suggested" in shown and f"--seed or --step: {name}." in shown


def test_a_preview_with_one_choice_made_is_no_error():
    preview({"all.json": [{"lr": lr, "a_loss": x, "b_loss": -x} for lr, x in LOSSES.items()]})
    result = CliRunner().invoke(app, ["import", "old/all.json", "--loss", "a_loss"])
    assert result.exit_code == 0 and "would import 4 trials" in result.stdout


@pytest.mark.parametrize(
    ("log", "kept"),
    [
        (
            "lr = 0.5\nstep 0: val loss 9\nTraceback (most recent call last):\n"
            "lr = 0.001\nstep 0: val loss 9\nstep 100: val loss 2.5",
            [],
        ),
        ("lr = 0.001\nstep 100: val loss 3\nlr = 0.01\nstep 200: val loss 2.5", []),
        ("lr = 0.001\nstep 100: val loss 5\n*** JOB 12 ON n1 CANCELLED AT 2026-01-01 ***", []),
        ("lr = 0.001\nstep 100: val loss 3\niter 150: loss nan", [(0.001, None, "diverged")]),
        (
            "lr = 0.01\nstep 100: val loss 3\nlr = 0.001\nstep 200: val loss 2.5",
            [(0.01, 2.5, "completed")],
        ),
    ],
    ids=["run again", "two stages", "cancelled", "NaN between evaluations", "decay"],
)
def test_a_text_log_gives_only_a_result_that_its_run_had(log, kept):
    preview({"a.log": log, "b.log": "lr = 0.1\nstep 100: val loss 4\nstep 200: val loss 3.5"})
    explorer.import_results("old", store="store", lr="lr", loss="val_loss")
    assert (
        explorer.query("store", "SELECT lr, loss, status FROM trials WHERE lr <> 0.1").rows()
        == kept
    )
