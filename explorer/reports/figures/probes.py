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
from explorer.reports.looks import part_colour
from explorer.reports.quantities import TOPICS, Quantity
from explorer.reports.sections import Landscape, Row, Section, grouped

MEASURED_EDGE = "measured edge"

_DASHES: dict[str, list[float]] = {"start": [5, 3], "end": [1, 0], MEASURED_EDGE: [1.5, 2.5]}
_WIDTH, _HEIGHT = 560, 200
# A log scale ends here, however far a gradient has vanished or exploded.
_LEAST, _MOST = 1e-30, 1e30
# The share of a scale's height that is left free at each end.
_MARGIN = 0.06
# The most parts that get a colour each, and the most entries in a legend.
_FEW_PARTS, _MOST_ENTRIES = 12, 20


@dataclass(frozen=True)
class ValueScale:
    """The range of the y axis. A value outside the range is drawn at the nearer end."""

    floor: float
    ceiling: float
    is_log: bool

    @classmethod
    def of(cls, values: list[float], is_log: bool) -> "ValueScale":
        finite = [value for value in values if math.isfinite(value)]
        if not is_log:
            return cls(0, max([1, *finite]), is_log)
        shown = [value for value in finite if value > 0] or [1.0]
        # Zero and infinity are drawn a decade away from the other values.
        floor = min(shown) / (10 if min(values) <= 0 else 1)
        ceiling = max(shown) * (10 if max(values) == math.inf else 1)
        floor, ceiling = (min(max(end, _LEAST), _MOST) for end in (floor, ceiling))
        # The scale spans at least a decade, so that a flat line looks flat.
        widening = max(1, math.sqrt(10 * floor / ceiling))
        return cls(floor / widening, ceiling * widening, is_log)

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
    charts = {}
    for quantity in (quantity for topic in TOPICS for quantity in topic.quantities):
        if probed := [
            landscape for landscape in section.landscapes if _has_values(landscape, quantity)
        ]:
            charts[quantity.name] = _draw(replace(section, landscapes=probed), quantity)
    return charts


def _has_values(landscape: Landscape, quantity: Quantity) -> bool:
    rows = (row for curve in landscape.curves for row in curve.probes.get(quantity.name, ()))
    return any(row["value"] is not None for row in rows)


def _draw(section: Section, quantity: Quantity) -> alt.TopLevelMixin:
    readings = (row for curve in section.curves for row in curve.probes.get(quantity.name, ()))
    if quantity.lines == "part" and len({row["part"] for row in readings}) == 1:
        quantity = replace(quantity, lines="method")
    if quantity.lines != "edge":
        section = _without_repeats(section, quantity)
    rows = {landscape.method: list(_rows(landscape, quantity)) for landscape in section.landscapes}
    every = [row for own in rows.values() for row in own]
    values = [row["value"] for row in every if row["value"] is not None]
    scale = ValueScale.of(values, quantity.is_log)
    axis, positions = _x_axis(section, quantity, {row["x"] for row in every})
    for row in every:
        value = row["value"]
        row |= {"x": positions[row["x"]], "value": formats.number(value)}
        if value is not None:  # a row without `y` breaks the line
            row |= style.clipped(value, scale.floor, scale.ceiling)
    colour = _colour(section, quantity, every)
    layers = _layers(section, quantity, every, axis.x("x"), scale.y(quantity.title), colour)
    if quantity.lines != "method":
        return panels.small_multiples(
            section, layers, lambda landscape: rows[landscape.method], _HEIGHT
        )
    chart = alt.LayerChart(data=style.inline(every), layer=layers, width=_WIDTH, height=_HEIGHT)
    return style.styled(chart.add_params(style.legend_lines(list(rows))))


def _without_repeats(section: Section, quantity: Quantity) -> Section:
    """Merge methods with equal values, such as one architecture's optimizers before training."""

    def key(landscape: Landscape) -> tuple[Any, ...]:
        values = tuple((row["x"], row["value"]) for row in _rows(landscape, quantity))
        return landscape.measures["architecture_label"], values

    alike, merged = grouped(section.landscapes, key), []
    variants = Counter(label for label, _ in alike)
    for (label, _), own in alike.items():
        method = (
            label
            if own[1:] and variants[label] == 1
            else " = ".join(landscape.method for landscape in own)
        )
        merged.append(replace(own[0], method=method))
    return replace(section, landscapes=merged)


def _rows(landscape: Landscape, quantity: Quantity) -> Iterator[Row]:
    for curve in landscape.curves:
        readings = curve.probes.get(quantity.name, [])
        shared = {"method": landscape.method, "at": curve.name, "x": curve.at}
        for reading in readings:
            row = shared | {name: reading[name] for name in ("stage", "value", "seeds")}
            row["lr"] = formats.lr(reading["lr"])
            if quantity.along:
                yield row | {"x": reading["position"], "position": reading["position"]}
            else:
                yield row | (
                    {"part": formats.label(reading["part"] or "")}
                    if quantity.lines == "part"
                    else {}
                )
        if quantity.lines == "edge" and readings:
            yield shared | {"stage": MEASURED_EDGE, "value": readings[0]["edge_lr"]}


def _x_axis(
    section: Section, quantity: Quantity, values: set[Any]
) -> tuple[axes.LogAxis, dict[Any, float]]:
    if quantity.along is None:
        return axes.memory_axis(section), axes.positions(section)
    # Zero is drawn one step below 1, under its own label.
    positions = {value: value or 1 / axes.LONE_STEP for value in values}
    powers = {0, *(2**power for power in range(max(values).bit_length()))}
    ticks = {positions[value]: str(value) for value in sorted(values & powers or values)}
    margin = math.sqrt(axes.LONE_STEP)
    low, high = min(positions.values()) / margin, max(positions.values()) * margin
    return axes.LogAxis(quantity.along, low, high, ticks), positions


def _colour(section: Section, quantity: Quantity, rows: list[Row]) -> alt.Color:
    """Give each line a colour. If the lines are parts, this adds the field `kind` to the rows."""
    if quantity.lines == "curve":
        return axes.curve_colour(section)
    if quantity.lines == "part":
        parts = [formats.label(part) for part in section.parts]
        is_pooled = len(parts) > max(_FEW_PARTS, len(set(map(_kind, parts))))
        kind_of = {part: _kind(part) if is_pooled else part for part in parts}
        for row in rows:
            row["kind"] = kind_of[row["part"]]
        order = sorted(set(kind_of.values()))
        kinds = {
            kind: part_colour(order.index(kind)) for kind in sorted({row["kind"] for row in rows})
        }
        legend = style.top_legend(columns=5, symbolType="stroke", symbolStrokeWidth=3)
        is_short = len(kinds) <= _MOST_ENTRIES
        return alt.Color("kind:N", scale=style.scale_of(kinds), legend=legend if is_short else None)
    colour, _ = style.method_channels(section)
    return colour if quantity.lines == "method" else colour.legend(None)


def _kind(part: str) -> str:
    """Replace the layer's number with *, so that the same tensor of every layer has one name."""
    return re.sub(r"\d+", "*", part, count=1)


def _layers(
    section: Section, quantity: Quantity, rows: list[Row], x: alt.X, y: alt.Y, colour: alt.Color
) -> list[alt.Chart]:
    present = {row["stage"] for row in rows}
    dashes = {stage: dash for stage, dash in _DASHES.items() if stage in present}
    label = "datum.value"
    if quantity.lines == "edge":
        label = f"(datum.value == '{MEASURED_EDGE}' ? '' : '2/sharpness at the ') + datum.value"
    dash = alt.StrokeDash(
        "stage:N",
        scale=style.scale_of(dashes),
        legend=style.top_legend(symbolStrokeColor=style.INK, symbolSize=500, labelExpr=label),
    )
    shape = style.clipped_shapes()
    tooltip = [
        alt.Tooltip("method:N"),
        style.tooltip("at:N", section.axis),
        *([alt.Tooltip("part:N")] if quantity.lines == "part" else []),
        *([alt.Tooltip("position:Q", title=quantity.along)] if quantity.along else []),
        alt.Tooltip("stage:N"),
        alt.Tooltip("value:N"),
    ]
    source = [alt.Tooltip("lr:N"), alt.Tooltip("seeds:Q")]
    size = alt.condition(alt.datum.mark == style.ON_SCALE, alt.value(26), alt.value(70))
    probed = alt.Chart().transform_filter(alt.datum.stage != MEASURED_EDGE)
    layers = [
        probed.mark_line(aria=False, strokeWidth=1.7).encode(
            x, y, color=colour, strokeDash=dash, detail="part:N"
        ),
    ]
    # A lone point has no line to dash, so the points at the start of training are also hollow.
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
    return layers
