"""The report's probes: their charts' data, and the page in a real browser."""

import math
import re

import polars as pl
import pytest

from explorer.reports import Report
from explorer.reports.figures import probes, style
from explorer.reports.looks import COLOURS
from explorer.reports.quantities import TOPICS
from explorer.reports.regrouping import sections
from explorer.store import Store, stamped
from explorer.store.schema import PROBES
from tests.support.browser import chromium, opened
from tests.support.building import SPACE
from tests.support.planted import plant, tables
from tests.support.sweeps import sweep_locally

QUANTITIES = [quantity.name for topic in TOPICS for quantity in topic.quantities]
HOSTILE = '</script><img src=x> it\'s "a.b[0]" \\ {{ 7 }}'
AWKWARD = [None, 0.0, -3.0, math.inf, 1e-300, 1e300, 2.0]


def plant_probes(folder, readings_of, **space):
    """`readings_of(trial)` gives (quantity, part, position, value) for both stages of a trial."""
    found = tables(plant(folder, lambda trial: 0.1 if trial.lr < 1 else math.nan, **space))
    rows = [
        (trial["trial_id"], "planted", 1, step, *reading)
        for trial in found.trials.collect().iter_rows(named=True)
        for step in (0, 300)
        for reading in readings_of(trial)
    ]
    frame = pl.DataFrame(rows, dict(list(PROBES.items())[:8]), orient="row")
    Store(folder).append([stamped({"probes": frame})])
    return tables(folder)


def chart_of(found, quantity):
    return probes.draw_all(sections(found)[0])[quantity]


def rows(chart, stage="end"):
    return [row for row in chart.data["values"] if row["stage"] == stage]


@pytest.mark.slow
def test_a_real_sweep_has_its_values_in_a_chart_for_each_quantity(tmp_path):
    space = SPACE | {
        "memory": 2,
        "architecture": {"name": "lru", "hidden": 2, "layers": 2, "residual": True},
        "optimizer": "adam",
        "training": {"steps": 2},
        "probes": ["moments", "gsc", "effective_depth", "sharpness", "updates", "coordinates"],
    }
    sweep_locally(space, tmp_path)
    found = tables(tmp_path)
    named = Report(found).charts()
    for quantity in QUANTITIES:
        measured = found.probe_curves.filter(quantity=quantity)["value"].drop_nulls()
        drawn = named[f"teacher_student/{quantity}"].data["values"]
        assert [row["y"] for row in drawn if row.get("mark") == style.ON_SCALE] == list(measured)


def test_what_has_no_value_is_left_out(tmp_path):
    def readings(trial):
        value = 2.0 if (trial["task"], trial["architecture"]) == ("copy", "gru") else None
        return [("state", "layer", None, value), ("effective_depth", None, None, None)]

    space = {"task": ["adding", "copy"], "architecture": ["rnn", "gru"]}
    found = plant_probes(tmp_path / "probed", readings, **space)
    adding, copy = map(probes.draw_all, sections(found))
    assert (list(adding), list(copy)) == ([], ["state"])
    assert {row["method"] for row in rows(copy["state"])} == {"gru · sgd"}
    page = Report(found).page("probed")
    assert page.count("Probes</h3>") == sum(f"<h4>{it.heading}" in page for it in TOPICS) == 1


def test_the_predicted_edge_stands_beside_the_measured_one_in_its_methods_colour(tmp_path):
    def readings(trial):
        value = 2 / trial["memory"] if trial["architecture"] == "gru" else None
        return [("predicted_edge", None, None, value)]

    found = plant_probes(
        tmp_path, readings, memory=[2, 8], lr=[0.01, 1], architecture=["rnn", "gru"]
    )
    chart = chart_of(found, "predicted_edge")
    assert [(row["x"], row["y"]) for row in rows(chart)] == [(2, 1), (8, 0.25)]
    measured = rows(chart, probes.MEASURED_EDGE)
    assert [row["y"] for row in measured] == pytest.approx([0.1, 0.1])
    line = chart.to_dict()["spec"]["layer"][0]
    assert line["encoding"]["color"]["scale"]["range"] == [COLOURS[1]]


def test_values_with_no_place_on_a_log_scale_are_marked_at_its_ends(tmp_path):
    readings = [("gsc_time", None, lag, value) for lag, value in enumerate(AWKWARD)]
    drawn = rows(chart_of(plant_probes(tmp_path, lambda trial: readings), "gsc_time"))
    below, above = (style.BELOW, 1e-30), (style.ABOVE, 1e30)
    assert [(row.get("mark"), row.get("y")) for row in drawn] == [
        *[(None, None), below, below, above, below, above, (style.ON_SCALE, 2)]
    ]
    assert [row["value"] for row in drawn[:4]] == ["–", "0", "−3", "∞"]
    assert 0 < drawn[0]["x"] < drawn[1]["x"] == 1


@pytest.mark.slow
def test_a_deep_model_with_awkward_values_and_labels_draws(tmp_path):
    tensors = [f"block{i}.{name}" for i in range(50) for name in ("weight", "bias")]
    readings = [
        *(("gradient", part, None, AWKWARD[i % 7]) for i, part in enumerate(tensors)),
        *(("gsc_depth", f"block{i}", 50 - i, AWKWARD[i % 7]) for i in range(50)),
        ("state", HOSTILE, None, 0.0),
        ("gsc_time", None, 0, 1.0),
        ("effective_depth", None, None, 0.0),
        ("sharpness", None, None, -1.0),
        ("predicted_edge", None, None, math.inf),
    ]
    architecture = {"name": "lru", "label": HOSTILE}
    found = plant_probes(tmp_path / "store", lambda trial: readings, architecture=architecture)
    file = tmp_path / "report.html"
    file.write_text(Report(found).page("report"), encoding="utf-8")
    with chromium() as browser, opened(browser, file, width=800) as visit:
        assert visit.complaints == visit.requests == []
        drawn = visit.page.locator(".probes .chart").all()
        assert len(drawn) == 7
        for chart in drawn:
            assert chart.locator(".role-mark.mark-symbol > path").count() >= 2
            assert not re.search("NaN|undefined", chart.locator("svg.marks").inner_html())
            assert HOSTILE in chart.text_content()
        legend = drawn[1].locator(".role-legend-label").all_text_contents()
        assert sorted(legend) == ["block*.bias", "block*.weight", "end", "start"]
        assert visit.page.locator("img").count() == 0
        assert visit.page.evaluate("document.documentElement.scrollWidth") <= 800
