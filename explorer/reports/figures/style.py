"""The colours, fonts, legends and data handling that all charts share."""

import textwrap
from typing import Any

import altair as alt

from explorer.reports.sections import Row

INK = "#1b1f24"
MUTED = "#59636e"
FONT = "system-ui, 'Segoe UI', Helvetica, Arial, 'Liberation Sans', sans-serif"
CROSS = "M-1,-1L1,1M-1,1L1,-1"
ON_SCALE, ABOVE, BELOW = "on the scale", "above the scale", "below the scale"

# Six of the colour-blind-safe set of Okabe and Ito, and six that lie far from those and each other.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#222222", "#d55e00"),
    *("#882255", "#999933", "#9340ff", "#888888", "#00d0d0", "#6b4200"),
)
_DASHES = [1, 0], [7, 3], [2, 2], [8, 3, 2, 3], [14, 4]
_LEGEND_CHARACTERS = 70


def method_colour(colour_index: int) -> str:
    return _COLOURS[colour_index % len(_COLOURS)]


def method_dash(colour_index: int) -> list[int]:
    """More than twelve colours cannot be told apart, so they repeat with another dash pattern."""
    return _DASHES[colour_index // len(_COLOURS) % len(_DASHES)]


def inline(rows: list[Row]) -> Any:
    """Wrap rows as inline data, to which Altair's limit of 5,000 rows does not apply.

    Altair does not sanitise inline data, so every number in the rows must be finite.
    """
    return {"values": tuple(rows)}  # Altair would copy a list at each step of building a chart


def layer(name: str) -> alt.Chart:
    """Select the rows whose `layer` is `name`. A faceted chart has one data set for all layers."""
    return alt.Chart().transform_filter(alt.datum.layer == name)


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


def method_legend(symbol: str = "stroke") -> alt.Legend:
    """Return a legend of methods. The chart must also add the parameter `legend_lines`."""
    return alt.Legend(
        title=None,
        symbolType=symbol,
        symbolSize=500 if symbol == "stroke" else 60,
        symbolOpacity=1,
        symbolStrokeWidth=2.5,
        labelExpr="legend_lines[indexof(domain('color'), datum.value)]",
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
