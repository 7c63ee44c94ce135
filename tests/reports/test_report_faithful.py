"""What leaves the page, or is seen on a phone or on paper, is what the page shows."""

import base64
import itertools
import math
import re
from xml.etree import ElementTree

import polars as pl
import pytest

import explorer
from tests.reports.atlas import ATLAS, narrowing, plant_with_history
from tests.reports.test_report import LRS
from tests.reports.test_report_page import cells_of, choose
from tests.reports.test_report_use import FIELD, imported, planted
from tests.support.browser import opened
from tests.support.planted import plant, tables
from tests.support.sweeps import run_locally

pytestmark = pytest.mark.slow
SVG = "{http://www.w3.org/2000/svg}"
# How many pixels of a PNG have exactly this colour.
PIXELS = """async ([source, colour]) => {
    const image = Object.assign(new Image(), { src: source });
    await image.decode();
    const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
    canvas.drawImage(image, 0, 0);
    const { data } = canvas.getImageData(0, 0, image.width, image.height);
    return data.filter((_, i) => i % 4 == 0 && colour.every((own, k) => data[i + k] == own)).length;
}"""
# The cells that can be seen in part only: past the right edge, or under the pinned names.
CUT_CELLS = """scroller => {
    const left = scroller.querySelector("tbody th").getBoundingClientRect().right;
    const { right } = scroller.getBoundingClientRect();
    return [...scroller.querySelectorAll("tbody td")].filter(cell => {
        const text = document.createRange();
        text.selectNodeContents(cell);
        const box = text.getBoundingClientRect();
        const isCut = [left, right].some(edge => box.left < edge - 1 && box.right > edge + 1);
        return isCut && getComputedStyle(cell).opacity > 0;
    }).map(cell => cell.textContent);
}"""
# A browser breaks columns by the same rules as pages, and a script can see where. The size is that
# of Letter paper in landscape, less the margins.
AS_PAGES = """() => {
    Object.assign(document.body.style, {
        width: "980px", height: "718px", margin: 0,
        columns: "980px", columnGap: 0, columnFill: "auto",
    });
    dispatchEvent(new Event("beforeprint"));
    const shown = "h2, h3, h4, .chart svg, tbody tr, dd, pre";
    const nodes = [...document.querySelectorAll(shown)].filter(node => node.checkVisibility());
    return nodes.map(node => {
        const box = node.getClientRects()[0];
        return [node.tagName, Math.floor((box.left + 1) / 980), box.bottom, node.textContent];
    });
}"""


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    return tables(plant(tmp_path_factory.mktemp("field"), planted, **FIELD))


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path()


def downloaded(page, name):
    return pl.read_csv(saved(page, page.get_by_role("button", name=name)))


def column(table, heading):
    index = table.locator("thead th").all_inner_texts().index(heading)
    return table.locator(f"tbody tr > :nth-child({index + 1})").all_inner_texts()


def test_saved_charts_and_downloads_are_what_the_page_displays(show, field):
    with show(field) as visit:
        page, figure = visit.page, visit.page.locator("[data-name$=tuned_loss]")
        lines = figure.locator(".role-mark.mark-line path")

        def pixels_of_each_method():
            image = base64.b64encode(saved(page, figure.locator("[value=png]")).read_bytes())
            colours = (bytes.fromhex(line.get_attribute("stroke")[1:]) for line in lines.all())
            source = f"data:image/png;base64,{image.decode()}"
            return [page.evaluate(PIXELS, [source, list(colour)]) for colour in colours]

        before = pixels_of_each_method()
        figure.locator(".role-legend-label >> text=gru").click()
        shown = lines.evaluate_all("lines => lines.map(line => +getComputedStyle(line).opacity)")
        image = ElementTree.parse(saved(page, figure.locator("[value=svg]")))
        groups = (own for own in image.iter(f"{SVG}g") if "mark-line" in own.get("class", ""))
        assert [float(group[0].get("opacity", 1)) for group in groups] == shown == [0.08, 1, 0.08]
        kept = [now / then for now, then in zip(pixels_of_each_method(), before, strict=True)]
        assert kept[1] > 0.9 and max(kept[0], kept[2]) < 0.2

        ranking = page.locator("#task-1-ranking ~ .scrolls table").first
        rows = downloaded(page, "ranking.csv").sort("loss_rank", "rank")
        assert rows["method_label"].to_list() == [
            name.strip() for name in column(ranking, "method")
        ]
        lrs = [None if text == "–" else float(text) for text in column(ranking, "best lr")]
        assert rows["best_lr"].to_list() == lrs == [0.01, None, None]
        losses = [float(text.split()[0]) for text in column(ranking, "tuned loss")]
        assert rows["best_loss"].to_list() == pytest.approx(losses, rel=5e-3)
        curves = downloaded(page, "sensitivity.csv")
        assert curves["best_lr"].to_list() == field.sensitivity["advised_lr"].to_list()
        assert curves["best_lr"].count() < field.sensitivity["best_lr"].count()
        markdown = saved(page, page.get_by_role("button", name="results.md")).read_text("utf-8")
        assert f"**{column(ranking, 'tuned loss')[0].split()[0]}**" in markdown


def test_an_imports_downloads_have_its_own_names_and_no_empty_column(show, tmp_path):
    rows = [
        (name, tokens, lr, 1 - abs(math.log10(lr) + 2) / 5)
        for name in "ab"
        for tokens in (10, 100)
        for lr in LRS
    ]
    flags = {"lr": "eta", "loss": "acc", "by": "alg", "memory": "tokens", "maximize": True}
    with show(imported(tmp_path, rows, ["alg", "tokens", "eta", "acc"], **flags)) as visit:
        points, curves = (
            downloaded(visit.page, f"{name}.csv") for name in ("points", "sensitivity")
        )
    assert sorted(points.select("alg", "tokens", "eta", "acc").rows()) == sorted(rows)
    assert curves.select("best_eta", "best_acc").unique().rows() == [(0.01, 1)]
    for frame in points, curves:
        assert not {"memory", "loss", "best_loss"} & set(frame.columns)
        assert all(set(values) - {None, ""} for values in frame)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_cell_counts_all_its_seeds_and_leaves_the_map_in_sight(show, tmp_path, width):
    def loss_of(trial):
        return math.nan if trial.seed in (2, 8, 10) else 0.1

    found = tables(plant_with_history(tmp_path / "store", loss_of, lr=LRS, memory=[2, 4], seeds=11))
    with show(found, width=width) as visit:
        page, panel = visit.page, visit.page.locator("#training")
        cells_of(page).last.click(force=True)
        page.wait_for_selector("#training .mark-line path")
        assert panel.locator("b").inner_text().endswith("3 of 11 seeds diverged, at step 5 to 13")
        assert "10 of the 11 seeds are drawn" in panel.inner_text()
        ends = panel.locator(".role-mark.mark-rule line").evaluate_all(
            """lines => lines.map(line => line.__data__)
                .filter(line => line.datum.diverged_step && line.x < line.x2 && line.y > line.y2)
                .map(line => line.datum.diverged_step)"""
        )
        assert ends == [5, 11, 13]
        above, below = (
            page.locator("[data-name$=heat_map] svg").bounding_box(),
            panel.bounding_box(),
        )
        assert above["y"] >= 0 and above["y"] + above["height"] <= below["y"]
        assert below["y"] + below["height"] <= 901 and visit.complaints == []


def test_the_chosen_methods_survive_a_reload_and_going_back(show, field):
    with show(field) as visit:
        page, picker = visit.page, visit.page.locator("[data-pairs]")

        def view():
            page.wait_for_selector("body[data-drawn]")
            menus = page.locator("select").evaluate_all("menus => menus.map(menu => menu.value)")
            return menus, picker.locator("tbody").inner_text()

        first = view()
        picker.get_by_label("First").select_option("gru · sgd")
        picker.get_by_label("Second").select_option("lru · sgd")
        choose(page, "[data-shows=groups-1]", "1")
        chosen = view()
        assert chosen[1] != first[1]
        page.click(".contents >> text=Ranking")
        page.reload()
        assert view() == chosen and page.is_visible("[data-name$=loss_curves]")
        picker.get_by_label("Second").select_option("rnn · sgd")
        assert view() != chosen
        page.go_back()
        picker.locator("td:text('0.00 | 3.00')").wait_for()
        assert view() == chosen


def test_on_a_phone_a_hover_or_a_tap_shows_the_value_on_the_screen(show, tmp_path):
    architecture = [{"name": "lru", "label": "a rather long name for a method " * 2}, "gru"]
    found = tables(plant(tmp_path / "store", planted, **FIELD | {"architecture": architecture}))
    with show(found, width=390, touch=True) as visit:
        page, tooltip = visit.page, visit.page.locator("#tooltip")
        points = page.locator("[data-name$=tuned_loss] .role-mark.mark-symbol path")
        for mark in cells_of(page).first, cells_of(page).last, points.nth(2), points.last:
            mark.scroll_into_view_if_needed()
            box, facts = mark.bounding_box(), mark.evaluate("mark => mark.__data__.tooltip")
            for point_at in page.touchscreen.tap, page.mouse.move:
                point_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
                tooltip.wait_for()
                assert tooltip.locator("dd").all_text_contents() == list(facts.values())
                shown = tooltip.bounding_box()
                assert 0 <= shown["x"] <= 390 - shown["width"]
                assert 0 <= shown["y"] <= 900 - shown["height"]
                page.touchscreen.tap(2, 2)
                tooltip.wait_for(state="hidden")


def test_the_verdicts_keep_their_names_in_sight_and_cut_no_number(browser, tmp_path):
    result = run_locally(tmp_path, "compare", "--optimizer", "muon")  # the field has its trials
    assert result.exit_code == 0, result.exception
    (file,) = (tmp_path / "reports").iterdir()
    with opened(browser, file, width=1024, touch=True) as visit:
        page, scroller = visit.page, visit.page.locator(".verdicts .scrolls")
        name = scroller.locator("th:text('against adamw')").first
        for width in 1024, 390:
            page.set_viewport_size({"width": width, "height": 900})
            for offset in 0, 130, 275, 9999:
                scroller.evaluate("(scroller, offset) => scroller.scrollTo(offset, 0)", offset)
                page.evaluate("new Promise(requestAnimationFrame)")
                page.evaluate("new Promise(requestAnimationFrame)")
                assert name.bounding_box()["x"] == pytest.approx(
                    scroller.bounding_box()["x"], abs=1
                )
                assert scroller.evaluate(CUT_CELLS) == []
        assert scroller.evaluate("scroller => scroller.scrollLeft") > 300
        verdict = scroller.locator("tr", has=page.locator("th:text('against adamw')")).first
        verdict.locator("td").last.tap()
        assert "adamw has" in page.inner_text("#tooltip:visible")


def test_a_printout_has_whole_charts_under_their_headings_and_every_method(show, tmp_path):
    space = ATLAS | {"architecture": ATLAS["architecture"][:5], "memory": [16, 64], "lr": LRS}
    found = tables(plant(tmp_path / "store", narrowing, task=["copy", "adding"], **space))
    methods = set(found.sensitivity["method_label"])
    with show(found) as visit:
        page = visit.page
        charts = page.locator(".chart svg").count()
        page.pdf()
        assert page.locator(".chart svg").count() == charts
        page.emulate_media(media="print")
        parts = page.evaluate(AS_PAGES)
        assert all(bottom <= 719 for tag, _, bottom, _ in parts if tag == "svg")
        for (tag, sheet, _, text), following in itertools.pairwise(parts):
            assert not re.fullmatch(r"H\d", tag) or following[1] == sheet, text
        for name in "heat_map", "side_by_side":
            printed = "".join(page.locator(f"[data-name*={name}] svg:visible").all_text_contents())
            assert all(method in printed for method in methods)
        assert page.locator("[data-name$=heat_map] svg:visible").count() == 5
        assert "This printout has one of the 2 tasks" in page.inner_text("header")


@pytest.mark.parametrize("form", ["svg", "png", "pdf"])
def test_figures_keep_any_label_as_text(browser, tmp_path, capfd, form):
    labels = {"constructor": "constructor", "__proto__": "__proto__", "\x1b[31mred": r"\x1b[31mred"}
    rows = [(name, lr, (math.log10(lr) + 2) ** 2 + 0.1) for name in labels for lr in LRS]
    imported(tmp_path, rows, ["method", "lr", "v\x07al"], lr="lr", loss="v\x07al", by="method")
    file = explorer.report(
        tmp_path / "store", tmp_path / "page.html", figures=tmp_path / "out", figure_format=form
    )
    images = list((tmp_path / "out").glob(f"*.{form}"))
    assert len(images) == 3 and "Error" not in capfd.readouterr().err
    if form == "svg":
        for image in images:
            texts = {text.strip() for text in ElementTree.parse(image).getroot().itertext()}
            assert set(labels.values()) <= texts
        with opened(browser, file) as visit:
            lines = visit.page.locator("[data-name*=side_by_side] .role-mark.mark-line path")
            assert lines.count() == 3 and visit.complaints == []
