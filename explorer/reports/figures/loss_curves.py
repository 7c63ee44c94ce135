"""Loss against lr: a panel for each landscape, and a line for each memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, panels, style
from explorer.reports.figures.bands import DIVERGED
from explorer.reports.figures.style import INK, MUTED, layer
from explorer.reports.sections import Curve, Landscape, Row, Section

# The opacity of each one's line. Dashes stand for methods.
_REFERENCES = {"target": 1, "baseline": 0.3}
_HEIGHT = 210
# The scale runs at most this far above and below the reference losses.
_MOST_ABOVE, _MOST_BELOW = 10.0, 1e-6
# With no baseline, it ends this many usual excesses above the worst of the tuned losses.
_EXCESSES = 5
# Beyond this, the arithmetic of a scale would overflow.
_HUGE = 1e100
# The margin, and the strip on top for diverged points, as fractions of the scale's height.
_MARGIN, _STRIP = 0.05, 0.18


@dataclass(frozen=True)
class LossScale:
    """The range of the loss axis. A loss outside the range is drawn at the nearer end."""

    floor: float
    ceiling: float
    title: str
    is_log: bool
    strip: float

    @classmethod
    def of(cls, section: Section) -> "LossScale":
        losses = _finite([point["loss"] for point in section.points])
        references = _finite(section.distinct("target_loss") + section.distinct("baseline_loss"))
        shown = losses + references or [1.0]
        shown = [
            math.copysign(min(max(abs(loss), 1 / _HUGE), _HUGE), loss) if loss else 0
            for loss in shown
        ]
        floor, ceiling = min(shown), max(shown)
        if section.sign > 0:
            ceiling = min(ceiling, _highest(section, references))
            if floor >= 0 and references and min(references) > 0:
                lowest = min(value for value in shown if value > 0)
                floor = max(lowest / 2 if floor == 0 else lowest, min(references) * _MOST_BELOW)
        ceiling = min(ceiling, _HUGE)
        ceiling = ceiling if ceiling > floor else floor + (abs(floor) or 1)
        has_diverged = any(math.isinf(point["loss"] or 0) for point in section.points)
        is_log = floor > 0 and section.sign > 0
        return cls(floor, ceiling, section.metric, is_log, _STRIP * has_diverged)

    @classmethod
    def around(
        cls, section: Section, losses: list[float], ends: list[float], title: str
    ) -> "LossScale":
        """Hold the `losses`, and the `ends` of their bars as far as those do not flatten them."""
        shown = [loss for loss in losses if abs(loss) < _HUGE] or [1.0]
        low, high = min(shown), max(shown)
        is_log = low > 1 / _HUGE and section.sign > 0
        room = (high - low) / 2 or abs(high) / 2 or 1
        lowest, highest = max(low - room, low / 3 if is_log else -math.inf), high + room
        shown += [min(max(end, lowest), highest) for end in ends]
        floor, ceiling = (min(shown), max(shown)) if min(shown) < max(shown) else (lowest, highest)
        return cls(floor, ceiling, title, is_log, strip=0)

    def clipped(self, loss: float) -> float:
        return min(max(loss, self.floor), self.ceiling)

    def framed(self, loss: float) -> float:
        """For the end of a bar or a band. One that is cut short runs up to the frame."""
        return min(max(loss, self.at(-_MARGIN)), self.at(1 + _MARGIN))

    def at(self, share: float) -> float:
        """The loss at this share of the way from floor to ceiling, or beyond them."""
        if self.is_log:
            return self.floor * (self.ceiling / self.floor) ** share
        return self.floor + (self.ceiling - self.floor) * share

    def y(self, field: str) -> alt.Y:
        low, high = self.at(-_MARGIN), self.at(1 + _MARGIN + self.strip)
        if (
            self.is_log
            and self.ceiling > 2 * self.floor
            and len(ticks := axes.round_ticks(low, self.ceiling)) > 1
        ):
            labels = {tick: formats.number(tick) for tick in ticks}
            return axes.LogAxis(self.title, low, high, labels).y(field)
        scale = alt.Scale(
            type="log" if self.is_log else "linear",
            domain=[low, high],
            nice=False,
            zero=alt.Undefined if self.is_log else False,
        )
        # Ticks stop at the ceiling, because heights in the strip do not stand for losses.
        step = 10.0 ** math.floor(math.log10(self.ceiling - self.floor))
        step *= next(m for m in (0.2, 0.5, 1, 2) if (self.ceiling - self.floor) / (m * step) <= 6)
        values = [
            i * step for i in range(math.ceil(low / step), math.floor(self.ceiling / step) + 1)
        ]
        return alt.Y(
            f"{field}:Q", scale=scale, axis=alt.Axis(title=self.title, values=values, format=".6~g")
        )


def _highest(section: Section, references: list[float]) -> float:
    """Return a top for the scale, so that one run that blew up does not flatten the others."""
    if section.distinct("baseline_loss") and (reference := max(references, default=0)) > 0:
        limit = max(section.distinct("blow_up_limit"), default=math.inf)
        return min(_MOST_ABOVE * reference, limit)
    worst = max(references + _finite(section.distinct("best_loss")), default=1.0)
    return worst + min(
        _MOST_ABOVE * (abs(worst) or 1), _EXCESSES * section.usual_excess or math.inf
    )


def draw(section: Section) -> alt.TopLevelMixin:
    scale = LossScale.of(section)
    memories = list(axes.positions(section))
    # Each memory has a lane of the strip, so that its crosses do not hide another's.
    lanes = {
        at: scale.at(1 + _MARGIN + _STRIP * (i + 1) / (len(memories) + 1))
        for i, at in enumerate(memories)
    }

    def rows(landscape: Landscape) -> Iterator[Row]:
        if scale.strip:
            bottom = 1 + _MARGIN
            yield {"layer": "strip", "y": scale.at(bottom), "y2": scale.at(bottom + _STRIP)}
        if all(curve.measures["best_loss"] is None for curve in landscape.curves):
            yield {"layer": "all failed"}
        yield from _reference_rows(landscape, scale)
        for curve in landscape.curves:
            yield from _point_rows(section, curve, scale, lanes[curve.at])

    return panels.small_multiples(section, _layers(section, scale), rows, _HEIGHT)


def _point_rows(section: Section, curve: Curve, scale: LossScale, lane: float) -> Iterator[Row]:
    for point in curve.points:
        loss, row = point["loss"], {"layer": "point"} | panels.point_facts(section, curve, point)
        # A row without the field `line` breaks the line.
        if loss is None:
            yield row
        elif math.isinf(loss):
            yield row | {"mark": DIVERGED, "y": lane}
        else:
            low, high = scale.clipped(point["lowest_loss"]), scale.clipped(point["highest_loss"])
            row |= style.clipped(loss, scale.floor, scale.ceiling)
            yield row | {"line": row["y"], "low": low, "high": high}


def _reference_rows(landscape: Landscape, scale: LossScale) -> Iterator[Row]:
    """Draw the target and the baseline once if all curves share them, or else for each curve."""
    for name in _REFERENCES:
        losses = {curve.name: curve.measures[f"{name}_loss"] for curve in landscape.curves}
        known = {at: scale.clipped(loss) for at, loss in losses.items() if loss is not None}
        if len(set(known.values())) == 1:
            yield {"layer": "reference", "reference": name, "y": max(known.values())}
            continue
        for at, y in known.items():
            yield {"layer": "own reference", "reference": name, "y": y, "at": at}


def _layers(section: Section, scale: LossScale) -> list[alt.Chart]:
    x, y = axes.lr_axis(section).x("lr"), scale.y("y")
    colour = axes.curve_colour(section)
    known = {name: own for name, own in _REFERENCES.items() if section.distinct(f"{name}_loss")}
    legend = style.top_legend(symbolType="stroke", symbolStrokeColor=INK, symbolSize=400)
    strength = alt.Opacity(
        "reference:O", scale=style.scale_of(known), legend=legend if known else None
    )
    dash = {"strokeDash": axes.curve_dash(section)} if section.is_transposed else {}
    shape = style.clipped_shapes(**{DIVERGED: style.CROSS})
    size = alt.condition(alt.datum.mark == style.ON_SCALE, alt.value(9), alt.value(30))
    return [
        layer("strip").mark_rect(fill="#fbeee6").encode(y, y2="y2:Q"),
        layer("strip")
        .mark_text(
            text=DIVERGED, align="right", baseline="bottom", dy=-10, fontSize=10, color=MUTED
        )
        .encode(y, x=alt.value(-3)),
        layer("point")
        .mark_area(aria=False, opacity=0.13)
        .encode(x, scale.y("low"), y2="high:Q", color=colour),
        style.all_failed(layer("all failed")),
        layer("reference").mark_rule(color=INK).encode(y, opacity=strength),
        layer("own reference").mark_rule().encode(y, opacity=strength, color=colour),
        layer("point")
        .mark_line(aria=False, strokeWidth=1.7)
        .encode(x, scale.y("line"), color=colour, **dash),
        layer("point")
        .mark_point(opacity=1, strokeWidth=1.4, fill="transparent")
        .encode(x, y, color=colour, shape=shape, size=size, tooltip=panels.point_tooltip(section)),
    ]


def _finite(values: list[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]
