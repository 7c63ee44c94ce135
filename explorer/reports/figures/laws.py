"""The laws in several axes: a panel for each quantity and axis, with each point's optimum."""

import math
from collections.abc import Iterator
from operator import itemgetter
from statistics import geometric_mean

import altair as alt

from explorer.analysis.trials.labels import axis_name
from explorer.reports import formats
from explorer.reports.figures import axes, style
from explorer.reports.sections import Row, Section, grouped

_MOST_COLUMNS = 3
_SHAPES = {
    "point": "circle",
    "lower bound": "triangle-up",
    "upper bound": "triangle-down",
    "wild": "cross",
}


def methods_of(section: Section) -> dict[str, str]:
    """The name of each method that has a law, by its `landscape_id`."""
    return {law["landscape_id"]: formats.label(law["method_label"]) for law in section.laws}


def colours(section: Section) -> list[str]:
    """Each method has the colour of its first landscape."""
    first = {section.law_of(curve): curve.look.colour for curve in reversed(section.curves)}
    return [first.get(key, style.MUTED) for key in methods_of(section)]


def option_name(column: str) -> str:
    return formats.label(axis_name([], column))


def quantity_name(quantity: str) -> str:
    return "edge" if quantity == "edge_lr" else f"best {option_name(quantity)}"


def draw(section: Section) -> alt.TopLevelMixin:
    methods = methods_of(section)
    laws = grouped(section.laws, itemgetter("landscape_id", "quantity"))
    points = grouped(section.optima, itemgetter("landscape_id", "quantity"))
    rows = [row for key, own in laws.items() for row in _rows(section, own, points[key])]
    named = dict(zip(methods.values(), colours(section), strict=True))
    legend = style.method_legend(list(named)) if len(named) > 1 else None
    colour = alt.Color("method:N", scale=style.scale_of(named), legend=legend)
    panels = [
        _panel(own, section.in_own_words(quantity_name(quantity)), option_name(axis), colour)
        for (quantity, axis), own in grouped(rows, itemgetter("quantity", "axis")).items()
    ]
    count = len({row["axis"] for row in rows})
    chart = alt.ConcatChart(
        concat=panels,
        columns=count if 1 < count <= _MOST_COLUMNS else _MOST_COLUMNS,
        params=[style.legend_lines(list(named)).param],
    )
    return style.styled(chart)


def _rows(section: Section, laws: list[Row], points: list[Row]) -> Iterator[Row]:
    """Move each point along the law to the middle of the other axes, as a partial residual."""
    middle = {
        law["axis"]: geometric_mean(point["_place"][law["axis"]] for point in points)
        for law in laws
    }
    for law in laws:
        form = _format(law["quantity"])
        others = [other for other in laws if other is not law and other["exponent"] is not None]
        for point in points:
            place = point["_place"]
            factor = math.prod(
                (middle[other["axis"]] / place[other["axis"]]) ** other["exponent"]
                for other in others
            )
            yield {
                "method": formats.label(law["method_label"]),
                "quantity": law["quantity"],
                "axis": law["axis"],
                "x": place[law["axis"]],
                "y": point["optimum"] * factor,
                "fit": point["fit"] and point["fit"] * factor,
                "kind": point["counts_as"],
                "at": ", ".join(
                    f"{option_name(name)} {section.setting(place[name])}" for name in middle
                ),
                "fitted optimum": form(point["optimum"]),
                "law": form(point["fit"]),
            }


def _format(quantity: str) -> formats.Format:
    return formats.lr if quantity in ("lr", "edge_lr") else formats.number


def _panel(rows: list[Row], quantity: str, axis: str, colour: alt.Color) -> alt.LayerChart:
    def log_axis(
        title: str, values: list[float], margin: float, form: formats.Format
    ) -> axes.LogAxis:
        low, high = min(values) / margin, max(values) * margin
        ticks = {tick: form(tick) for tick in axes.round_ticks(low, high)}
        return axes.LogAxis(title, low, high, ticks)

    x = log_axis(axis, [row["x"] for row in rows], 1.3, formats.setting).x("x")
    y = log_axis(quantity, [row["y"] for row in rows], 2, _format(rows[0]["quantity"]))
    shape = alt.Shape("kind:N", scale=style.scale_of(_SHAPES), legend=None)
    tooltip = [
        "method:N",
        "at:N",
        "fitted optimum:N",
        "law:N",
        alt.Tooltip("kind:N", title="counts as"),
    ]
    layers = [
        alt.Chart().mark_line(aria=False, clip=True).encode(x, y.y("fit"), color=colour),
        alt.Chart()
        .mark_point(filled=True, size=55, opacity=0.8)
        .encode(x, y.y("y"), color=colour, shape=shape, tooltip=tooltip),
    ]
    return alt.LayerChart(layer=layers, data=style.inline(rows), width=280, height=190)
