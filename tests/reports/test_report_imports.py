"""The pages of imported grids: shallow curves, large sizes, one seed."""

import math
import re

import numpy as np
import polars as pl
import pytest

from explorer.reports import Report, regrouping
from explorer.reports.regrouping import sections
from explorer.text.numbers import size_texts
from tests.reports.test_report import LRS
from tests.reports.test_report_page import assert_drawn
from tests.reports.test_report_use import imported
from tests.support import scaling_grids
from tests.support.planted import tables

ITEMS = """marks => marks.map(mark => mark.__data__)
    .map(({ datum, fill, y, tooltip }) => ({ ...datum, fill, height: y, tooltip }))"""


def items(page, chart, kind):
    found = page.locator(f"[data-name$={chart}] .role-mark.mark-{kind} path").evaluate_all(ITEMS)
    return [item for item in found if item.get("tooltip")]


@pytest.mark.slow
def test_a_language_models_grid_shows_its_optima_and_its_blow_ups(show, tmp_path):
    runs = scaling_grids.grid(["N", "D"], np.random.default_rng(0), noise=0.001, batches=[256])
    # Real grids spell one lr in several ways.
    digits = pl.when(pl.col("D") > 1e10).then(pl.col("lr").round_sig_figs(3)).otherwise("lr")
    found = tables(scaling_grids.imported(tmp_path, runs.with_columns(lr=digits), ["N", "D"]))
    with show(found) as visit:
        assert_drawn(visit)
        page = visit.page
        cells = pl.DataFrame(items(page, "heat_map", "rect"))
        blown = cells.filter(band="blown up")
        assert set(blown["loss"]) == {"6.6"} and blown.height == (runs["loss"] == 6.6).sum()
        assert f"{blown.height} blew up" in page.inner_text("#counts")
        sound = cells.filter(~pl.col("fill").is_in(blown["fill"].implode()))
        assert sound.height + blown.height == runs.height
        for row in sound.partition_by("method", "at"):
            assert row["fill"].n_unique() >= 4 and row["loss"].n_unique() >= row.height - 2
        assert cells["lr_text"].n_unique() == len(scaling_grids.LRS)
        table = page.locator("table").last.text_content()
        assert "1.95e-3" in set(cells["lr_text"]) and "1.95e-3" in table

        points = pl.DataFrame(items(page, "loss_curves", "symbol"))
        assert set(points.filter(loss="6.6")["mark"]) == {"above the scale"}
        for line in points.filter(mark="on the scale").partition_by("panel", "at"):
            assert line["height"].max() - line["height"].min() > 15

        formula = page.locator(".said .formula").first
        assert formula.locator("sup").count() == 2 and "^" not in page.inner_text(".said")
        assert formula.evaluate("formula => formula.getClientRects().length") == 1
        assert formula.bounding_box()["height"] < 35
        text = page.text_content("#tasks")
        assert "D=1e11" in text and not re.search(
            r"\d{7}|e\+|edge exponent", page.inner_text("#tasks")
        )


@pytest.mark.slow
@pytest.mark.parametrize("diverges", [False, True])
def test_one_seed_gets_only_the_notes_that_apply(show, tmp_path, diverges):
    sizes = 1073741824, 214663680, 59968512, 1073741825
    rows = [
        (name, size, lr, 3 + (math.log10(lr) + 2) ** 2 / 9 + (name == "sgd") / 99)
        for name in ("adam", "sgd")
        for size in sizes
        for lr in LRS
    ]
    rows = [
        (*row, math.nan if diverges and (row[0], row[2]) == ("sgd", 1) else loss)
        for *row, loss in rows
    ]
    found = imported(
        tmp_path, rows, ["opt", "N", "lr", "val"], lr="lr", loss="val", by=["opt", "N"]
    )
    with show(found) as visit:
        page = visit.page
        page.evaluate("document.querySelector('.cautions').remove()")
        text = page.inner_text("#tasks")
        absent = "95%|[mM]edian|best seed|half of the seeds|†|≥|failed|not run|not learned"
        assert not re.search(absent + "|edge|diverged" * (not diverges), text)
        said = page.inner_text("dt:text('Where it diverges') + dd")
        assert ("for sgd between lr 1e-1 and 1" in said) == diverges
        assert f"makes {'adam' if diverges else 'any of the methods'} blow up" in said
        names = page.locator("table").last.locator("tbody").first.locator("td:first-of-type")
        assert names.all_inner_texts() == ["6e7", "2.15e8", "1.073741824e9", "1.073741825e9"]


def test_two_sizes_never_read_alike():
    sizes = [1e11, 4_000_000_000, 1.0004e9, 1.0001e9, 1e9, 2**60, 2**60 + 1, 512, None, "7B"]
    texts = size_texts(sizes)
    assert list(map(texts.get, sizes[:5])) == ["1e11", "4e9", "1.0004e9", "1.0001e9", "1e9"]
    assert len(set(texts.values())) == len(texts) == 7


def test_labels_and_cautions_have_short_sizes_in_order(tmp_path):
    rows = [
        (size, tokens, lr, 3 + math.log10(lr) / 9)
        for size in (1073741824, 214663680, 59968512)
        for tokens in (100_000_000_000, 22_700_000_001, 4_000_000_000)
        for lr in LRS
    ]
    found = imported(tmp_path, rows, ["N", "D", "lr", "val"], lr="lr", loss="val", by=["N", "D"])
    assert found.scaling["method_label"].to_list() == ["D=4e9", "D=2.27e10", "D=1e11"]
    assert "(D=4e9 at N 6e7; D=4e9 at N 2.15e8; …)" in found.cautions[0]


def test_sizes_that_are_written_with_units_are_in_order(tmp_path):
    sizes = ["70M", "410M", "1B", "1.4B"]
    rows = [(size, lr, 3 + math.log10(lr) / 9) for size in sizes for lr in LRS]
    [section] = sections(
        imported(tmp_path, rows, ["size", "lr", "val"], lr="lr", loss="val", by="size")
    )
    assert [landscape.method for landscape in section.landscapes] == sizes
    assert list(section.by_place) == [f"size {size}" for size in sizes]


@pytest.mark.slow
def test_the_laws_of_many_methods_keep_the_best_and_say_what_is_left_out(tmp_path, monkeypatch):
    runs = scaling_grids.grid(["N"], np.random.default_rng(0), batches=[256])
    runs = pl.concat(
        runs.with_columns(pl.col("loss") - index / 10, method=pl.lit(f"m{index:02}"))
        for index in range(14)
    )
    found = tables(scaling_grids.imported(tmp_path, runs, ["method", "N"]))
    page = Report(found).page("many")
    laws = page[page.index("Each optimum is fitted") : page.index("Each panel shows one axis")]
    assert set(re.findall(r"\bm\d\d\b", laws)) == {f"m{index:02}" for index in range(2, 14)}
    assert "the laws of the 12 best-ranked of 14 methods" in page and "shows no laws" not in page
    monkeypatch.setattr(regrouping, "MOST_LAWS", 13)
    page = Report(found).page("many")
    assert "over 13 landscapes shows no laws" in page and "Each optimum is fitted" not in page
