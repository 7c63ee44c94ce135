"""What a reader does with the page, in a real browser."""

import math
import random
import re
from xml.etree import ElementTree

import polars as pl
import pytest
from axe_playwright_python.sync_playwright import Axe

import explorer
from tests.reports.test_report import LRS
from tests.reports.test_report_page import assert_drawn, cells_of, choose
from tests.support.building import SPACE
from tests.support.planted import plant, tables
from tests.support.sweeps import sweep_locally

pytestmark = pytest.mark.slow
FIELD = {"architecture": ["rnn", "gru", "lru"], "lr": LRS, "memory": [2, 20, 200], "seeds": 3}
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll('.chart svg text')]
    .filter(it => it.getScreenCTM() && it.getBoundingClientRect().width)
    .map(it => [parseFloat(getComputedStyle(it).fontSize), it.getScreenCTM()])
    .map(([size, { a, b }]) => size * Math.hypot(a, b)))"""


def planted(trial):
    """The LRU always learns, the GRU loses its basin, and the RNN never has one."""
    highest = {"lru": 0.1, "gru": 0.03 / trial.curve.memory, "rnn": 0}[
        trial.curve.architecture.name
    ]
    if trial.lr > 0.5:
        return math.nan
    away = abs(math.log10(trial.lr) + 2) / 100 + trial.seed / 1000
    return away + (0.001 if 1e-3 <= trial.lr <= highest else 1.0)


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    return tables(plant(tmp_path_factory.mktemp("field"), planted, **FIELD))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    space = {"task": ["copy", "adding"], "architecture": ["gru", "min_gru"], "memory": [2, 4]}
    sweep_locally(SPACE | space | {"lr": [1e-3, 1e-2], "training": {"steps": 20}}, folder)
    return tables(folder)


def imported(tmp_path, rows, columns, **flags):
    pl.DataFrame(rows, columns, orient="row").write_csv(tmp_path / "runs.csv")
    explorer.import_results(tmp_path / "runs.csv", store=tmp_path / "store", **flags)
    return tables(tmp_path / "store")


@pytest.mark.parametrize("width", [1440, 390])
def test_the_first_screen_has_the_answer_and_all_text_is_legible(show, field, width):
    with show(field, width=width) as visit:
        page = visit.page
        loss, width, advice = page.locator(".said p").all_inner_texts()
        assert loss.startswith("At memory 200, in tuned loss, lru · sgd is better than rnn · sgd")
        assert width.startswith("In basin width, lru · sgd is wider than")
        assert "use learning rate (lr) 1e-2" in advice
        assert "The basin collapses for gru · sgd" in page.inner_text("#tasks")
        picture = page.locator("[data-name$=basins] svg").bounding_box()
        assert picture["y"] + picture["height"] < 844
        assert "Memory is the steps" in page.inner_text("#tasks")
        assert page.evaluate(SMALLEST_TEXT) >= 9.5
        assert_drawn(visit)


def test_three_columns_print_legibly(show, field):
    with show(field) as visit:
        paper = re.search(rb"/MediaBox \[0 0 ([\d.]+)", visit.page.pdf(prefer_css_page_size=True))
        visit.page.emulate_media(media="print")
        visit.page.set_viewport_size(
            {"width": round(float(paper[1]) * 96 / 72 - 76), "height": 700}
        )
        assert visit.page.evaluate(SMALLEST_TEXT) >= 8  # 6 points


def test_axe_finds_nothing_serious(show, field, trained):
    for found in field, trained:
        with show(found) as visit:
            if found is trained:
                cells_of(visit.page).first.click(force=True)
                visit.page.wait_for_selector("#training .mark-line path")
            violations = Axe().run(visit.page).response["violations"]
            serious = [
                (it["id"], it["nodes"][0]["html"][:200])
                for it in violations
                if it["impact"] in ("serious", "critical")
            ]
            assert serious == []


def test_a_method_that_learned_nothing_is_offered_no_lr(show, field):
    with show(field) as visit:
        page = visit.page
        ranking = page.locator("#task-1-ranking ~ .scrolls table").first
        column = ranking.locator("thead th").all_inner_texts().index("best lr")
        lrs = ranking.locator(f"tbody tr > :nth-child({column + 1})").all_inner_texts()
        assert lrs == ["1e-2", "–", "–"]
        assert "rnn" not in page.inner_text("dt:text('Which lr') + dd")
        assert "basin collapses by 200" in page.text_content("[data-name$=heat_map]")


def test_any_two_methods_can_be_compared(show, field):
    with show(field) as visit:
        picker = visit.page.locator("[data-pairs]")
        picker.get_by_label("First").select_option("gru · sgd")
        picker.get_by_label("Second").select_option("lru · sgd")
        picker.locator("td:text('0.00 | 3.00')").wait_for()
        assert "lru · sgd is wider, by 3.00" in picker.locator("tbody tr").last.inner_text()
        assert "not matched" not in picker.inner_text()


def test_a_chart_is_saved_by_keyboard_under_a_telling_name(show, field):
    with show(field) as visit:
        saved = {}
        for form in "svg", "png":
            with visit.page.expect_download() as download:
                visit.page.locator(f"[data-name$=heat_map] button[value={form}]").press("Enter")
            assert download.value.suggested_filename == f"report-teacher_student-heat_map.{form}"
            saved[form] = download.value.path().read_bytes()
        assert ElementTree.fromstring(saved["svg"]).tag.endswith("svg")
        assert saved["png"].startswith(b"\x89PNG")


def test_a_line_has_a_tooltip_nearby_and_its_legend_picks_it_out(show, field):
    with show(field) as visit:
        page, chart = visit.page, visit.page.locator("[data-name$=basin_width] .chart")
        chart.scroll_into_view_if_needed()
        box = chart.locator(".role-mark.mark-symbol path").last.bounding_box()
        page.mouse.move(box["x"] - 35, box["y"] + 8)
        assert "lru · sgd" in page.inner_text("#tooltip:visible")
        chart.locator(".role-legend-label >> text=gru").click()
        shown = """all => all.filter(it => getComputedStyle(it).opacity > 0.5)
            .map(it => it.__data__.datum.method)"""
        assert chart.locator(".role-mark.mark-line path").evaluate_all(shown) == ["gru · sgd"]
        page.keyboard.press("Enter")
        assert len(chart.locator(".role-mark.mark-line path").evaluate_all(shown)) == 3


def test_the_address_keeps_the_task_and_the_old_tasks_curves_go(show, trained):
    with show(trained) as visit:
        page = visit.page

        def shown():
            page.wait_for_selector("body[data-drawn]")
            return page.locator("#tasks h2:visible").all_inner_texts()

        assert page.locator(".overview thead th").all_inner_texts()[3:] == ["copy", "adding"]
        assert (
            page.locator("[data-name$=accuracy]:visible, [data-name*=width_by]:visible").count()
            == 3
        )
        page.locator("[data-name$=heat_map]:visible path[tabindex='0']").focus()
        for key in "ArrowRight", "ArrowUp", "Enter":
            page.keyboard.press(key)
        page.wait_for_selector("#training b:text('gru · sgd, memory 4, lr 1e-2')")
        choose(page, "#task", "1")
        assert page.is_hidden("#training")
        page.click(".contents:visible >> text=Ranking")
        page.reload()
        assert shown() == ["adding"] and page.url.endswith("#task-2-ranking")
        page.click(".contents:visible >> text=Provenance")
        page.reload()
        assert shown() == ["adding"]
        for _ in range(3):
            page.go_back()
        page.wait_for_selector("h2:text('copy'):visible")
        assert shown() == ["copy"] and visit.complaints == []


def test_an_import_of_sizes_and_tokens_says_how_the_best_lr_scales(show, tmp_path):
    budgets = {1: [1, 100, 1e4, 1e8], 10: [3, 300, 3e4]}
    rows = [
        (
            size,
            tokens,
            lr,
            math.nan if k == 3 else 3 - size / 10 - math.log10(tokens) / 100 + k * k / 9,
        )
        for size, own in budgets.items()
        for tokens in own
        for k in range(-2, 4)
        for lr in [float(f"{1e-6 * tokens**0.5 * 2**k:.4g}")]
    ]
    flags = {"lr": "peak", "loss": "val", "by": "size", "memory": "tokens"}
    with show(imported(tmp_path, rows, ["size", "tokens", "peak", "val"], **flags)) as visit:
        page = visit.page
        assert page.inner_text(".said p").startswith("The best peak follows 1e-6 · size")
        assert page.locator(".said sup").all_inner_texts() == ["0.000", "0.500"]
        assert "memory" not in page.inner_text("#tasks")
        assert page.locator("table").last.locator("th").first.inner_text() == "size"
        cells = page.locator("[data-name$=heat_map] .role-mark.mark-rect").first.locator("path")
        bands = page.locator("[data-name$=heat_map] .role-mark.mark-rect path").evaluate_all(
            "all => all.map(it => it.__data__.datum.band)"
        )
        assert cells.count() == 24 and "not run" not in bands
        assert "5.66e-6between 4e-6 and 8e-6" in page.locator("table").last.text_content()
        assert_drawn(visit)


def test_imported_tasks_with_no_target_are_summed_up_and_dead_runs_look_dead(show, tmp_path):
    shapes = {
        "calm": [0.8, 0.9, 1, 0.9, 0.8],
        "touchy": [0, 0.1, 1, 0.1, 0],
        "middling": [0, 0.7, 1, 0.7, 0],
    }
    rows = [
        (task, name, lr, scale * score * (0.02 if (task, name) == ("b", "touchy") else 1))
        for task, scale in (("a", 1), ("b", 500))
        for name, scores in shapes.items()
        for lr, score in zip(LRS, scores, strict=True)
    ]
    flags = {"lr": "lr", "loss": "score", "by": "alg", "task": "env", "maximize": True}
    found = imported(tmp_path, rows, ["env", "alg", "lr", "score"], **flags)
    ranked = found.ranking.filter(task="a").select("alg", "rank", "relative_sensitivity").rows()
    assert ranked == [
        ("calm", 1, pytest.approx(0.12)),
        ("middling", 2, pytest.approx(0.52)),
        ("touchy", 3, pytest.approx(0.76)),
    ]
    with show(found) as visit:
        page = visit.page
        assert "mean rank in tuned loss over 2 tasks" in page.inner_text(".overview .said")
        assert page.locator(".overview tbody th").last.inner_text().strip() == "touchy"
        choose(page, "#task", "1")
        fills = cells_of(page).evaluate_all(
            "all => all.map(it => it.__data__).filter(it => it.datum.lr == 0.01).map(it => it.fill)"
        )
        assert len(fills) == 3 and len(set(fills)) == 2


@pytest.mark.parametrize("count", [15, 20])
def test_no_panel_is_dropped_silently(show, tmp_path, count):
    rng = random.Random(0)
    rows = [(m, at, lr, rng.random()) for m in "ab" for at in range(1, count + 1) for lr in LRS]
    flags = {"lr": "lr", "loss": "loss", "by": "m", "memory": "size"}
    with show(imported(tmp_path, rows, ["m", "size", "lr", "loss"], **flags)) as visit:
        text = visit.page.text_content("[data-name*=side_by_side]")
        is_noted = "show 18 of 20 values" in visit.page.inner_text("#tasks")
        assert (len(re.findall(r"size \d", text)), is_noted) == (min(count, 18), count > 18)
