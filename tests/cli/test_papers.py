"""Tables for a paper, and a replay's examples."""

import math
import os
import shutil
import subprocess

import polars as pl
import pytest
import torch
from markdown_it import MarkdownIt
from pytest import approx

import explorer
from explorer.text.papers import as_latex, as_markdown
from tests.support.building import SPACE
from tests.support.commands import run
from tests.support.planted import plant
from tests.support.sweeps import sweep_locally

LABELS = [
    "[a_b] & 5% $x^2$ #1",
    r"*\input{x} ~ <b>|</b> a--b",
    'lru · adam ≥ α é ą þ « Ж ∀ µ ° × "q" 学 \n',
]
FRAME = pl.DataFrame(
    {
        "method_label": LABELS,
        "seeds": [3, 5, None],
        "best_lr": [2.15e-4, 1.0, math.inf],
        "basin_width": [3.0, 0.5, -0.25],
        "basin_width_lower": [2.5, 0.1, None],
        "basin_width_upper": [3.5, None, None],
        "basin_high_open": [False, True, False],
    }
)


def test_an_estimate_shares_its_cell_with_its_interval_and_a_column_has_one_format():
    rows = [line.split(" | ")[-3:] for line in as_markdown(FRAME).splitlines()]
    assert rows[2:] == [
        ["3", "2.15e-4", "3.000 (2.500 to 3.500) |"],
        ["5", "1.00e0", "≥ 0.500 (0.100 or more) |"],
        ["–", "∞", "−0.250 |"],
    ]
    assert r"$2.15{\times}10^{-4}$ & $3.000$ ($2.500$ to $3.500$) \\" in as_latex(FRAME)


def test_labels_stay_text_in_markdown():
    cells = [it for it in MarkdownIt().enable("table").parse(as_markdown(FRAME)) if it.children]
    shown = [[(it.type, it.content) for it in cell.children] for cell in cells[4::4]]
    assert shown == [[("text", label.replace("\n", r"\n"))] for label in LABELS]


@pytest.mark.slow
def test_the_latex_compiles_with_no_package(tmp_path):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no pdflatex on PATH.")
    plant(tmp_path / "store", lambda it: it.lr + it.seed / 99, lr=[0.01, 0.1, 1], seeds=3)
    run(tmp_path, "query", "store", "SELECT * FROM ranking", "-o", "ranking.tex")
    assert (tmp_path / "ranking.tex").read_text("utf-8").startswith(r"\begin{tabular}")
    body = as_latex(FRAME) + r"\input{ranking}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-1500:]


@pytest.mark.parametrize("optimizer", ["adam", "schedule_free"])
def test_a_replay_returns_the_examples_behind_its_loss(tmp_path, optimizer):
    task = {"name": "associative_recall", "pairs": 2, "eval_size": 70, "test_factor": 2}
    space = {
        "task": task,
        "memory": 8,
        "optimizer": optimizer,
        "training": {"steps": 20, "batch_size": 4},
    }
    sweep_locally(SPACE | space, tmp_path)
    trial = explorer.query(tmp_path, "SELECT * FROM trials").row(0, named=True)
    replayed = explorer.replay(tmp_path, trial["trial_id"])
    inputs, targets, outputs = replayed.held_out()
    scored = targets >= 0
    assert inputs.shape[:2] == (70, 16) and replayed.batch(17).inputs.shape[:2] == (4, 8)
    assert torch.nn.functional.cross_entropy(outputs[scored], targets[scored]) == approx(
        trial["loss"], rel=1e-4
    )
    assert (outputs.argmax(-1) == targets)[scored].float().mean() == approx(trial["accuracy"])
    for step in 0, 21:
        with pytest.raises(explorer.InputError, match="1 to 20"):
            replayed.batch(step)
