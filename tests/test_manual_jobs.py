"""The manual's worked examples, run as a new user would type them in an empty folder."""

import math
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from typer.testing import CliRunner

import explorer
from explorer.cli import app
from explorer.space import load_space
from tests.support.cluster import Cluster
from tests.support.commands import finish
from tests.support.scaling_grids import grid, optimum
from tests.support.sweeps import planting

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def commands_of(text):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in blocks.splitlines()]


def opened_page(name):
    """Write the files that the page shows, and return its text."""
    text = (DOCS / name).read_text("utf-8")
    named = r"```\w+\n# (\w+\.\w+)\n(.*?)```", r"`(\w+\.csv)`[^`]*```csv\n(.*?)```"
    for pattern in named:
        for file, content in re.findall(pattern, text, re.DOTALL):
            Path(file).write_text(content, "utf-8")
    return text


def typed(words):
    """Sweeps run in this process, where their losses can be planted."""
    assert words[0] == "explorer"
    local = ["--executor", "local"] * (words[1] in ("sweep", "compare"))
    result = CliRunner().invoke(app, [*words[1:], *local])
    assert result.exit_code == 0, (words, result.exception, result.stderr)
    return result.stdout


def followed(name):
    return [typed(words) for words in commands_of(opened_page(name))]


@pytest.mark.parametrize("name", ["importing.md", "measures.md"])
def test_an_example_prints_what_it_shows(name):
    shown = "".join(re.findall(r"```console\n(.*?)```", opened_page(name), re.DOTALL))
    sessions = re.findall(r"^\$ (.*?)\n(.*?)(?=^\$ |\Z)", shown, re.DOTALL | re.MULTILINE)
    assert len(sessions) >= 2
    for command, output in sessions:
        assert typed(shlex.split(command)) == output


@pytest.mark.slow
def test_a_layer_and_an_optimizer_are_tested():
    """The real trainings take 20 minutes, and are in `benchmarks.controls`. These never learn."""

    def loss_of(trial):
        return 9 + 0.1 * math.log10(trial.lr / 0.01) ** 2 + 0.001 * (trial.seed % 7)

    with planting(loss_of):
        _, plan, layer, optimizer, speedups = followed("comparing.md")
    assert "to run" in plan and "ForgetGate 3:1" in layer and speedups.count("lstm") == 2 * 3 * 4
    for answer in layer, optimizer:
        assert answer.startswith("In tuned loss,") and "worse" in answer
    assert len(list(Path("reports").glob("compare-*.html"))) == 2


@pytest.mark.slow
def test_a_script_is_swept():
    header, _, *rows = followed("own-training.md")[0].splitlines()[:4]
    curves = explorer.query("runs/script", "SELECT * FROM sensitivity ORDER BY config_momentum")
    assert (curves["completed"] + curves["diverged"]).sum() == 30
    assert header.split()[-3] == "best_lr"
    assert [float(row.split()[-3]) for row in rows] == approx(curves["best_lr"].to_list())
    # On w², descent is stable below an lr of 1 + momentum. At 1 it neither grows nor falls.
    assert curves["edge_lr"].is_between(0.3, 3.2).all() and (curves["best_loss"] < 0.01).all()


@pytest.mark.slow
def test_an_lr_is_chosen_at_scale():
    """The sweep is planted, and `--check` then trains for real."""

    def loss_of(trial):
        best = 0.3 / (trial.curve.architecture.hidden * trial.curve.memory) ** 0.5
        return min(0.1 + 0.5 * math.log10(trial.lr / best) ** 2, 1.9)

    grid(["N", "D"], np.random.default_rng(0), noise=0.001).write_csv("grid.csv")
    sweep, *others = commands_of(opened_page("scaling.md"))
    with planting(loss_of):
        typed(sweep)
    checked, laws, _, advice, _ = (typed(words).splitlines() for words in others)
    assert "check_loss" in checked[0] and len(checked) == 3 and "architecture_hidden" in laws[2]
    row = dict(zip(advice[0].split(), advice[2].split(), strict=False))
    found = np.log10([float(row["lr"]), float(row["bs"])])
    assert found == approx(optimum({"N": 7e9, "D": 1e12}), abs=0.1)


@pytest.mark.slow
def test_a_store_is_extended():
    followed("store.md")
    assert explorer.query("runs/small", "SELECT count(*) FROM trials").item() == 15


@pytest.mark.slow
def test_the_atlas_runs_on_a_cluster():
    """A head and a worker run the opening commands, with the sweep cut down to a few trials."""
    brief = "architecture=gru optimizer=adamw memory=[4] lr=[0.01] refine=false seeds=1"
    brief += " training.steps=4 training.warmup=0"
    opening = (DOCS / "clusters.md").read_text("utf-8").partition("\n## ")[0]
    cluster = Cluster()
    try:
        # No node is to be found dead here, so a busy machine must not pass for one.
        cluster.start_head(cpus=0, RAY_health_check_period_ms="30000")
        cluster.add("worker", cpus=1, gpus=0)
        for _, *words in commands_of(opening):
            if words[0] == "sweep":
                overrides = [word for word in words if "=" in word]
                assert load_space("atlas", overrides).more_seeds.max == 25
                words += [word for change in brief.split() for word in ("--set", change)]
            result = finish(cluster.command(*words))
            assert result.returncode == 0, result.stderr
        assert (cluster.folder / "reports/large.html").exists()
    finally:
        cluster.close()
