"""The picture that opens a report: a bar for each method's basin at each memory."""

from collections.abc import Iterator

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, style
from explorer.reports.limits import evenly_spaced
from explorer.reports.sections import Landscape, Row, Section

MOST_METHODS, _MOST_BARS = 12, 5
_WIDTH, _ROW, _TITLE = 700, 12, 19
_NAME_CHARACTERS = 80


def draw(section: Section, methods: list[Landscape]) -> alt.TopLevelMixin:
    """`methods` are drawn from the top, each with its longest memory first."""
    rows, top = [], 0
    for landscape in methods[:MOST_METHODS]:
        name = formats.shortened(landscape.method, _NAME_CHARACTERS)
        rows.append(
            {"layer": "name", "y": top + _TITLE - 7, "text": name, "method": landscape.method}
        )
        bars = list(_bars(landscape, top + _TITLE, section.is_flat))
        rows += bars
        top += _TITLE + _ROW * len(bars) + 2
    lr = axes.lr_axis(section)
    y = alt.Y("y:Q", scale=alt.Scale(domain=[max(top, _ROW), 0], nice=False), axis=None)
    colour = alt.Color("colour:N", scale=None)
    tooltip = [
        alt.Tooltip("method:N"),
        *[alt.Tooltip("at:N", title=section.axis)] * (not section.is_flat),
        alt.Tooltip("range:N", title="basin"),
        alt.Tooltip("advice:N", title="best lr"),
    ]
    bar = style.layer("bar")
    beside, above = alt.value("width"), alt.value(-7)
    once = alt.Chart().transform_aggregate(rows="count()")
    layers = [
        bar.mark_rule(strokeWidth=_ROW - 3, opacity=0.85).encode(
            lr.x("low"), y, x2="high:Q", color=colour, tooltip=tooltip
        ),
        bar.mark_point(
            filled=True, fill="white", stroke=style.INK, strokeWidth=1.3, size=48, opacity=1
        ).encode(lr.x("best"), y, tooltip=tooltip),
        bar.mark_text(aria=False, align="right", dx=-5, color=style.MUTED).encode(
            y, x=alt.value(0), text="label:N"
        ),
        bar.mark_text(aria=False, align="left", dx=6, color=style.INK).encode(
            y, x=beside, text="width:N"
        ),
        style.layer("name")
        .mark_text(
            align="left",
            dx=3,
            fontSize=12.5,
            fontWeight=600,
            color=style.INK,
            limit=alt.ExprRef("width + 40"),
        )
        .encode(y, x=alt.value(0), text="text:N"),
        once.mark_text(text="decades", align="left", dx=-8, color=style.MUTED).encode(
            x=beside, y=above
        ),
    ]
    if not section.is_flat:
        heading = once.mark_text(text=section.axis, align="left", dx=-26, color=style.MUTED)
        layers.append(heading.encode(x=alt.value(0), y=above))
    return style.styled(
        alt.layer(*layers, data=style.inline(rows), width=_WIDTH, height=max(top, _ROW))
    )


def _bars(landscape: Landscape, top: int, is_flat: bool) -> Iterator[Row]:
    for index, curve in enumerate(reversed(evenly_spaced(landscape.curves, _MOST_BARS))):
        low, high = curve.measures["basin_low"], curve.measures["basin_high"]
        yield {
            "layer": "bar",
            "y": top + _ROW * (index + 0.5),
            "method": landscape.method,
            "colour": style.method_colour(landscape.colour_index),
            "at": curve.name,
            "label": "" if is_flat else curve.name,
            "low": low,
            "high": high,
            "best": curve.advised_lr,
            "range": f"{formats.lr(low)} to {formats.lr(high)}",
            "advice": formats.lr(curve.advised_lr),
            "width": curve.width_text(decimals=1) if curve.has_basin else "none",
        }
