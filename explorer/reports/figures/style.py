"""What the charts share: colours, type, legends and the way their rows are carried."""

import textwrap
from typing import Any

import altair as alt

from explorer.reports.sections import Row

INK = "#1b1f24"
MUTED = "#59636e"
FONT = "system-ui, 'Segoe UI', Helvetica, Arial, 'Liberation Sans', sans-serif"
CROSS = "M-1,-1L1,1M-1,1L1,-1"

# The colour-blind-safe set of Okabe and Ito, less its faint yellow, and five of Paul Tol's.
_COLOURS = (
    *("#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#222222", "#cc79a7"),
    *("#882255", "#999933", "#332288", "#44aa99", "#888888"),
)
_DASHES = [1, 0], [7, 3], [2, 2], [8, 3, 2, 3], [14, 4]
_LEGEND_CHARACTERS = 70


def method_colour(hue: int) -> str:
    return _COLOURS[hue % len(_COLOURS)]


def method_dash(hue: int) -> list[int]:
    """Past twelve, colours cannot be told apart, so they repeat with another dash."""
    return _DASHES[hue // len(_COLOURS) % len(_DASHES)]


def inline(rows: list[Row]) -> Any:
    """Rows as plain values, to which Altair's limit of 5,000 does not apply.

    Nothing cleans them, so every number in them must be finite.
    """
    return {"values": tuple(rows)}  # a list would be copied, row by row, at each step of building


def layer(name: str) -> alt.Chart:
    """A chart of the rows whose `layer` is this name. Facets need all layers in one data set."""
    return alt.Chart().transform_filter(alt.datum.layer == name)


def all_failed(chart: alt.Chart) -> alt.Chart:
    """Say why a plot is empty."""
    return chart.mark_text(text="every trial failed", color=MUTED, fontSize=13)


def top_legend(title: str | None = None, **options: Any) -> alt.Legend:
    return alt.Legend(title=title, orient="top", direction="horizontal", **options)


def method_legend() -> alt.Legend:
    """Its chart needs the parameter `legend_lines`."""
    return alt.Legend(
        title=None,
        symbolType="stroke",
        symbolSize=500,
        symbolOpacity=1,
        symbolStrokeWidth=2.5,
        labelExpr="legend_lines[indexof(domain('color'), datum.value)]",
    )


def legend_lines(methods: list[str]) -> alt.Parameter:
    wrapped = [textwrap.wrap(method, _LEGEND_CHARACTERS) for method in methods]
    return alt.param(name="legend_lines", value=wrapped)


def styled(chart: alt.LayerChart | alt.FacetChart) -> alt.TopLevelMixin:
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
            # Stacks the legends. The schema admits this setting only as an expression.
            "layout": {"expr": "{top: {direction: 'vertical', margin: 6, offset: 12}, offset: 18}"},
        },
    )
    return chart
