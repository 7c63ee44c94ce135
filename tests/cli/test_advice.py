"""Where nothing learns, the advice names the cause, and its command then learns."""

import re
import shlex

import pytest

import explorer
from tests.support.sweeps import run_locally

LINEAR = {
    "task": {"name": "teacher_student", "max_angle": 0.3, "eval_size": 32},
    "memory": 4,
    "architecture": {"name": "lru", "hidden": 8},
    "optimizer": "adam",
    "seeds": 3,
    "training": {"steps": 100},
}
RECALL = LINEAR | {
    "task": {"name": "associative_recall", "pairs": 2, "values": 4, "eval_size": 64},
    "memory": 8,
    "architecture": {"name": "linear_attention", "hidden": 16},
    "lr": [1e-4, 0.01, 3],
    "training": {"steps": 300},
}
CASES = {
    "the lrs may be too low": LINEAR | {"lr": {"min": 1e-5, "max": 3e-4, "per_decade": 1}},
    "the lrs may be too high": LINEAR | {"lr": [30, 300], "optimizer": "sgd"},
    "still falling": LINEAR | {"lr": [1e-6, 1.5e-3, 1e4], "task": LINEAR["task"] | {"target": 0.2}},
    "stuck at ln(pairs)": RECALL,
}


@pytest.mark.slow
@pytest.mark.parametrize("cause", CASES)
def test_the_advised_command_learns(tmp_path, cause):
    (tmp_path / "my space.yaml").write_text(str(CASES[cause]))
    result = run_locally(tmp_path, "sweep", "my space.yaml", "--no-report", "--store", "kept")
    learned = "SELECT learned FROM sensitivity"
    assert not explorer.query(tmp_path / "kept", learned)["learned"].any()
    ((advice, command),) = re.findall(r"Advice: (.*)\n  explorer (.*)", result.stderr)
    assert cause in advice
    page = explorer.report(tmp_path / "kept", tmp_path / "page.html").read_text("utf-8")
    assert cause in page and "sweep again with --set" in page
    assert "Advice" not in run_locally(tmp_path, *shlex.split(command)).stderr
    assert explorer.query(tmp_path / "kept", learned)["learned"].any()


@pytest.mark.slow
def test_flags_stand_in_for_a_file_and_a_prediction_is_checked(tmp_path):
    flags = ["--task", "{name: teacher_student, max_angle: 0.3}", "--architecture", "lru"]
    flags += ["--memory", "2,4", "--memory", "8", "--set", "training.steps=60", "--no-report"]
    result = run_locally(tmp_path, "sweep", *flags)
    store = tmp_path / "runs/teacher_student"
    curves = explorer.query(store, "SELECT * FROM sensitivity")
    assert curves["memory"].to_list() == [2, 4, 8] and set(curves["optimizer"]) == {"adam"}
    assert not (curves["basin_low_open"] | curves["basin_high_open"]).any()
    assert f"{curves['best_lr'][2]:.2g}" in result.stdout.splitlines()[4]

    (advice,) = explorer.predict(store, 16, check=True).rows(named=True)
    assert explorer.query(store, "SELECT * FROM sensitivity").height == 3
    changes = ["--set", f"lr={advice['lr']!r}", "--set", "memory=16", "--set", "refine=false"]
    run_locally(tmp_path, "sweep", *flags, *changes, "--store", "direct")
    (direct,) = explorer.query(tmp_path / "direct", "SELECT * FROM sensitivity").rows(named=True)
    assert advice["check_loss"] == pytest.approx(direct["best_loss"], rel=1e-3)
    assert advice["check_learned"] is direct["learned"] is True
    assert explorer.predict(store, 16, check=True, target=1e-9)["check_learned"].item() is None
