"""Basin width, or accuracy, against memory, with a line for each method."""

from collections.abc import Iterator

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, style
from explorer.reports.sections import Row, Section

CLOSED = "both ends found"
OPEN = "lower bound: the lr range ended first"
NOT_LEARNED = "not learned"

_SOLID_CROSS = "M0,-.3L.6,-.9L.9,-.6L.3,0L.9,.6L.6,.9L0,.3L-.6,.9L-.9,.6L-.3,0L-.9,-.6L-.6,-.9Z"
_SHAPES = {CLOSED: "circle", OPEN: "triangle-up", NOT_LEARNED: _SOLID_CROSS}
_WIDTH, _HEIGHT = 560, 300
# Widths on one lr grid often tie, so each method is shifted by a few pixels, up to a total.
_DODGE, _MOST_DODGE = 4, 24
# The scale ends at most this many decades above the widest basin.
_MOST_ABOVE = 1.5


def draw(section: Section) -> alt.TopLevelMixin:
    widest = max(section.distinct("basin_width"), default=0)
    # With few seeds an interval can be very long, and must not flatten the lines.
    widest = min(max([widest, *section.distinct("basin_width_upper")]), widest + _MOST_ABOVE)
    return _draw(
        section, "basin_width", "Basin width", "basin width (decades of lr)", max(1, 1.08 * widest)
    )


def draw_accuracy(section: Section) -> alt.TopLevelMixin:
    return _draw(section, "best_accuracy", "Accuracy at the best lr", "accuracy", 1.02)


def _draw(section: Section, measure: str, title: str, unit: str, top: float) -> alt.TopLevelMixin:
    x = axes.memory_axis(section).x("x")
    y = alt.Y(
        f"{measure}:Q",
        scale=alt.Scale(domain=[0, top], nice=False),
        axis=alt.Axis(title=unit, tickCount=5),
    )
    legend = style.method_legend()
    colours = style.scale_of(
        {
            landscape.method: style.method_colour(landscape.colour_index)
            for landscape in section.landscapes
        }
    )
    dashes = style.scale_of(
        {
            landscape.method: style.method_dash(landscape.colour_index)
            for landscape in section.landscapes
        }
    )
    colour = alt.Color("method:N", scale=colours, legend=legend)
    dash = alt.StrokeDash("method:N", scale=dashes, legend=legend)
    base = alt.Chart().encode(x, y, color=colour)
    lines = base.mark_line(aria=False, strokeWidth=2).encode(strokeDash=dash)
    shape = alt.Shape(
        "mark:N",
        scale=style.scale_of(_SHAPES),
        legend=style.top_legend(symbolFillColor=style.MUTED, symbolSize=80),
    )
    tooltip = [
        alt.Tooltip("method:N"),
        alt.Tooltip("at:N", title=section.axis),
        alt.Tooltip("text:N", title=unit),
    ]
    size = alt.condition(alt.datum.mark == CLOSED, alt.value(55), alt.value(130))
    points = base.mark_point(filled=True, opacity=1).encode(shape=shape, size=size, tooltip=tooltip)
    title = f"{title} after {section.steps_text}" if section.steps_text else title
    bars = base.mark_rule(aria=False, opacity=0.45, clip=True).encode(y="lower:Q", y2="upper:Q")
    layers = [lines, bars, points]
    if not section.distinct("basin_width"):
        layers.append(style.all_failed(alt.Chart().transform_aggregate(curves="count()")))
    return style.styled(
        alt.layer(*layers, data=style.inline(list(_rows(section, measure))))
        .properties(
            width=_WIDTH,
            height=_HEIGHT,
            title=alt.Title(title, anchor="start", frame="group", fontSize=13, fontWeight=600),
        )
        .add_params(style.legend_lines([landscape.method for landscape in section.landscapes]))
    )


def _rows(section: Section, measure: str) -> Iterator[Row]:
    positions, axis = axes.positions(section), axes.memory_axis(section)
    count = len(section.landscapes)
    pixel = (axis.high / axis.low) ** (1 / _WIDTH)
    for i, landscape in enumerate(section.landscapes):
        shift = pixel ** ((i - (count - 1) / 2) * min(_DODGE, _MOST_DODGE / count))
        for curve in landscape.curves:
            is_open, row = curve.is_open and measure == "basin_width", curve.measures
            yield {
                "method": landscape.method,
                "at": curve.name,
                "x": positions[curve.at] * shift,
                measure: row[measure],
                "text": formats.at_least(formats.estimate(row, measure, formats.fixed), is_open),
                "lower": row[f"{measure}_lower"],
                "upper": row[f"{measure}_upper"] or row[measure],
                "mark": OPEN if is_open else CLOSED if curve.has_basin else NOT_LEARNED,
            }
