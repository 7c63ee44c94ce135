"""A probe's quantity against memory, or against a lag or a depth, at the start and the end."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, panels, style
from explorer.reports.quantities import TOPICS, Quantity
from explorer.reports.sections import Landscape, Row, Section

MEASURED_EDGE = "measured edge"
ON_SCALE, ABOVE, BELOW = "on the scale", "above the scale", "below the scale"

_SHAPES = {ON_SCALE: "circle", ABOVE: "triangle-up", BELOW: "triangle-down"}
_DASHES: dict[str, list[float]] = {"start": [5, 3], "end": [1, 0], MEASURED_EDGE: [1.5, 2.5]}
_WIDTH, _HEIGHT = 560, 200
# A log scale ends here, however far a gradient has vanished or exploded.
_LEAST, _MOST = 1e-30, 1e30
# The share of a scale's height that is left free at each end.
_MARGIN = 0.06
# Up to so many parts have a colour each, and a legend has up to so many entries.
_FEW_PARTS, _MOST_ENTRIES = 10, 20


@dataclass(frozen=True)
class ValueScale:
    """The values that are drawn where they lie. Others are clipped to its ends."""

    floor: float
    ceiling: float
    is_log: bool

    @classmethod
    def of(cls, values: list[float], is_log: bool) -> "ValueScale":
        finite = [value for value in values if math.isfinite(value)]
        if not is_log:
            return cls(0, max([1, *finite]), is_log)
        shown = [value for value in finite if value > 0] or [1.0]
        # Zero and infinity stand a decade clear of the values that have a place.
        floor = min(shown) / (10 if min(values) <= 0 else 1)
        ceiling = max(shown) * (10 if max(values) == math.inf else 1)
        floor, ceiling = (min(max(end, _LEAST), _MOST) for end in (floor, ceiling))
        # A decade at least, so that a flat line looks flat.
        widening = max(1, math.sqrt(10 * floor / ceiling))
        return cls(floor / widening, ceiling * widening, is_log)

    def placed(self, value: float | None) -> Row:
        """Without `y`, the line breaks here."""
        if value is None:
            return {}
        y = min(max(value, self.floor), self.ceiling)
        return {"y": y, "mark": ABOVE if value > y else BELOW if value < y else ON_SCALE}

    def y(self, title: str) -> alt.Y:
        if not self.is_log:
            scale = alt.Scale(domain=[self.floor, self.ceiling * (1 + _MARGIN)], nice=False)
            return alt.Y("y:Q", scale=scale, axis=alt.Axis(title=title, tickMinStep=1, format="d"))
        margin = (self.ceiling / self.floor) ** _MARGIN
        low, high = self.floor / margin, self.ceiling * margin
        ticks = {tick: formats.number(tick) for tick in axes.round_ticks(low, high)}
        return axes.LogAxis(title, low, high, ticks).y("y")


def draw_all(section: Section) -> dict[str, alt.TopLevelMixin]:
    """Return a chart for each quantity that has a value in this section, by name."""
    return {
        quantity.name: _draw(section.having(quantity.name), quantity)
        for topic in TOPICS
        for quantity in topic.quantities
        if section.having(quantity.name).landscapes
    }


def _draw(section: Section, quantity: Quantity) -> alt.TopLevelMixin:
    readings = (row for curve in section.curves for row in curve.probes.get(quantity.name, ()))
    if quantity.lines == "part" and len({row["part"] for row in readings}) == 1:
        quantity = replace(quantity, lines="method")
    if quantity.lines != "edge":
        section = _without_repeats(section, quantity)
    rows = {it.method: list(_rows(it, quantity)) for it in section.landscapes}
    every = [row for own in rows.values() for row in own]
    values = [row["value"] for row in every if row["value"] is not None]
    scale = ValueScale.of(values, quantity.is_log)
    axis, places = _x_axis(section, quantity, {row["x"] for row in every})
    for row in every:
        value = row["value"]
        row |= scale.placed(value) | {"x": places[row["x"]], "value": formats.number(value)}
    colour = _colour(section, quantity, every)
    layers = _layers(section, quantity, every, axis.x("x"), scale.y(quantity.title), colour)
    if quantity.lines != "method":
        return style.styled(
            panels.small_multiples(section, layers, lambda it: rows[it.method], _HEIGHT)
        )
    return style.styled(
        layers.properties(data=style.inline(every), width=_WIDTH, height=_HEIGHT).add_params(
            style.legend_lines(list(rows))
        )
    )


def _without_repeats(section: Section, quantity: Quantity) -> Section:
    """Before training, an architecture's optimizers all have the same values."""
    alike: dict[Any, list[Landscape]] = {}
    for landscape in section.landscapes:
        values = tuple((row["x"], row["value"]) for row in _rows(landscape, quantity))
        alike.setdefault((landscape.measures["architecture_label"], values), []).append(landscape)
    variants = Counter(label for label, _ in alike)
    merged = [
        replace(own[0], method=label if own[1:] and variants[label] == 1 else _joined(own))
        for (label, _), own in alike.items()
    ]
    return replace(section, landscapes=merged)


def _joined(landscapes: list[Landscape]) -> str:
    return " = ".join(it.method for it in landscapes)


def _rows(landscape: Landscape, quantity: Quantity) -> Iterator[Row]:
    for curve in landscape.curves:
        readings = curve.probes.get(quantity.name, [])
        shared = {"method": landscape.method, "at": curve.name, "x": curve.at}
        for reading in readings:
            row = shared | {name: reading[name] for name in ("stage", "value", "lr", "seeds")}
            if quantity.along:
                yield row | {"x": reading["position"], "position": reading["position"]}
            else:
                yield row | ({"part": reading["part"]} if quantity.lines == "part" else {})
        if quantity.lines == "edge" and readings:
            yield shared | {"stage": MEASURED_EDGE, "value": readings[0]["edge_lr"]}


def _x_axis(
    section: Section, quantity: Quantity, values: set[Any]
) -> tuple[axes.LogAxis, dict[Any, float]]:
    if quantity.along is None:
        return axes.memory_axis(section), axes.places(section)
    # Zero stands a step below one, under its own label.
    places = {value: value or 1 / axes.LONE_STEP for value in values}
    powers = {0, *(2**power for power in range(max(values).bit_length()))}
    ticks = {places[value]: str(value) for value in sorted(values & powers or values)}
    margin = math.sqrt(axes.LONE_STEP)
    low, high = min(places.values()) / margin, max(places.values()) * margin
    return axes.LogAxis(quantity.along, low, high, ticks), places


def _colour(section: Section, quantity: Quantity, rows: list[Row]) -> alt.Color:
    """Colour the rows by what has a line. For parts, this gives each row its `kind`."""
    if quantity.lines == "curve":
        return axes.curve_colour(section)
    if quantity.lines == "part":
        parts = {row["part"] for row in rows}
        is_pooled = len(parts) > max(_FEW_PARTS, len(set(map(_kind, parts))))
        for row in rows:
            row["kind"] = _kind(row["part"]) if is_pooled else row["part"]
        kinds = sorted({row["kind"] for row in rows})
        scheme: Any = "tableau10" if len(kinds) <= _FEW_PARTS else "tableau20"
        legend = style.top_legend(columns=5, symbolType="stroke", symbolStrokeWidth=3)
        return alt.Color(
            "kind:N",
            scale=alt.Scale(domain=kinds, scheme=scheme),
            legend=legend if len(kinds) <= _MOST_ENTRIES else None,
        )
    methods = {it.method: style.method_colour(it.hue) for it in section.landscapes}
    return alt.Color(
        "method:N",
        scale=alt.Scale(domain=list(methods), range=list(methods.values())),
        legend=style.method_legend() if quantity.lines == "method" else None,
    )


def _kind(part: str) -> str:
    """The name without its layer's number, which the same tensor of every layer then shares."""
    return re.sub(r"\d+", "*", part, count=1)


def _layers(
    section: Section, quantity: Quantity, rows: list[Row], x: alt.X, y: alt.Y, colour: alt.Color
) -> alt.LayerChart:
    present = {row["stage"] for row in rows}
    dashes = {stage: dash for stage, dash in _DASHES.items() if stage in present}
    label = "datum.value"
    if quantity.lines == "edge":
        label = f"(datum.value == '{MEASURED_EDGE}' ? '' : '2/sharpness at the ') + datum.value"
    dash = alt.StrokeDash(
        "stage:N",
        scale=alt.Scale(domain=list(dashes), range=list(dashes.values())),
        legend=style.top_legend(symbolStrokeColor=style.INK, symbolSize=500, labelExpr=label),
    )
    shape = alt.Shape(
        "mark:N", scale=alt.Scale(domain=list(_SHAPES), range=list(_SHAPES.values())), legend=None
    )
    tooltip = [
        alt.Tooltip("method:N"),
        alt.Tooltip("at:N", title=section.axis),
        *([alt.Tooltip("part:N")] if quantity.lines == "part" else []),
        *([alt.Tooltip("position:Q", title=quantity.along)] if quantity.along else []),
        alt.Tooltip("stage:N"),
        alt.Tooltip("value:N"),
    ]
    source = [alt.Tooltip("lr:Q", format=".3~g"), alt.Tooltip("seeds:Q")]
    size = alt.condition(alt.datum.mark == ON_SCALE, alt.value(26), alt.value(70))
    probed = alt.Chart().transform_filter(alt.datum.stage != MEASURED_EDGE)
    layers = [
        probed.mark_line(aria=False, strokeWidth=1.7).encode(
            x, y, color=colour, strokeDash=dash, detail="part:N"
        ),
    ]
    # A lone point has no line to dash, so those of the start are hollow as well.
    layers += [
        alt.Chart()
        .transform_filter(alt.datum.stage == stage)
        .mark_point(opacity=1, filled=stage == "end", strokeWidth=1.2)
        .encode(x, y, color=colour, shape=shape, size=size, tooltip=[*tooltip, *source])
        for stage in ("start", "end")
    ]
    if quantity.lines == "edge":
        edge = alt.Chart().transform_filter(alt.datum.stage == MEASURED_EDGE)
        layers += [
            edge.mark_line(aria=False, color=style.INK).encode(x, y, strokeDash=dash),
            edge.mark_point(shape="diamond", filled=True, color=style.INK, size=60).encode(
                x, y, tooltip=tooltip
            ),
        ]
    return alt.LayerChart(layer=layers)
