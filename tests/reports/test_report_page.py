"""The page in a real browser with no network."""

import math
import re

import polars as pl
import pytest
import yaml

import explorer
from tests.reports.test_report import LRS, by_lr, cursed
from tests.support.building import SPACE
from tests.support.planted import plant, tables
from tests.support.sweeps import sweep_locally, sweep_planted

HOSTILE = ["</script><b>", 'it\'s "a.b[0]" \\ {{ 7 }} <!--', "<img src=x>&amp;"]


def choose(page, selector, value):
    page.select_option(selector, value)
    page.wait_for_selector("body[data-drawn]")


def assert_drawn(visit):
    page = visit.page
    if page.locator("#task").count():
        choose(page, "#task", "all")
    drawn = page.locator(".chart:visible").all()
    assert len(drawn) >= 2
    for chart in drawn:
        marks = chart.locator(".role-mark.mark-symbol > path, .role-mark.mark-rect > path")
        assert marks.count() or "every trial failed" in chart.text_content()
        assert not re.search("NaN|undefined", chart.locator("svg.marks").inner_html())
    assert not re.search(r"\b(None|nan)\b", page.inner_text("#tasks"))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert visit.complaints == []
    assert visit.requests == []


def cells_of(page):
    return (
        page.locator("[data-name$=heat_map]:visible")
        .first.locator(".role-mark.mark-rect")
        .first.locator("path")
    )


STORES = {
    "one trial": (lambda trial: 0.1, {}),
    "all diverged": (lambda trial: math.nan, {"lr": LRS, "memory": [2, 4], "initial": math.inf}),
    "all failed": (lambda trial: None, {"lr": LRS, "memory": [2, 4]}),
    "all zero": (lambda trial: 0.0, {"lr": LRS, "target": 0.0, "baseline": 0.0, "seeds": 3}),
    "one memory, negative": (by_lr(0.0, -3.0, -1e-9, 1e30, None), {"lr": LRS, "target": -1.0}),
    "memory zero": (cursed, {"task": "copy", "memory": [0, 2, 9, 30], "lr": LRS, "seeds": 3}),
    "40 methods": (
        cursed,
        {"architecture": {"name": "gru", "hidden": list(range(1, 41))}, "memory": [2, 4]},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("loss_of", "space"), STORES.values(), ids=STORES.keys())
def test_awkward_stores_draw(show, tmp_path, loss_of, space):
    with show(tables(plant(tmp_path / "store", loss_of, **space))) as visit:
        assert_drawn(visit)


def test_the_page_shows_every_cell_and_says_what_made_it(show, tmp_path):
    found = tables(plant(tmp_path / "store", cursed, lr=LRS, memory=[1, 10, 100, 1000]))
    with show(found, width=800) as visit:
        assert_drawn(visit)
        page = visit.page
        shrunk = "svg => svg.clientWidth / svg.getAttribute('width')"
        assert all(it.evaluate(shrunk) > 0.85 for it in page.locator("svg.marks").all())
        assert page.inner_text("#counts") == "20 trials · 10 diverged · 0 failed"
        assert page.locator("h3").all_inner_texts()[:3] == ["Findings", "Ranking", "Landscapes"]
        assert "too few seeds" in page.inner_text(".cautions")
        assert yaml.safe_load(page.inner_text("pre.space")) == found.manifests[0].source
        boxes = [cell.bounding_box() for cell in cells_of(page).all()]
        assert len({(round(box["x"]), round(box["y"])) for box in boxes}) == 20
        assert all(box["width"] > 20 and box["height"] > 20 for box in boxes)
        # This cell's centre lies under the mark of the best lr.
        cells_of(page).nth(3).hover(force=True)
        assert "1 completed" in page.inner_text("#tooltip")
        with page.expect_download() as download:
            page.click("text=sensitivity.csv")
        saved = pl.read_csv(download.value.path())
        assert saved["basin_width"].to_list() == found.sensitivity["basin_width"].to_list()


@pytest.mark.slow
def test_a_click_shows_that_cells_training_curves(show, tmp_path):
    space = {"architecture": "linear_rnn", "lr": [1e-3, 1e-2, 1e3], "seeds": 3, "memory": [2, 4]}
    sweep_locally(SPACE | space | {"training": {"steps": 40}}, tmp_path / "store")
    sql = "SELECT loss FROM trials WHERE memory = 4 AND lr = 0.01 ORDER BY seed"
    losses = explorer.query(tmp_path / "store", sql)["loss"].to_list()
    with show(tables(tmp_path / "store")) as visit:
        page, panel = visit.page, visit.page.locator("#training")
        assert panel.is_hidden()
        cells_of(page).nth(4).click(force=True)
        page.wait_for_selector("#training .mark-line path")
        assert panel.locator("b").inner_text() == "linear_rnn · sgd, memory 4, lr 1e-2"
        assert panel.locator(".role-mark.mark-line path").count() == 3
        dots = panel.locator(".role-mark.mark-symbol path")
        shown = dots.evaluate_all("dots => dots.map(dot => dot.__data__.datum.final)")
        assert shown == pytest.approx(losses, rel=5e-3)
        cells_of(page).nth(5).click(force=True)
        page.wait_for_selector("#training [aria-label*=diverged]")
        ends = explorer.query(
            tmp_path / "store",
            "SELECT diverged_step FROM trials WHERE memory = 4 AND lr > 1 ORDER BY seed",
        )
        crosses = panel.locator("[aria-label*=diverged]").evaluate_all(
            "all => all.map(it => it.__data__.datum.diverged_step)"
        )
        assert crosses == ends["diverged_step"].to_list()
        assert f"3 of 3 seeds diverged, at step {min(crosses)}" in panel.locator("b").inner_text()
        page.keyboard.press("Escape")
        assert panel.is_hidden()
        assert_drawn(visit)


@pytest.mark.slow
def test_the_selectors_choose_a_task_and_whose_optimizers_lie_side_by_side(show, tmp_path):
    space = {
        "task": ["copy", "adding"],
        "architecture": ["gru", "lru"],
        "optimizer": ["sgd", "adam"],
    }
    with show(tables(plant(tmp_path / "store", cursed, lr=LRS, memory=[2, 4], **space))) as visit:
        page = visit.page
        assert page.locator("#tasks h2:visible").all_inner_texts() == ["copy"]
        choose(page, "#task", "1")
        assert page.locator("#tasks h2:visible").all_inner_texts() == ["adding"]
        choose(page, "[data-shows=groups-2]", "2")
        legend = page.locator("#groups-2 .chart:visible .role-legend-label").all_text_contents()
        assert [text for text in legend if "·" in text] == ["lru · sgd", "lru · adam"]
        assert_drawn(visit)


@pytest.mark.slow
def test_a_tuned_sweep_shows_what_mattered(show, tmp_path):
    tune = {"ranges": {"momentum": {"min": 0, "max": 0.9}}, "rounds": 4, "seeds": 1}
    sweep_planted(SPACE | {"lr": LRS, "tune": tune}, tmp_path / "store", cursed)
    with show(tables(tmp_path / "store")) as visit:
        assert_drawn(visit)
        assert "momentum" in visit.page.locator("h3:text('Importance') ~ figure").text_content()
        assert "momentum=" in visit.page.locator("table").last.inner_text()


@pytest.mark.slow
def test_imported_scores_leave_out_what_they_lack(show, tmp_path):
    scores = [0.2, 0.9, 0.88, -0.5, math.nan]
    runs = [(label, *run) for label in HOSTILE for run in zip(LRS, scores, strict=True)]
    pl.DataFrame(runs, ["<i>", "lr", "a.b[0]"], orient="row").write_csv(tmp_path / "runs.csv")
    flags = {"lr": "lr", "loss": "a.b[0]", "by": "<i>", "maximize": True}
    explorer.import_results(tmp_path / "runs.csv", store=tmp_path / "store", **flags)
    with show(tables(tmp_path / "store")) as visit:
        assert_drawn(visit)
        page = visit.page
        text = page.inner_text("#tasks")
        assert "reaches a tuned a.b[0] of 0.9" in text
        assert not re.search("memory|horizon|Scaling|Probes|Click a cell|stricter|baseline", text)
        assert all(
            label in page.locator("[data-name$=heat_map]").text_content() for label in HOSTILE
        )
        assert page.locator("img, i").count() == 0
        assert "--maximize" in page.inner_text("pre.commands")


@pytest.mark.slow
def test_the_page_states_its_axis_filter_and_target(show, tmp_path):
    space = {"architecture": {"name": "lru", "hidden": [8, 16]}, "memory": [2, 4], "lr": LRS}
    folder = plant(tmp_path / "store", cursed, **space)
    found = tables(folder, against="architecture_hidden", where="lr < 0.5", target=0.25)
    with show(found) as visit:
        assert_drawn(visit)
        assert all(text in visit.page.inner_text("header") for text in ("lr < 0.5", "0.25"))
        assert "Scaling with hidden" in visit.page.inner_text("main")
        command = visit.page.inner_text("pre.commands")
        assert command.endswith("--where 'lr < 0.5' --target 0.25 --against architecture_hidden")


@pytest.mark.slow
def test_labels_stay_text(show, tmp_path):
    labels = [*HOSTILE, "long" * 50]
    architectures = [
        {"name": "lru", "hidden": i + 1, "label": label} for i, label in enumerate(labels)
    ]
    space = {"task": {"name": "copy", "label": HOSTILE[0]}, "architecture": architectures}
    found = tables(plant(tmp_path / "store", cursed, lr=LRS, memory=[1, 10, 100], **space))
    with show(found, title=HOSTILE[0]) as visit:
        assert_drawn(visit)
        page = visit.page
        assert page.title() == page.inner_text("h1") == page.inner_text("main h2") == HOSTILE[0]
        assert page.locator("img, h1 b, h2 b, dl b, table b, figure b, pre b").count() == 0
        for place in page.locator(".chart, table:not(.pairs), .findings").all():
            assert all(label in place.text_content() for label in HOSTILE)
