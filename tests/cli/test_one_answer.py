"""The terminal, the page, its downloads and `query` show the same numbers, after added seeds."""

import itertools
import math
import re
import shlex
from contextlib import chdir

import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import explorer
from explorer.cli import app
from tests.support.browser import chromium, opened
from tests.support.building import SPACE
from tests.support.sweeps import planting, run_locally

pytestmark = pytest.mark.slow

# Each method's width, and its lowest loss.
METHODS = {"rnn": (1.5, 0.3), "gru": (3.0, 0.12), "lstm": (3.4, 0.1)}
CONTEST = SPACE | {
    "name": "contest",
    "architecture": list(METHODS),
    "memory": [4, 16],
    "lr": {"min": 1e-7, "max": 1, "per_decade": 3},
    "seeds": {"min": 4, "max": 11},
    "training": {"steps": 1},
}
NUMBER = r"[−-]?\d+\.?\d*(?:e-?\d+)?"


def loss_of(trial):
    name = trial.curve.architecture.name
    width, floor = METHODS.get(name, (2.0, 0.2))
    rng = np.random.default_rng([trial.seed, int(trial.curve.memory), *name.encode()])
    low, high, level = rng.normal([-3.5 - width / 2, -3.5 + width / 2, 0], 0.2)
    distance = (2 * math.log10(trial.lr) - low - high) / (high - low)
    return min(floor * math.exp(level) + (0.5 - floor) * distance**2, 1.9)


def assert_shows(text, value):
    """The first number in the text is the value, rounded to the digits that are shown."""
    shown = re.search(NUMBER, text)[0].replace("−", "-")
    digits, _, power = shown.partition("e")
    unit = 10.0 ** (int(power or 0) - len(digits.partition(".")[2]))
    assert abs(float(shown) - value) <= 0.5001 * unit, (text, value)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """The store also has an earlier sweep, with more seeds and another method."""
    folder = tmp_path_factory.mktemp("answer")
    earlier = CONTEST | {"name": "earlier", "architecture": ["gru", "lru"], "seeds": 13}
    with planting(loss_of):
        for space in earlier, CONTEST:
            (folder / "space.yaml").write_text(yaml.safe_dump(space))
            result = run_locally(folder, "sweep", "space.yaml", "--store", "store")
            assert result.exit_code == 0, result.exception
    return folder, result.stdout


@pytest.fixture(scope="module")
def found(swept):
    return {
        name: explorer.query(swept[0] / "store", f"SELECT * FROM {name}", sweep="contest")
        for name in ("sensitivity", "comparison", "verdicts", "ranking")
    }


@pytest.fixture(scope="module")
def curves(found):
    rows = found["sensitivity"].rows(named=True)
    return {(row["method_label"], row["memory"]): row for row in rows}


@pytest.fixture(scope="module")
def page(swept):
    with chromium() as browser, opened(browser, swept[0] / "reports/contest.html") as visit:
        yield visit.page


def test_the_tables_agree(found, curves):
    assert len({curve["seeds"] for curve in curves.values()}) > 1
    for table, loss, width, gap in (
        ("comparison", "best_loss", "basin_width", "basin_width_difference"),
        ("verdicts", "loss", "width", "difference"),
    ):
        assert found[table].height == 6
        for pair in found[table].rows(named=True):
            a, b = (curves[pair[f"method_label_{side}"], pair["memory"]] for side in "ab")
            for name, own, difference in (
                ("best_loss", loss, f"{loss}_difference"),
                ("basin_width", width, gap),
            ):
                assert (pair[f"{own}_a"], pair[f"{own}_b"]) == (a[name], b[name])
                assert pair[difference] == a[name] - b[name]
    for row in found["ranking"].rows(named=True):
        short, long = (curves[row["method_label"], memory] for memory in (4, 16))
        assert row["best_loss"] == long["best_loss"]
        assert row["mean_basin_width"] == (short["basin_width"] + long["basin_width"]) / 2


def test_the_terminal_agrees(swept, curves, page):
    losses, widths = (part.splitlines()[3:6] for part in swept[1].split("\n\n")[:2])
    for name, lines in ("best_loss", losses), ("basin_width", widths):
        assert len(lines) == 3
        for architecture, optimizer, *cells in map(str.split, lines):
            for memory, cell in zip((4, 16), cells, strict=False):
                assert_shows(cell, curves[f"{architecture} · {optimizer}", memory][name])
    headlines = re.findall(r"at memory 16: In (.*)", swept[1])
    assert len(headlines) == 2 and all(text in page.inner_text("body") for text in headlines)


def test_the_pages_table_of_curves_agrees(page, curves):
    table = page.locator("table", has=page.locator("th", has_text="over lrs"))
    headings, *rows = table.evaluate(
        """table => [...table.rows].map(row => [...row.cells].map(
            cell => [...cell.childNodes].map(node => node.textContent).join(" ").trim()))"""
    )
    assert len(rows) == len(curves)
    for short, long in zip(rows[::2], rows[1::2], strict=True):
        for memory, row in (4, short), (16, long):
            cells = dict(zip(reversed(headings), reversed(row), strict=False))
            assert_shows(cells["tuned loss"], curves[short[0], memory]["best_loss"])
            assert_shows(cells["basin width"], curves[short[0], memory]["basin_width"])


def test_every_pair_on_the_page_agrees(page, curves, found):
    chooser = page.locator("[data-pairs]")
    for names in itertools.permutations({name for name, _ in curves}, 2):
        for menu, name in zip(chooser.locator("select").all(), names, strict=True):
            menu.select_option(label=name)
        for memory, row in zip((4, 16), chooser.locator("tbody tr").all(), strict=True):
            cells = row.locator("th, td").all_inner_texts()
            (pair,) = (
                found["comparison"]
                .filter(pl.col("method_label_a", "method_label_b").is_in(names), memory=memory)
                .to_dicts()
            )
            for name, values, verdict in ("best_loss", *cells[1:3]), ("basin_width", *cells[3:5]):
                for method, text in zip(names, values.split("|"), strict=True):
                    assert_shows(text, curves[method, memory][name])
                expected = pair[f"{name}_verdict"]
                if expected[1:].startswith(" is "):
                    expected = pair[f"method_label_{expected[0]}"] + expected[1:]
                assert verdict.startswith(expected)
                assert_shows(verdict.partition(" by ")[2], abs(pair[f"{name}_difference"]))


def test_the_downloads_agree(page, found):
    for name, table in found.items():
        with page.expect_download() as download:
            page.click(f"text={name}.csv")
        columns = table.select("^.*(loss|width|difference|verdict).*$")
        columns = columns.select(column.name for column in columns if column.count())
        saved = pl.read_csv(download.value.path(), schema_overrides=columns.schema)
        assert_frame_equal(saved.select(columns.columns), columns)


def test_the_pages_command_writes_the_same_page(swept, page):
    folder, _ = swept
    command = re.search(r"explorer report .*", page.text_content("body"))[0]
    with chdir(folder):
        assert (
            CliRunner().invoke(app, [*shlex.split(command)[1:], "-o", "again.html"]).exit_code == 0
        )

    def verdicts(name):
        return re.findall(r'data-pairs="[^"]*"', (folder / name).read_text())

    assert verdicts("again.html") == verdicts("reports/contest.html") != []
