"""The colours, fonts, legends and data handling that all charts share."""

import textwrap
from typing import Any

import altair as alt

from explorer.reports.looks import COLOURS
from explorer.reports.sections import Row, Section

INK = "#1b1f24"
MUTED = "#59636e"
FONT = "system-ui, 'Segoe UI', Helvetica, Arial, 'Liberation Sans', sans-serif"
CROSS = "M-1,-1L1,1M-1,1L1,-1"
ON_SCALE, ABOVE, BELOW = "on the scale", "above the scale", "below the scale"

_LEGEND_CHARACTERS = 70


def inline(rows: list[Row]) -> Any:
    """Wrap rows as inline data, to which Altair's limit of 5,000 rows does not apply.

    Altair does not sanitise inline data, so every number in the rows must be finite.
    """
    return {"values": tuple(rows)}  # Altair would copy a list at each step of building a chart


def layer(name: str) -> alt.Chart:
    """Select the rows whose `layer` is `name`. A faceted chart has one data set for all layers."""
    return alt.Chart().transform_filter(alt.datum.layer == name)


def tooltip(field: str, title: str) -> alt.Tooltip:
    """Vega-Lite pastes the title into an expression, where a user's backslash would escape."""
    return alt.Tooltip(field, title=title.replace("\\", "\\\\"))


def scale_of(mapping: dict[str, Any]) -> alt.Scale:
    return alt.Scale(domain=list(mapping), range=list(mapping.values()))


def clipped(value: float, floor: float, ceiling: float) -> Row:
    """Return a point's height `y`, and a `mark` that says whether it had to be clipped."""
    y = min(max(value, floor), ceiling)
    return {"y": y, "mark": ABOVE if value > y else BELOW if value < y else ON_SCALE}


def clipped_shapes(**others: str) -> alt.Shape:
    shapes = {ON_SCALE: "circle", ABOVE: "triangle-up", BELOW: "triangle-down"} | others
    return alt.Shape("mark:N", scale=scale_of(shapes), legend=None)


def all_failed(chart: alt.Chart) -> alt.Chart:
    """Say why a plot is empty."""
    return chart.mark_text(text="every trial failed", color=MUTED, fontSize=13)


def top_legend(title: str | None = None, **options: Any) -> alt.Legend:
    return alt.Legend(title=title, orient="top", direction="horizontal", **options)


def method_channels(
    section: Section, symbol: str = "stroke", has_panels: bool = False
) -> tuple[alt.Color, alt.StrokeDash]:
    """Give each row the look of its `method`. The chart must also add `legend_lines`."""
    looks = {landscape.method: landscape.look for landscape in section.landscapes}
    colours = scale_of({method: look.colour for method, look in looks.items()})
    dashes = scale_of({method: list(look.dash) for method, look in looks.items()})
    legend = method_legend(list(looks), symbol, has_panels)
    return (
        alt.Color("method:N", scale=colours, legend=legend),
        alt.StrokeDash("method:N", scale=dashes, legend=legend),
    )


def method_legend(
    methods: list[str], symbol: str = "stroke", has_panels: bool = False
) -> alt.Legend:
    """It goes above the plot, in columns, if it is long or if panels take the page's width."""
    longest = min(max(map(len, methods)), _LEGEND_CHARACTERS)
    columns = next((count for count in (6, 3, 2) if count * (longest + 6) <= 170), 1)
    above: dict[str, Any] = {"orient": "top", "direction": "horizontal", "columns": columns}
    return alt.Legend(
        title=None,
        symbolType=symbol,
        symbolSize=500 if symbol == "stroke" else 60,
        symbolOpacity=1,
        symbolStrokeWidth=2.5,
        labelExpr="legend_lines[indexof(domain('color'), datum.value)]",
        **(above if has_panels or len(methods) > len(COLOURS) else {}),
    )


def legend_lines(methods: list[str]) -> alt.Parameter:
    wrapped = [textwrap.wrap(method, _LEGEND_CHARACTERS) for method in methods]
    return alt.param(name="legend_lines", value=wrapped)


def styled(chart: alt.LayerChart | alt.FacetChart | alt.ConcatChart) -> alt.TopLevelMixin:
    text = {"labelColor": INK, "titleColor": MUTED, "titleFontWeight": "normal"}
    chart.config = alt.Config(
        font=FONT,
        background="white",
        view={"stroke": "#c9ced4"},
        axis=text
        | {
            "labelFontSize": 11,
            "titleFontSize": 12,
            "domain": False,
            "tickColor": "#c9ced4",
            "gridColor": "#eef0f2",
        },
        legend=text
        | {
            "labelFontSize": 12,
            "titleFontSize": 12,
            "labelLimit": 0,
            "symbolLimit": 0,
            # This stacks the legends. Vega-Lite's schema accepts it only as an expression.
            "layout": {"expr": "{top: {direction: 'vertical', margin: 6, offset: 12}, offset: 18}"},
        },
    )
    return chart
