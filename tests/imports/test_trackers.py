"""Folders that the real tools wrote."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import explorer

pytestmark = pytest.mark.slow
# For each tool: the rows that are no result, and a file that a run cannot do without.
TOOLS = {
    "tensorboard": ({}, "*/events*"),
    "lightning": ({}, "**/metrics.csv"),
    "lightning_tensorboard": ({}, "**/events*"),
    "mlflow": ({"crashed": 1, "deleted": 1}, "**/metrics/loss"),
    "mlflow_sqlite": ({"crashed": 1, "deleted": 1}, None),
    "wandb": ({"crashed": 1}, "wandb/offline*/*.wandb"),
    "hydra": ({}, "*/metrics.json"),
    "hugging_face": ({}, "*/checkpoint-12/trainer_state.json"),
}


def contents(folder):
    return {it: it.read_bytes() for it in folder.rglob("*") if it.is_file() and it.suffix != ".log"}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_trackers_folder(tool, tmp_path, ask):
    script = [sys.executable, "-m", "tests.support.trackers", tool]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run(script, cwd=tmp_path, env=environment, check=True)
    (skipped, pattern), runs = TOOLS[tool], tmp_path / "runs"
    flags = {"lr": "learning_rate" if tool == "hugging_face" else "lr", "loss": "loss"}
    before = contents(runs)
    assert explorer.import_results(runs, store=tmp_path / "store", **flags).skipped == skipped
    results = ask("SELECT lr, loss FROM trials WHERE status <> 'failed' ORDER BY lr")
    assert results == [(0.001, 3), (0.01, 2.5), (0.1, None)]
    assert len(ask("SELECT lr FROM trials WHERE status = 'failed'")) <= skipped.get("crashed", 0)
    assert contents(runs) == before
    if pattern:
        file = min(runs.glob(pattern))
        file.write_bytes(file.read_bytes()[:-3])
        result = explorer.import_results(runs, store=tmp_path / "again", **flags)
        assert result.skipped["damaged"] == 1
        assert file.relative_to(runs).parts[0] in result.notes[0]
    if tool == "hugging_face":
        shutil.rmtree(runs / "0/checkpoint-12")
        result = explorer.import_results(runs, store=tmp_path / "short", **flags)
        assert result.skipped == {"unfinished": 1} and "follows a schedule" in result.notes[0]
