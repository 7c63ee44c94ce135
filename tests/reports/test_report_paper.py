"""What goes into a paper: two charts, the table of results, and one look for each method."""

import itertools
import math
import os
import re
import shutil
import subprocess
from collections import defaultdict

import altair as alt
import polars as pl
import pytest
from markdown_it import MarkdownIt

import explorer
from explorer.reports import Report, images, looks
from tests.cli.test_papers import LABELS
from tests.reports.atlas import ATLAS, STEPS, narrowing, on_the_way, plant_with_history
from tests.reports.test_report import LRS, rows
from tests.reports.test_report_page import assert_drawn
from tests.reports.test_report_probes import plant_probes
from tests.reports.test_report_use import imported
from tests.support.planted import plant, tables

# The colour of every mark that stands for a method, a memory or a tensor, with its dashes.
LOOKS = """field => [...document.querySelectorAll(".role-mark:is(.mark-line, .mark-rule) > *")]
    .map(mark => [mark.closest("figure").dataset.name, mark.__data__])
    .filter(([, item]) => item.datum[field] !== undefined)
    .map(([chart, item]) => [chart, item.datum[field], item.stroke, `${item.strokeDash ?? ""}`])"""
PLAIN = {"lr": "lr", "loss": "loss", "by": ["m"]}
FLOORS = {"gru": 0.1, "lstm": 0.101, "lru": 0.3, "rnn": 0.9}


def close_pair(trial):
    """The GRU and the LSTM differ by less than their seeds do."""
    name = trial.curve.architecture.name
    luck = 0.004 * ((trial.seed + 2 * (name == "lstm")) % 5)
    return FLOORS[name] + luck + (math.log10(trial.lr) + 2) ** 2 / 1000


def table_of(markdown):
    """Each cell's text, and whether it is bold."""
    tokens = MarkdownIt().enable("table").parse(markdown)
    cells = [
        (
            "".join(part.content for part in token.children),
            "strong" in {part.tag for part in token.children},
        )
        for token in tokens
        if token.type == "inline"
    ]
    width = sum(token.type == "th_open" for token in tokens)
    return [cells[start : start + width] for start in range(0, len(cells) - 1, width)]


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    return plant_with_history(tmp_path_factory.mktemp("atlas"), narrowing, **ATLAS)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "bold"), [(5, ["gru", "lstm"]), (1, ["gru"])])
def test_the_results_mark_the_best_and_those_not_clearly_worse(tmp_path, seeds, bold):
    space = {"architecture": list(FLOORS), "task": ["copy", "adding"], "memory": [2, 4]}
    found = tables(plant(tmp_path, close_pair, lr=LRS, seeds=seeds, **space))
    markdown = Report(found).results["results.md"]
    header, *body = table_of(markdown)
    assert [text for text, _ in header[1:3]] == ["copy, memory 2", "copy, memory 4"]
    assert len(header) == 5 and ("clearly worse" in markdown) == (seeds > 1)
    for name, (label, *cells) in zip(FLOORS, body, strict=True):
        curve = found.sensitivity.filter(architecture=name, task="copy", memory=2).row(
            0, named=True
        )
        expected = f"{curve['best_loss']:.3f}" + "†" * (name == "rnn")
        if seeds > 1:
            expected += f" ({curve['best_loss_lower']:.3f} to {curve['best_loss_upper']:.3f})"
        assert (label[0], cells[0][0]) == (f"{name} · sgd", expected)
        assert [is_bold for _, is_bold in cells] == [name in bold] * 4


@pytest.mark.slow
def test_the_results_say_what_was_tested_and_keep_short_intervals_and_every_task(tmp_path):
    methods = {"a": (2.85, 9), "b": (2.93, 9), "c": (2.86, 1)}
    runs = [
        (name, f"task{task:02}", 0.1, seed, loss + (seed - seeds // 2) / 2000)
        for name, (loss, seeds) in methods.items()
        for task, seed in itertools.product(range(26), range(seeds))
    ]
    found = imported(tmp_path, runs, ["m", "t", "lr", "s", "loss"], **PLAIN, task="t", seed="s")
    markdown = Report(found).results["results.md"]
    header, a, b, c = table_of(markdown)
    assert len(header) == 27 and "clearly worse" in markdown and "‡ There are too few" in markdown
    assert re.fullmatch(r"2\.850 \(2\.84\d to 2\.85\d\)", a[-1][0]) and a[-1][1]
    assert b[-1][0].startswith("2.930 (") and not b[-1][1] and c[-1] == ("2.860‡", False)


@pytest.mark.slow
def test_the_results_fit_a_page_of_latex_and_labels_stay_text(tmp_path, atlas):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no pdflatex on PATH.")
    architectures = [
        {"name": name, "label": label.strip()} for name, label in zip(FLOORS, LABELS, strict=False)
    ]
    task = [{"name": "copy", "label": LABELS[0]}, "adding"]
    odd = plant(
        tmp_path / "odd", close_pair, architecture=architectures, task=task, memory=[2, 4], seeds=3
    )
    results = [Report(tables(store)).results for store in (atlas, odd)]
    _, *body = table_of(results[1]["results.md"])
    assert [row[0][0] for row in body] == [f"{label.strip()} · sgd" for label in LABELS]
    long_names = ["transformer_large_rope_qknorm_variant_0", "x" * 50]
    runs = [(name, name, 0.1, 1.0) for name in long_names]
    found = imported(tmp_path, runs, ["m", "t", "lr", "loss"], **PLAIN, task="t")
    floats = "".join(own["results.tex"] for own in [*results, Report(found).results])
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{floats}\end{{document}}", "ascii"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Overfull" not in done.stdout and "too large" not in done.stdout


@pytest.mark.slow
def test_the_charts_for_a_paper_draw_the_tables_numbers(atlas):
    charts = explorer.charts(atlas)
    curves = tables(atlas).sensitivity.rows(named=True)
    by_place = {(curve["method_label"], f"{curve['memory']:g}"): curve for curve in curves}
    tuned = charts["teacher_student/tuned_loss"].data["values"]
    bars = [row for row in charts["teacher_student/basins"].data["values"] if row["layer"] == "bar"]
    assert len(tuned) == len(bars) == len({(bar["column"], bar["y"]) for bar in bars}) == 72
    for row in tuned:
        curve = by_place[row["method"], row["at"]]
        assert row["best_loss"] == curve["best_loss"] and row["lower"] < row["best_loss"]
        assert row["upper"] == curve["best_loss_upper"]
    for bar in bars:
        curve = by_place[bar["method"], bar["at"]]
        assert (bar["low"], bar["high"]) == (curve["basin_low"], curve["basin_high"])


def test_the_training_curves_are_those_of_the_best_lr_and_a_diverged_seed_is_the_worst(tmp_path):
    def loss_of(trial):
        return [0.1, 0.2, math.nan][trial.seed] if trial.lr == 0.01 else 0.4

    drawn = rows(tables(plant_with_history(tmp_path, loss_of, lr=LRS, seeds=3)), "training_curves")
    assert [(row["step"], row["lr"]) for row in drawn] == [(step, "1e-2") for step in STEPS]
    for name, final in ("loss", 0.2), ("lowest", 0.1):
        assert [row[name] for row in drawn] == pytest.approx(
            [on_the_way(final, step) for step in STEPS]
        )
    assert all(row["highest"] >= 2 for row in drawn)


SCRIPT = """
import explorer

def train(config):
    seed, kind = config["seed"], config["kind"]
    first, last = seed * (kind == "offset"), [30, 50, 100][seed] if kind == "early" else 100
    for step in range(first, first + last + 1, 10):
        held_out = 5 + seed - step / 100
        explorer.log(step, loss=held_out, **{} if kind == "held_out" else {"train_loss": 1.0})
    return held_out
"""


@pytest.mark.slow
def test_seeds_that_log_differently_share_one_line_and_methods_one_kind_of_loss(tmp_path):
    (tmp_path / "logs.py").write_text(SCRIPT)
    space = {
        "train": f"{tmp_path / 'logs.py'}:train",
        "config": {"kind": ["offset", "early", "held_out"]},
        "lr": [0.1],
        "seeds": 3,
    }
    explorer.sweep(space, store=tmp_path / "store", executor="local", report=False)
    drawn = pl.DataFrame(rows(tables(tmp_path / "store"), "training_curves", task="train"))
    assert drawn["method"].n_unique() == 3
    for line in drawn.filter(pl.col("step") > 0).partition_by("method"):
        assert line["loss"].to_list() == pytest.approx(list(6 - line["step"] / 100), abs=1e-5)
        assert (line["lowest"] < line["loss"]).all() and (line["highest"] > line["loss"]).all()
    assert drawn.filter(pl.col("method").str.contains("early"))["step"].max() == 50


def test_each_size_has_its_own_panel_and_its_own_block_of_results(tmp_path):
    architectures = [{"name": name, "hidden": [8, 16]} for name in ("gru", "lstm")]
    found = tables(plant_with_history(tmp_path, close_pair, architecture=architectures, lr=LRS))
    drawn = pl.DataFrame(rows(found, "training_curves")).select("panel", "method").unique()
    assert sorted(drawn.select("panel", pl.col("method").str.contains("16")).rows()) == [
        *[(0, False)] * 2,
        *[(1, True)] * 2,
    ]
    _, *body = table_of(Report(found).results["results.md"])
    assert ["16" in row[0][0] for row in body] == [False, False, True, True]


def test_an_interval_that_is_cut_short_touches_the_frame(tmp_path):
    def loss_of(trial):
        return [0.1, 0.2, math.nan][trial.seed]

    found = tables(plant(tmp_path, loss_of, lr=LRS, seeds=3, memory=[2, 4]))
    assert found.sensitivity["best_loss_upper"].is_infinite().all()
    chart = Report(found).charts()["teacher_student/tuned_loss"]
    _, top = chart.to_dict()["layer"][0]["encoding"]["y"]["scale"]["domain"]
    assert [row["upper"] for row in chart.data["values"]] == [top, top]


@pytest.mark.slow
def test_each_of_24_methods_has_its_own_look_in_every_chart(show, atlas):
    with show(tables(atlas)) as visit:
        assert_drawn(visit)
        page = visit.page
        marks = page.evaluate(LOOKS, "method")
        marks += [mark for mark in page.evaluate(LOOKS, "at") if "side_by_side" in mark[0]]
        marks = pl.DataFrame(marks, ["chart", "method", "colour", "dash"], orient="row")
        assert marks["chart"].n_unique() == 4 + 8
        colours = marks.select("method", "colour").unique()
        assert colours.height == colours["method"].n_unique() == colours["colour"].n_unique() == 24
        assert marks.filter(pl.col("dash") != "").n_unique(["method", "dash"]) == 24
        picture = page.locator("[data-name$=basins] svg").bounding_box()
        assert picture["y"] + picture["height"] < 900


def test_a_task_with_few_of_the_pages_methods_keeps_them_in_one_plot(tmp_path):
    plant(tmp_path, narrowing, task="copy", **ATLAS | {"lr": [0.01], "memory": 16, "seeds": 1})
    plant(tmp_path, narrowing, architecture="gru", optimizer=["adamw", "sgd"], memory=[16, 64])
    chart = Report(tables(tmp_path)).charts()["teacher_student/tuned_loss"]
    assert len(chart.data["values"]) == 4 and "facet" not in chart.to_dict()


def test_methods_that_form_no_grid_never_share_a_colour():
    found = looks.looks({str(index): ("gru", str(index)) for index in range(100)})
    assert len({look.colour for look in found.values()}) == 100


@pytest.mark.slow
def test_a_tensor_and_a_memory_keep_their_colours_among_the_probes(show, tmp_path):
    def readings(trial):
        lags = [("gsc_time", None, lag, 1.0) for lag in (1, 2)]
        return [
            *(("gradient", part, None, 1.0) for part in "abc"),
            *(("relative_update", part, None, 1.0) for part in "bc"),
            *(("state", part, None, 1.0) for part in "de"),
            *lags * (trial["architecture"] == "gru"),
        ]

    plant(tmp_path / "store", lambda trial: 0.1, architecture="rnn", memory=[1, 64])
    found = plant_probes(tmp_path / "store", readings, architecture="gru", memory=[2, 8])
    with show(found) as visit:
        for field, charts, count in ("part", "", 5), ("at", ("gsc_time", "loss_curves"), 4):
            colours = defaultdict(set)
            for chart, name, colour, _ in visit.page.evaluate(LOOKS, field):
                if chart.endswith(charts):
                    colours[name].add(colour)
            assert [len(own) for own in colours.values()] == [1] * count
            assert len(set.union(*colours.values())) == count


def test_a_hybrid_may_be_labelled_hybrid(tmp_path):
    hybrid = {"name": "hybrid", "pattern": ["gla", "attention"], "label": "hybrid"}
    found = tables(plant(tmp_path, lambda trial: 0.1, architecture=[hybrid, "gla"]))
    assert set(found.sensitivity["architecture_label"]) == {"hybrid", "gla"}


@pytest.mark.slow
def test_a_chart_that_vega_cannot_draw_is_an_error_and_not_a_blank_file():
    sound = alt.Chart(alt.Data(values=[{"a": 1}])).mark_point().encode(x="a:Q")
    drawn = images({"broken": sound.transform_calculate(a="datum.b.c"), "sound": sound}, "png")
    assert next(drawn)[0] == "sound.png"
    with pytest.raises(explorer.ExplorerError, match="could not draw broken"):
        next(drawn)
