"""The landscapes: loss over lr and memory, with each curve's measures drawn on top."""

import math
from collections.abc import Iterator
from typing import Any

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, panels
from explorer.reports.figures.bands import NOT_RUN, OUTCOMES, Bands
from explorer.reports.figures.style import CROSS, INK, MUTED, layer, scale_of, top_legend
from explorer.reports.sections import Curve, Landscape, Row, Section, ascending

BASIN = "basin"
OPEN_LOW = "basin open below"
OPEN_HIGH = "basin open above"
BEST = "best lr"
OPTIMUM = "best of its panel"
EDGE = "edge, between two lrs"
SEED_DIVERGED = "a run diverged"

_SHAPES = {
    BASIN: "M-1.6,-0.9H1.6V0.9H-1.6Z",
    BEST: "circle",
    OPTIMUM: "M0,-2L.5,-.7L1.9,-.6L.8,.3L1.2,1.6L0,.9L-1.2,1.6L-.8,.3L-1.9,-.6L-.5,-.7Z",
    EDGE: "diamond",
    SEED_DIVERGED: CROSS,
    OPEN_LOW: "triangle-left",
    OPEN_HIGH: "triangle-right",
}
# A panel with many rows makes them thinner, down to the height of the text beside them.
_ROW_HEIGHT, _THINNEST_ROW, _TALL_PANEL = 40, 14, 280


def draw(section: Section) -> alt.TopLevelMixin:
    grid = _Grid(section)
    count = grid.most_rows
    height = max(min(_ROW_HEIGHT * count, _TALL_PANEL), _THINNEST_ROW * count)
    rows = {landscape.method: list(grid.rows(landscape)) for landscape in section.landscapes}
    layers = _layers(section, grid, [row for own in rows.values() for row in own])
    return panels.small_multiples(section, layers, lambda landscape: rows[landscape.method], height)


class _Grid:
    """Places the cells and the marks of a section's panels."""

    def __init__(self, section: Section) -> None:
        self._section = section
        self.bands = Bands.for_section(section)
        self.lr = axes.lr_axis(section)
        self._positions = axes.positions(section)
        self.most_rows = max(len(landscape.curves) for landscape in section.landscapes)
        # Where the panels were run at different memories, each has only its own rows.
        self.is_ragged = self.most_rows < len(self._positions) or any(
            len(landscape.curves) < self.most_rows for landscape in section.landscapes
        )
        self.memory = axes.LogAxis(None, 1, 2, {}) if self.is_ragged else axes.memory_axis(section)
        self._joins_edges = not section.is_transposed
        self._fullest = max(map(_declared, section.curves), key=len)

    def rows(self, landscape: Landscape) -> Iterator[Row]:
        yield {"layer": "caption", "text": _caption(landscape, bool(self._section.laws))}
        curves, places = landscape.curves, self._positions
        if self.is_ragged:
            ordered = ascending(curve.at for curve in curves)
            places = {at: 2 ** ((i + 0.5) / len(curves)) for i, at in enumerate(ordered)}
        edges = axes.cell_edges(places.values())
        for curve in sorted(curves, key=lambda curve: places[curve.at]):
            place = places[curve.at]
            y, y2 = edges[place]
            yield from [{"layer": "row", "y": place, "text": curve.name}] * self.is_ragged
            for row in self._curve_rows(curve, OPTIMUM if curve is landscape.optimum else BEST):
                yield row | ({"y": y, "y2": y2} if "x2" in row else {"y": place})

    def _curve_rows(self, curve: Curve, best_mark: str) -> Iterator[Row]:
        points = {point["lr"]: point for point in curve.points}
        shared = self._fullest if set() < _declared(curve) <= self._fullest else set()
        # On a shared grid, an lr that only other curves were run at gets an empty cell.
        # Likewise, the cell of a binned lr does not stretch over an empty bin.
        reach = 10 ** (0.75 / bins) if (bins := curve.measures.get("import_bins")) else math.inf
        edges = {
            lr: (max(x, self.lr.low, lr / reach), min(x2, self.lr.high, lr * reach))
            for lr, (x, x2) in axes.cell_edges(shared | set(points)).items()
        }
        for lr, (x, x2) in edges.items():
            if (point := points.get(lr)) is None:
                yield _not_run(curve.name, x, x2) | {"lr": lr, "lr_text": formats.lr(lr)}
                continue
            cell = {"layer": "cell", "band": self.bands.of(curve, point["loss"]), "x": x, "x2": x2}
            link = {"cell": curve.cell(point), "method": curve.method}
            link |= {"diverged": point["diverged"], "ended": point["diverged"] + point["completed"]}
            yield cell | link | panels.point_facts(self._section, curve, point)
            if point["diverged"]:
                yield {"layer": "cross", "x": lr, "faint": math.isinf(point["loss"])}

        measures = curve.measures
        if curve.has_basin:
            low, high = measures["basin_low"], measures["basin_high"]
            # An open basin ends at the last lr tried, and its outline includes that whole cell.
            if measures["basin_low_open"]:
                low = edges[low][0]
                yield {"layer": "mark", "mark": OPEN_LOW, "x": low}
            if measures["basin_high_open"]:
                high = edges[high][1]
                yield {"layer": "mark", "mark": OPEN_HIGH, "x": high}
            yield {"layer": "basin", "x": low, "x2": high}
        if curve.advised_lr:
            yield {"layer": "mark", "mark": best_mark, "x": curve.advised_lr}
        if measures["edge_lr"] is not None:
            yield {"layer": "mark", "mark": EDGE, "x": measures["edge_lr"]}
        # A row with a null edge is kept, because it breaks the line there.
        yield {"layer": "edge", "x": measures["edge_lr"] if self._joins_edges else None}
        yield {"layer": "width", "text": curve.width_text(decimals=1)}


def _declared(curve: Curve) -> set[float]:
    lrs = {point["lr"] for point in curve.points if point["declared"]}
    return set() if curve.measures.get("import_bins") else lrs


def _caption(landscape: Landscape, has_laws: bool) -> str:
    """Where there are laws, their exponents are the only ones on the page."""
    name = "best_lr_exponent" if landscape.is_choice else "edge_exponent"
    exponent = None if has_laws else landscape.measures.get(name)
    if landscape.is_choice:
        return "" if exponent is None else f"best lr exponent {formats.fixed(exponent)}"
    horizon = landscape.measures.get("horizon")
    if landscape.has_closed:
        collapse = f"collapses by {landscape.curves[-1].name}"
        is_clear = landscape.is_clear.get("edge_exponent") and not has_laws
        return (
            f"{collapse} · edge exponent {formats.fixed(exponent)}"
            if is_clear
            else f"basin {collapse}"
        )
    parts = [
        "" if exponent is None else f"edge exponent {formats.fixed(exponent)}",
        "" if horizon is None else f"horizon {landscape.horizon_text}",
    ]
    return " · ".join(filter(None, parts))


def _not_run(at: str, x: float, x2: float) -> Row:
    facts = {"at": at, "loss": formats.MISSING, "seeds": NOT_RUN}
    return {"layer": "cell", "band": NOT_RUN, "x": x, "x2": x2} | facts


def _layers(section: Section, grid: _Grid, rows: list[Row]) -> list[alt.Chart]:
    """The legends explain only what the `rows` hold."""
    absent = OUTCOMES.keys() - {row.get("band") for row in rows}
    colours = {band: colour for band, colour in grid.bands.colours.items() if band not in absent}
    x, y = grid.lr.x("x"), grid.memory.y("y")
    fill = alt.Fill(
        "band:N",
        scale=scale_of(colours),
        legend=top_legend(
            grid.bands.title,
            titleOrient="left",
            symbolType="square",
            symbolSize=190,
            columns=0 if len(section.landscapes) > 1 else 5,
            symbolStrokeColor="#c9ced4",
            symbolStrokeWidth=1,
        ),
    )
    outline = alt.condition(alt.datum.band == NOT_RUN, alt.value(MUTED), alt.value("white"))
    beside, above = alt.value("width"), alt.value(-4)
    caption: dict[str, Any] = {"align": "left", "baseline": "bottom", "color": MUTED}
    return [
        layer("cell")
        .mark_rect(strokeWidth=0.5, strokeOpacity=0.5)
        .encode(
            x,
            y,
            x2="x2:Q",
            y2="y2:Q",
            fill=fill,
            stroke=outline,
            tooltip=panels.point_tooltip(section),
        ),
        layer("cross")
        .mark_point(aria=False, shape=CROSS, size=22, strokeWidth=1.1, opacity=1)
        .encode(x, y, stroke=alt.condition("datum.faint", alt.value("#f9dfcb"), alt.value(INK))),
        layer("basin")
        .mark_rect(aria=False, fill=None, stroke=INK, strokeWidth=1.5)
        .encode(x, y, x2="x2:Q", y2="y2:Q"),
        layer("edge").mark_line(aria=False, color=INK, strokeWidth=1.5).encode(x, y, order="y:Q"),
        _marks(rows).encode(x, y),
        *[
            layer("row")
            .mark_text(align="right", dx=-5, color=INK)
            .encode(y, x=alt.value(0), text="text:N")
        ]
        * grid.is_ragged,
        layer("width")
        .mark_text(align="left", dx=8, fontSize=12, fontWeight=600, color=INK)
        .encode(y, x=beside, text="text:N"),
        layer("caption").mark_text(**caption).encode(x=alt.value(0), y=above, text="text:N"),
        *[
            layer("caption")
            .mark_text(align="right", baseline="bottom", color=MUTED, dx=-5, text=section.axis)
            .encode(x=alt.value(0), y=above)
        ]
        * grid.is_ragged,
        layer("caption").mark_text(**caption, dx=8, text="width").encode(x=beside, y=above),
    ]


def _marks(rows: list[Row]) -> alt.Chart:
    """Draw the point marks, with a legend that also explains the outline and the crosses."""
    of_layer = {"basin": BASIN, "cross": SEED_DIVERGED}
    drawn = {of_layer.get(row["layer"], row.get("mark")) for row in rows}
    marks = [mark for mark in _SHAPES if mark in drawn]
    legend = top_legend(symbolSize=80, columnPadding=16, labelOffset=6) if marks else None
    shapes = scale_of({mark: _SHAPES[mark] for mark in marks})
    fills = scale_of({mark: {EDGE: INK, OPTIMUM: "#f0e442"}.get(mark, "white") for mark in marks})
    return (
        layer("mark")
        .mark_point(aria=False, filled=True, stroke=INK, strokeWidth=1.2, size=55, opacity=1)
        .encode(
            shape=alt.Shape("mark:N", scale=shapes, legend=legend),
            color=alt.Color("mark:N", scale=fills, legend=legend),
        )
    )
