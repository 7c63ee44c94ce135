"""The two log axes, lr and memory, and the edges of the cells that lie on them."""

import itertools
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import altair as alt

from explorer.reports import formats
from explorer.reports.figures.style import scale_of, top_legend
from explorer.reports.looks import Look
from explorer.reports.sections import Section, ascending

# The ratio between neighbouring values that is assumed when an axis has only one value.
LONE_STEP = 2.0
MOST_TICKS = 8
_NAME_CHARACTERS = 56


def cell_edges(values: Iterable[float]) -> dict[float, tuple[float, float]]:
    """Put a cell's edges at the geometric means with its neighbours, where basins also end."""
    ordered = sorted(set(values))
    below = ordered[1] / ordered[0] if len(ordered) > 1 else LONE_STEP
    above = ordered[-1] / ordered[-2] if len(ordered) > 1 else LONE_STEP
    padded = [ordered[0] / below, *ordered, ordered[-1] * above]
    means = [math.sqrt(a) * math.sqrt(b) for a, b in itertools.pairwise(padded)]
    return dict(zip(ordered, itertools.pairwise(means), strict=True))


@dataclass(frozen=True)
class LogAxis:
    title: str | None
    low: float
    high: float
    ticks: dict[float, str]

    def x(self, field: str) -> alt.X:
        return alt.X(f"{field}:Q", scale=self._scale(), axis=self._axis())

    def y(self, field: str) -> alt.Y:
        return alt.Y(f"{field}:Q", scale=self._scale(), axis=self._axis())

    def _scale(self) -> alt.Scale:
        return alt.Scale(type="log", domain=[self.low, self.high], nice=False)

    def _axis(self) -> alt.Axis:
        positions, labels = json.dumps(list(self.ticks)), json.dumps(list(self.ticks.values()))
        return alt.Axis(
            title=self.title,
            values=list(self.ticks),
            labelExpr=f"{labels}[indexof({positions}, datum.value)]",
            labelOverlap="greedy",
            labelSeparation=2,
            labelFlush=False,
            labelLimit=0,
        )


def round_ticks(low: float, high: float) -> list[float]:
    """Return powers of ten, skipping some if there are many and adding ticks if there are few."""
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    stride = math.ceil(math.log10(high / low) / MOST_TICKS) or 1
    for mantissas in (1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 4, 5, 7):
        values = [
            float(f"{m}e{power}") for power in decades if power % stride == 0 for m in mantissas
        ]
        values = [value for value in values if low <= value <= high]
        if len(values) >= 3:
            break
    return values


def lr_axis(section: Section) -> LogAxis:
    lrs = {point["lr"] for point in section.points}
    edges = cell_edges(lrs)
    low, high = edges[min(lrs)][0], edges[max(lrs)][1]
    ticks = round_ticks(low, high)
    if len(lrs) <= 3 or len(ticks) < 2:
        ticks = list(edges)
    title = "learning rate" if section.lr_name == "lr" else section.lr_name
    return LogAxis(title, low, high, {tick: formats.lr(tick) for tick in ticks})


def positions(section: Section) -> dict[float | None, float]:
    """Return each memory's position on a log axis, in order.

    A zero, negative or missing value cannot lie on a log axis, so it is drawn one step below the
    other values, under its own label.
    """
    values = {curve.at for curve in section.curves}
    positive = sorted(value for value in values if value is not None and value > 0)
    others = ascending(values - set(positive))
    first = positive[0] if positive else 1.0
    step = positive[1] / first if len(positive) > 1 else LONE_STEP
    found = {value: first / step ** (len(others) - i) for i, value in enumerate(others)}
    return found | {value: float(value) for value in positive}


def memory_axis(section: Section) -> LogAxis:
    names = {curve.at: formats.shortened(curve.name, _NAME_CHARACTERS) for curve in section.curves}
    ticks = {place: names[value] for value, place in positions(section).items()}
    edges = cell_edges(ticks)
    title = None if section.is_transposed else section.axis
    return LogAxis(title, edges[min(ticks)][0], edges[max(ticks)][1], ticks)


def curve_colour(section: Section, symbol: str = "stroke") -> alt.Color:
    """Colour rows by the field `at`: a memory, or a method if the section is transposed."""
    look: dict[str, Any] = {"symbolType": symbol, "symbolStrokeWidth": 3, "symbolOpacity": 1}
    if section.is_transposed:
        colours = {method: own.colour for method, own in _method_looks(section).items()}
        columns = max(120 // (max(map(len, colours)) + 6), 1)
        scale = scale_of(colours)
        legend = top_legend(**look, columns=columns, labelLimit=900, symbolSize=400)
    else:
        scheme = alt.SchemeParams("plasma", extent=[0.95, -0.1])
        scale = alt.Scale(domain=section.memories, scheme=scheme)
        names = {curve.name for curve in section.curves}
        drawn = [name for name in section.memories if name in names]
        legend = top_legend(section.axis, **look, titleOrient="left", columns=16, values=drawn)
        if drawn == [formats.MISSING]:
            return alt.Color("at:O", scale=scale, legend=None)
    return alt.Color("at:O", scale=scale, legend=legend)


def curve_dash(section: Section) -> alt.StrokeDash:
    """The methods' dashes in a transposed section. They share the legend of `curve_colour`."""
    dashes = {method: list(own.dash) for method, own in _method_looks(section).items()}
    return alt.StrokeDash("at:O", scale=scale_of(dashes), legend=curve_colour(section)["legend"])


def _method_looks(section: Section) -> dict[str, Look]:
    curves = sorted(section.curves, key=lambda curve: -(curve.at or 0))
    return {curve.name: curve.look for curve in curves}
