"""The report: its charts' data and geometry, and its tables."""

import itertools
import math
import re
import subprocess
import sys

import pytest

import explorer
from explorer.reports import Report, formats, limits, looks
from explorer.reports.figures import axes, bands, basin_width, heat_map, loss_curves, style
from explorer.reports.measure_tables import curve_table, landscape_table
from explorer.reports.regrouping import sections
from tests.support.planted import plant, tables

LRS = [1e-4, 1e-3, 1e-2, 1e-1, 1.0]
ALL = "side_by_side/all methods"


def cursed(trial):
    """Learns from lr 1e-3 up to 0.1 / memory, and diverges above: no basin at memory 1,000."""
    if trial.lr > 0.11 / max(trial.curve.memory, 1):
        return math.nan
    return 1.5 if trial.lr < 1e-3 else 1e-4 / trial.lr


def by_lr(*losses):
    return lambda trial: losses[LRS.index(trial.lr)]


def rows(found, figure, layer=None, task="teacher_student"):
    values = Report(found).charts()[f"{task}/{figure}"].data["values"]
    return [row for row in values if row.get("layer") == layer]


def records(table):
    return [
        {heading: value for heading, (value, _) in zip(table.headings, row, strict=True)}
        for group in table.groups
        for row in group.rows
    ]


@pytest.fixture(scope="module")
def curse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("curse")
    return tables(plant(folder, cursed, lr=LRS, memory=[1, 10, 100, 1000]))


def test_cells_meet_at_geometric_means():
    edges = axes.cell_edges([100, 1, 4])
    assert list(edges) == [1, 4, 100]
    assert [*edges[1], *edges[4], *edges[100]] == pytest.approx([0.5, 2, 2, 20, 20, 500])
    low, high = axes.cell_edges([8])[8]
    assert low < 8 < high


@pytest.mark.slow
def test_the_heat_map_draws_the_measures_of_the_tables(curse):
    measures = curse.sensitivity
    basins = [(row["x"], row["x2"]) for row in rows(curse, "heat_map", "basin")]
    assert basins == measures.filter("learned").select("basin_low", "basin_high").rows()
    marks = rows(curse, "heat_map", "mark")
    for mark, column in (heat_map.BEST, "best_lr"), (heat_map.EDGE, "edge_lr"):
        drawn = [(row["y"], row["x"]) for row in marks if row["mark"] == mark]
        offered = measures.filter("learned") if column == "best_lr" else measures
        assert drawn == offered.select("memory", column).rows()
    assert [row["text"] for row in rows(curse, "heat_map", "width")] == ["3.0", "2.0", "1.0", "0.0"]
    assert rows(curse, "heat_map", "caption")[0]["text"] == "basin collapses by 1000"


def test_each_outcome_has_a_colour_of_its_own(tmp_path):
    plant(tmp_path, by_lr(None, 0.5, 0.51, 1.5, 4.1), lr=LRS, memory=2)
    plant(tmp_path, lambda trial: math.nan, lr=[1.0], memory=4)
    found = tables(tmp_path)
    cells = [row["band"] for row in rows(found, "heat_map", "cell")]
    assert cells == [
        *(bands.FAILED, "≤ 0.5 (target)", bands.ABOVE_TARGET, bands.ABOVE_BASELINE, bands.BLOWN_UP),
        *[bands.NOT_RUN] * 4,
        bands.DIVERGED,
    ]
    colours = bands.Bands.for_section(sections(found)[0]).colours
    assert set(cells) <= set(colours)
    assert len(set(colours.values())) == len(colours)


def test_each_curve_is_judged_by_its_own_target(tmp_path):
    plant(tmp_path, lambda trial: 0.4, memory=2, target=0.5)
    plant(tmp_path, lambda trial: 0.4, memory=4, target=0.3)
    met, missed = rows(tables(tmp_path), "heat_map", "cell")
    assert re.fullmatch("≤ .*target", met["band"])
    assert missed["band"] == bands.ABOVE_TARGET
    own = rows(tables(tmp_path), "loss_curves", "own reference")
    assert [(row["at"], row["y"]) for row in own] == [("2", 0.5), ("4", 0.3)]


def test_one_diverged_seed_shows_in_a_cell_that_learned(tmp_path):
    found = tables(plant(tmp_path, lambda trial: math.nan if trial.seed == 0 else 0.5, seeds=3))
    [cell] = rows(found, "heat_map", "cell")
    assert (cell["band"], cell["seeds"]) == ("≤ 0.5 (target)", "2 completed, 1 diverged")
    assert len(rows(found, "heat_map", "cross")) == 1


def test_memory_zero_has_a_row_below_the_rest(tmp_path):
    found = tables(plant(tmp_path, cursed, task="copy", memory=[0, 5, 50]))
    cells = rows(found, "heat_map", "cell", task="copy")
    assert [cell["at"] for cell in cells] == ["0", "5", "50"]
    assert cells[0]["y"] > 0
    assert all(a["y"] < a["y2"] == b["y"] for a, b in itertools.pairwise(cells))


def test_huge_losses_are_clipped_and_divergence_is_drawn_above_them(tmp_path):
    found = tables(plant(tmp_path, by_lr(1.0, 0.0, 0.1, 1e30, math.nan), lr=LRS))
    _, zero, _, huge, diverged = rows(found, ALL, "point")
    assert (zero["mark"], zero["loss"]) == (style.BELOW, "0")
    assert 0 < zero["y"] < 0.1
    assert (huge["mark"], huge["y"], huge["loss"]) == (style.ABOVE, 4.0, "1e30")
    assert diverged["mark"] == loss_curves.DIVERGED
    assert diverged["y"] > huge["y"]
    assert "line" not in diverged
    references = {row["reference"]: row["y"] for row in rows(found, ALL, "reference")}
    assert references == {"target": 0.5, "baseline": 1.0}


def test_negative_losses_are_drawn_where_they_lie(tmp_path):
    found = tables(plant(tmp_path, by_lr(1.0, 0.0, -3.0, 0.7, 1.0), lr=LRS))
    assert [row["y"] for row in rows(found, ALL, "point")] == [1, 0, -3, 0.7, 1]
    assert not loss_curves.LossScale.of(sections(found)[0]).is_log


def test_open_basins_and_horizons_are_lower_bounds(tmp_path):
    found = tables(plant(tmp_path, by_lr(1.0, 1.0, 0.3, 0.2, 0.1), lr=LRS, memory=[4, 8]))
    _, point = rows(found, "basin_width")
    assert (point["mark"], point["basin_width"]) == (basin_width.OPEN, pytest.approx(2.5))
    [section] = sections(found)
    [_, curve], [landscape] = records(curve_table(section)), records(landscape_table(section))
    assert (curve["basin width"], curve["basin"]) == ("≥ 2.50", "3.16e-3 to ≥ 1")
    assert (curve["best lr"], curve["tuned loss"]) == ("1 †", "0.100")
    assert curve["over lrs"] == "1e-4 to 1"
    assert landscape["horizon"] == "≥ 8"


def test_landscapes_are_never_pooled(tmp_path):
    space = {"architecture": {"name": "lru", "hidden": [8, 16]}, "training": {"steps": [10, 20]}}
    plant(tmp_path, cursed, memory=[2, 4], **space)
    for against, expected in [
        ("memory", "lru (hidden=8) · sgd · steps=10"),
        ("architecture_hidden", "lru · sgd · steps=10 · memory=2"),
    ]:
        found = tables(tmp_path, against=against)
        methods = {row["method"] for row in rows(found, "basin_width")}
        assert len(methods) == len({row["panel"] for row in rows(found, "heat_map", "cell")}) == 4
        assert expected in methods


def test_a_method_keeps_its_colour_and_its_declared_place(tmp_path):
    plant(tmp_path, cursed, task="copy", architecture=["rnn", "gru"])
    plant(tmp_path, cursed, task="adding", architecture="gru")
    copy, adding = (landscape_table(section).groups for section in sections(tables(tmp_path)))
    assert [group.method for group in copy] == ["rnn · sgd", "gru · sgd"]
    assert copy[0].colour != copy[1].colour == adding[0].colour


@pytest.mark.slow
def test_charts_are_valid_and_display_above_altairs_row_limit(tmp_path):
    lr = {"min": 1e-6, "max": 1, "per_decade": 20}
    found = tables(plant(tmp_path, cursed, lr=lr, memory=list(range(1, 43))))
    assert found.points.height > 5000
    named = Report(found).charts()
    assert [name.split("/")[1] for name in named] == [
        "heat_map",
        "loss_curves",
        "basin_width",
        "tuned_loss",
        "scaling",
        "basins",
    ]
    for chart in named.values():
        assert "vegaEmbed" in chart._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (formats.number(0.000215443), "2.15e-4"),
        (formats.number(-1234.5), "−1230"),
        (formats.number(math.inf), "∞"),
        (formats.number(None), "–"),
        (formats.lr(0.09999), "1e-1"),
        (formats.lr(0.001953), formats.lr(0.00195)),
        (formats.fixed(-0.001), "0.00"),
        (formats.setting(16384.0), "16384"),
        (formats.extent([1000, 300, None], "step"), "300 to 1,000 steps"),
    ],
)
def test_formats(text, expected):
    assert text == expected


def test_cells_of_a_refined_grid_tile_their_row(tmp_path):
    found = tables(plant(tmp_path, cursed, lr=[1e-4, 1e-2, 1.1e-2, 1.3e-2, 1], memory=[1, 10]))
    cells = rows(found, "heat_map", "cell")[:5]
    assert all(cell["x"] < cell["lr"] < cell["x2"] for cell in cells)
    assert all(a["x2"] == b["x"] for a, b in itertools.pairwise(cells))


def test_the_fits_are_drawn_from_their_table(curse):
    fitted = [row for row in rows(curse, "scaling", "fit") if row["measure"] == "edge"]
    assert [row["y"] * row["x"] for row in fitted] == pytest.approx([10**-0.5] * 4)


def test_a_large_store_keeps_its_best_methods_and_says_so(tmp_path, monkeypatch):
    def wider_with_scale(trial):
        return 0.1 if trial.lr in LRS[: int(trial.curve.architecture.init_scale)] else 1.5

    monkeypatch.setattr(limits, "TASK_CELLS", 25)
    space = {
        "architecture": {"name": "gru", "init_scale": [1, 2, 3, 4]},
        "memory": [2, 4],
        "lr": LRS,
    }
    [shown], _ = limits.within_limits(sections(tables(plant(tmp_path, wider_with_scale, **space))))
    assert [it.measures["architecture_init_scale"] for it in shown.drawn.landscapes] == [3, 4]
    assert "the 2 best-ranked of 4 methods" in shown.omissions[0]
    assert len(shown.whole.ranked) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "start"), [("svg", b"<svg"), ("pdf", b"%PDF"), ("png", b"\x89PNG")]
)
def test_figures_are_written_as_files(tmp_path, form, start):
    store = plant(tmp_path / "store", cursed, lr=LRS, task={"name": "copy", "label": "../a/b"})
    explorer.report(store, tmp_path / "page.html", figures=tmp_path / "out", figure_format=form)
    *files, markdown, latex = sorted((tmp_path / "out").iterdir())
    assert (markdown.name, latex.name) == ("results.md", "results.tex")
    assert [file.stem for file in files] == [
        "a-b-basins",
        "a-b-heat_map",
        "a-b-side_by_side-all-methods",
    ]
    assert all(file.read_bytes().startswith(start) for file in files)


def test_reports_load_neither_torch_nor_ray():
    code = "import sys, explorer.reports; sys.exit(bool({'torch', 'ray'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_losses_of_any_finite_size_can_be_drawn(tmp_path):
    found = tables(
        plant(tmp_path, by_lr(1e-300, 1e-3, 1e300, 1e300, math.nan), lr=LRS, baseline=1e300)
    )
    assert all(math.isfinite(row["y"]) for row in rows(found, ALL, "point"))


def test_no_two_methods_have_nearly_the_same_colour():
    colours = [bytes.fromhex(colour[1:]) for colour in looks.COLOURS]
    assert min(math.dist(*pair) for pair in itertools.combinations(colours, 2)) > 60
    assert sum(blue > 1.5 * red and blue > green > red for red, green, blue in colours) == 1
