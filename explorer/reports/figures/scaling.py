"""The power laws: each landscape's edge, basin top and best lr, with the fitted lines' bands."""

from collections.abc import Iterator
from dataclasses import replace

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, panels, style
from explorer.reports.sections import Landscape, Row, Section

# For each measure: its name, its exponent's column, and the flag that marks it as only a bound.
_MEASURES = {
    "edge_lr": ("edge", "edge_exponent", None),
    "basin_high": ("basin high", "basin_high_exponent", "basin_high_open"),
    "best_lr": ("best lr", "best_lr_exponent", "best_at_end"),
}
_NAMES = [name for name, _, _ in _MEASURES.values()]
_SHAPES = ["diamond", "triangle-up", "circle"]
_DASHES: list[list[float]] = [[1, 0], [6, 3], [1.5, 2.5]]
_HEIGHT, _LINE = 170, 13


def draw(section: Section) -> alt.TopLevelMixin:
    section = replace(
        section, landscapes=[landscape for landscape in section.landscapes if landscape.fits]
    )
    positions = axes.positions(section)
    rows = {landscape.method: list(_rows(landscape, positions)) for landscape in section.landscapes}
    values = [row["y"] for own in rows.values() for row in own if "y" in row] or [1.0]
    low, high = min(values) / 3, max(values) * 3
    ticks = {tick: formats.lr(tick) for tick in axes.round_ticks(low, high)}
    lr = axes.LogAxis("learning rate", low, high, ticks)
    x, y = axes.memory_axis(section).x("x"), lr.y("y")
    colour = alt.Color("colour:N", scale=None)
    legend = style.top_legend(symbolFillColor=style.INK, symbolStrokeWidth=0)
    shape = alt.Shape("measure:N", scale=alt.Scale(domain=_NAMES, range=_SHAPES), legend=legend)
    # Dashes use a separate field, because Vega-Lite would merge two legends of the same field.
    dash = alt.StrokeDash(
        "line:N",
        scale=alt.Scale(domain=[f"{name} fit" for name in _NAMES], range=_DASHES),
        legend=style.top_legend(symbolType="stroke", symbolStrokeColor=style.INK, symbolSize=400),
    )
    tooltip = [
        style.tooltip("at:N", section.axis),
        "measure:N",
        alt.Tooltip("text:N", title="lr"),
    ]
    has_closed = any(landscape.has_closed for landscape in section.landscapes)
    layers = [
        style.layer("fit")
        .mark_area(aria=False, opacity=0.14, clip=True)
        .encode(x, lr.y("lower"), y2="upper:Q", color=colour, detail="measure:N"),
        style.layer("fit")
        .mark_line(aria=False, strokeWidth=1.6, clip=True)
        .encode(x, y, color=colour, strokeDash=dash),
        style.layer("point")
        .mark_point(filled=True, size=55, opacity=1)
        .encode(x, y, color=colour, shape=shape, tooltip=tooltip),
        style.layer("caption")
        .mark_text(
            align="left", baseline="top", color=style.MUTED, lineBreak="\n", lineHeight=_LINE
        )
        .encode(
            x=alt.value(0), y=alt.value(-4 - _LINE * (len(_MEASURES) + has_closed)), text="text:N"
        ),
    ]
    return panels.small_multiples(
        section, layers, lambda landscape: rows[landscape.method], _HEIGHT
    )


def _rows(landscape: Landscape, positions: dict[float | None, float]) -> Iterator[Row]:
    lines = [f"the basin collapses by {landscape.curves[-1].name}"] * landscape.has_closed
    for column, (name, exponent, flag) in _MEASURES.items():
        shared = {"measure": name, "colour": landscape.look.colour}
        lines.append(
            f"{name} exponent {formats.estimate(landscape.measures, exponent, formats.fixed)}"
        )
        is_offered = column != "best_lr" or landscape.measures["curves_learned"] != 0
        for curve in landscape.curves if is_offered else ():
            point = "fitted_lr" if column == "best_lr" else column
            if curve.measures[point] is not None and not (flag and curve.measures[flag]):
                text = formats.estimate(curve.measures, point, formats.lr)
                text += ", fitted between the lrs that were run" * (column != "basin_high")
                place = {"x": positions[curve.at], "y": curve.measures[point]}
                yield shared | place | {"layer": "point", "at": curve.name, "text": text}
        for fit in (fit for fit in landscape.fits if fit["measure"] == column):
            band = {"line": f"{name} fit", "lower": fit["fit_lower"], "upper": fit["fit_upper"]}
            yield shared | band | {"layer": "fit", "x": fit["at"], "y": fit["fit"]}
    yield {"layer": "caption", "text": "\n".join(lines)}
