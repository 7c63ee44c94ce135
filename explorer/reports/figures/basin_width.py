"""Basin width, tuned loss or accuracy against memory, with a line for each method."""

import math
from collections.abc import Callable, Iterator

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, panels, style
from explorer.reports.figures.loss_curves import LossScale
from explorer.reports.sections import Landscape, Row, Section, grouped

CLOSED = "both ends found"
OPEN = "lower bound: the lr range ended first"
NOT_LEARNED = "not learned"

_SOLID_CROSS = "M0,-.3L.6,-.9L.9,-.6L.3,0L.9,.6L.6,.9L0,.3L-.6,.9L-.9,.6L-.3,0L-.9,-.6L-.6,-.9Z"
_SHAPES = {CLOSED: "circle", OPEN: "triangle-up", NOT_LEARNED: _SOLID_CROSS}
_WIDTH, _HEIGHT = 560, 300
# Widths on one lr grid often tie, so each method is shifted by a few pixels, up to a total.
_DODGE, _MOST_DODGE = 6, 48
# The scale ends at most this many decades above the widest basin.
_MOST_ABOVE = 1.5


def draw(section: Section) -> alt.TopLevelMixin:
    widest = max(section.distinct("basin_width"), default=0)
    # With few seeds an interval can be very long, and must not flatten the lines.
    widest = min(max([widest, *section.distinct("basin_width_upper")]), widest + _MOST_ABOVE)
    y = _from_zero("basin_width", "basin width (decades of lr)", max(1, 1.08 * widest))
    return _draw(section, "basin_width", "Basin width", y, formats.fixed)


def draw_accuracy(section: Section) -> alt.TopLevelMixin:
    y = _from_zero("best_accuracy", "accuracy", 1.02)
    return _draw(section, "best_accuracy", "Accuracy at the best lr", y, formats.fixed)


def draw_loss(section: Section) -> alt.TopLevelMixin:
    losses = section.distinct("best_loss")
    ends = section.distinct("best_loss_lower") + section.distinct("best_loss_upper")
    scale = LossScale.around(section, losses, ends, f"tuned {section.metric}")
    title = f"Tuned {section.metric}"
    return _draw(section, "best_loss", title, scale.y("best_loss"), section.loss_text, scale.framed)


def _from_zero(measure: str, title: str, top: float) -> alt.Y:
    scale = alt.Scale(domain=[0, top], nice=False)
    return alt.Y(f"{measure}:Q", scale=scale, axis=alt.Axis(title=title, tickCount=5))


def _draw(
    section: Section,
    measure: str,
    title: str,
    y: alt.Y,
    form: formats.Format,
    clipped: Callable[[float], float] = float,
) -> alt.TopLevelMixin:
    groups = grouped(section.landscapes, lambda landscape: section.panel_of(landscape.look))
    rows = {name: list(_rows(section, own, measure, form, clipped)) for name, own in groups.items()}
    colour, dash = style.method_channels(section)
    base = alt.Chart().encode(axes.memory_axis(section).x("x"), y, color=colour)
    marks = {row["mark"] for own in rows.values() for row in own}
    legend = style.top_legend(
        symbolFillColor=style.MUTED,
        symbolSize=80,
        values=[mark for mark in _SHAPES if mark in marks - {CLOSED}],
    )
    shape = alt.Shape(
        "mark:N", scale=style.scale_of(_SHAPES), legend=legend if marks - {CLOSED} else None
    )
    tooltip = [
        alt.Tooltip("method:N"),
        style.tooltip("at:N", section.axis),
        style.tooltip("text:N", y["axis"]["title"]),
    ]
    size = alt.condition(alt.datum.mark == CLOSED, alt.value(55), alt.value(110))
    layers = [
        base.mark_line(aria=False, strokeWidth=2).encode(strokeDash=dash),
        base.mark_rule(aria=False, opacity=0.45, clip=True).encode(y="lower:Q", y2="upper:Q"),
        base.mark_point(filled=True, opacity=1).encode(shape=shape, size=size, tooltip=tooltip),
    ]
    if not section.distinct("basin_width"):
        layers.append(style.all_failed(alt.Chart().transform_aggregate(curves="count()")))
    names = style.legend_lines([landscape.method for landscape in section.landscapes])
    if len(rows) > 1:
        chart = panels.faceted(rows, layers, _HEIGHT, parameters=[names])
    else:
        plot = alt.layer(*layers, data=style.inline(*rows.values()), width=_WIDTH, height=_HEIGHT)
        chart = style.styled(plot.add_params(names))
    title = f"{title} after {section.steps_text}" if section.steps_text else title
    chart.title = alt.Title(title, anchor="start", frame="group", fontSize=13, fontWeight=600)
    return chart


def _rows(
    section: Section,
    landscapes: list[Landscape],
    measure: str,
    form: formats.Format,
    clipped: Callable[[float], float],
) -> Iterator[Row]:
    positions, axis = axes.positions(section), axes.memory_axis(section)
    count = len(landscapes)
    pixel = (axis.high / axis.low) ** (1 / _WIDTH)
    for i, landscape in enumerate(landscapes):
        shift = pixel ** ((i - (count - 1) / 2) * min(_DODGE, _MOST_DODGE / count))
        for curve in landscape.curves:
            is_open, row = curve.is_open and measure == "basin_width", curve.measures
            value, lower, upper = (row[measure + end] for end in ("", "_lower", "_upper"))
            heights = {measure: value, "lower": lower, "upper": value if upper is None else upper}
            is_drawn = value is not None and math.isfinite(value)
            has_learned = (
                curve.has_basin if measure == "basin_width" else row["learned"] is not False
            )
            yield {
                "method": landscape.method,
                "at": curve.name,
                "x": positions[curve.at] * shift,
                "text": formats.at_least(formats.estimate(row, measure, form), is_open),
                "mark": OPEN if is_open else CLOSED if has_learned else NOT_LEARNED,
            } | {
                name: clipped(y) if is_drawn and y is not None else None
                for name, y in heights.items()
            }
