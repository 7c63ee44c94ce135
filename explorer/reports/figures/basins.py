"""The picture that opens a report: a bar for each method's basin at each memory."""

from collections.abc import Iterator

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, style
from explorer.reports.limits import evenly_spaced
from explorer.reports.looks import COLOURS
from explorer.reports.sections import Landscape, Row, Section, grouped

_MOST_BARS, _COLUMNS = 5, 3
_WIDTH, _COLUMN_WIDTH, _ROW, _TITLE = 700, 200, 12, 19
_NAME_CHARACTERS, _COLUMN_CHARACTERS = 80, 30


def draw(section: Section, methods: list[Landscape]) -> alt.TopLevelMixin:
    """`methods` are drawn from the top, each with its longest memory first."""
    lines = _arranged(section, methods)
    has_columns = any(column for line in lines for column in line)
    rows, top = [], 0
    for line in lines:
        for column, landscape in line.items():
            name = formats.shortened(
                landscape.method, _COLUMN_CHARACTERS if has_columns else _NAME_CHARACTERS
            )
            title = {
                "layer": "name",
                "y": top + _TITLE - 7,
                "text": name,
                "method": landscape.method,
            }
            bars = _bars(landscape, top + _TITLE, section.is_flat)
            rows += [row | {"column": column} for row in (title, *bars)]
        most = max(len(landscape.curves) for landscape in line.values())
        top += _TITLE + _ROW * min(most, _MOST_BARS) + 2
    lr = axes.lr_axis(section)
    y = alt.Y("y:Q", scale=alt.Scale(domain=[max(top, _ROW), 0], nice=False), axis=None)
    colour = alt.Color("colour:N", scale=None)
    tooltip = [
        alt.Tooltip("method:N"),
        *[style.tooltip("at:N", section.axis)] * (not section.is_flat),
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
            limit=0 if has_columns else alt.ExprRef("width + 40"),
        )
        .encode(y, x=alt.value(0), text="text:N"),
        once.mark_text(text="decades", align="left", dx=-8, color=style.MUTED).encode(
            x=beside, y=above
        ),
    ]
    if not section.is_flat:
        heading = once.mark_text(text=section.axis, align="left", dx=-26, color=style.MUTED)
        layers.append(heading.encode(x=alt.value(0), y=above))
    width, data = _COLUMN_WIDTH if has_columns else _WIDTH, style.inline(rows)
    plot = alt.LayerChart(layer=layers, width=width, height=max(top, _ROW))
    if has_columns:
        facet = alt.Facet(
            "column:O",
            header=alt.Header(title=None, labelExpr="''", labelFontSize=0, labelPadding=0),
        )
        chart = alt.FacetChart(data=data, spec=plot, facet=facet, columns=_COLUMNS, spacing=10)
        return style.styled(chart.resolve_axis(x="independent"))
    return style.styled(plot.properties(data=data))


def _arranged(section: Section, methods: list[Landscape]) -> list[dict[int, Landscape]]:
    """The method in each column of each line. If it fits, each optimizer has a column."""
    if len(methods) <= len(COLOURS):
        return [{0: landscape} for landscape in methods]
    shades = list(dict.fromkeys(landscape.look.panel for landscape in section.landscapes))
    if methods[0].look.family is not None and len(shades) <= _COLUMNS:
        return [
            {shades.index(landscape.look.panel): landscape for landscape in family}
            for family in grouped(methods, lambda landscape: landscape.look.family).values()
        ]
    starts = range(0, len(methods), _COLUMNS)
    return [dict(enumerate(methods[start : start + _COLUMNS])) for start in starts]


def _bars(landscape: Landscape, top: int, is_flat: bool) -> Iterator[Row]:
    for index, curve in enumerate(reversed(evenly_spaced(landscape.curves, _MOST_BARS))):
        low, high = curve.measures["basin_low"], curve.measures["basin_high"]
        yield {
            "layer": "bar",
            "y": top + _ROW * (index + 0.5),
            "method": landscape.method,
            "colour": landscape.look.colour,
            "at": curve.name,
            "label": "" if is_flat else curve.name,
            "low": low,
            "high": high,
            "best": curve.advised_lr,
            "range": f"{formats.lr(low)} to {formats.lr(high)}",
            "advice": formats.lr(curve.advised_lr),
            "width": curve.width_text(decimals=1) if curve.has_basin else "none",
        }
