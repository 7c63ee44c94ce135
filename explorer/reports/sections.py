"""What a report is drawn from.

A section is one task. It has a landscape for each method, and a landscape has a loss-against-lr
curve for each memory.
"""

import math
import re
import statistics
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from explorer.analysis.trials.settings import as_text
from explorer.reports import formats
from explorer.reports.looks import COLOURS, Look
from explorer.text.numbers import read_size

Row = dict[str, Any]
Item = TypeVar("Item")
# In a sentence, this character encloses a method's name, so that the page can highlight the name.
MARK = "\x1f"


@dataclass(frozen=True)
class Curve:
    # The curve's memory (or its value of the --against setting), as a number and as text.
    at: float | None
    name: str
    method: str
    look: Look
    # The curve's row of the table `sensitivity`, and its rows of `points` in order of lr.
    measures: Row
    points: list[Row]
    # The curve's rows of `probe_curves`, by quantity.
    probes: dict[str, list[Row]]
    is_headlined: bool = False
    # The memory and the sizes that it shares with the curves that it is compared with.
    contest: tuple[Any, ...] = ()

    @property
    def has_basin(self) -> bool:
        return self.measures["basin_low"] is not None

    @property
    def is_open(self) -> bool:
        return bool(self.measures["basin_low_open"] or self.measures["basin_high_open"])

    @property
    def advised_lr(self) -> float | None:
        lr: float | None = self.measures["advised_lr"]
        return lr

    @property
    def around_edge(self) -> list[float]:
        """The two lrs that were run on either side of the edge."""
        edge, lrs = (
            self.measures["edge_lr"],
            [point["lr"] for point in self.points if point["loss"] is not None],
        )
        after = bisect(lrs, edge or 0)
        return lrs[after - 1 : after + 1] if edge and after else []

    def has_blown_up(self, loss: float | None) -> bool:
        """Whether a finite loss is past the limit that defines the edge."""
        limit, sign = self.measures["blow_up_limit"], _sign(self.measures)
        return loss is not None and limit is not None and sign * limit < sign * loss < math.inf

    @property
    def sound_costs(self) -> list[float]:
        """The median losses that neither diverged nor blew up. A score is negated."""
        losses = (point["loss"] for point in self.points if point["loss"] is not None)
        sound = (loss for loss in losses if math.isfinite(loss) and not self.has_blown_up(loss))
        return [_sign(self.measures) * loss for loss in sound]

    def width_text(self, decimals: int) -> str:
        return formats.at_least(formats.fixed(self.measures["basin_width"], decimals), self.is_open)

    def cell(self, point: Row) -> str:
        """Return the key that links a cell of the heat map to its training curves."""
        return f"{self.measures['curve_id']} {point['lr']:.10g}"


@dataclass(frozen=True)
class Landscape:
    # The method's name: its architecture, its optimizer and any other setting that varies.
    method: str
    look: Look
    curves: list[Curve]
    # The landscape's rows of the tables `scaling`, `ranking` and `fits`.
    measures: Row = field(default_factory=dict)
    ranking: Row = field(default_factory=dict)
    fits: list[Row] = field(default_factory=list)
    # For each trend in the table `claims`, whether it is statistically clear.
    is_clear: dict[str, bool] = field(default_factory=dict)
    # Its axis makes the task harder, or has a best value, or else is a size.
    grows_harder: bool = True
    is_choice: bool = False
    # The memory and the sizes that it shares with its rivals, by name.
    place: tuple[tuple[str, Any], ...] = ()

    @property
    def has_closed(self) -> bool:
        """Whether it learned at some memory, but not at the longest."""
        return (
            bool(self.measures.get("curves_learned"))
            and self.curves[-1].measures["learned"] is False
        )

    @property
    def horizon_text(self) -> str:
        if not self.grows_harder:
            return formats.MISSING
        names = {curve.at: curve.name for curve in self.curves if curve.at is not None}
        horizon = names.get(self.measures["horizon"]) or formats.setting(self.measures["horizon"])
        return formats.at_least(horizon, self.measures["horizon_open"])

    @property
    def optimum(self) -> Curve | None:
        """The curve with the best loss, on an axis whose value is the user's to choose."""
        if not self.is_choice or self.measures["optimum_lr"] is None:
            return None
        best = next(curve for curve in self.curves if curve.at == self.measures["optimum_at"])
        return best if best.advised_lr else None

    @property
    def ranked_curve(self) -> Curve:
        """The curve whose tuned loss is in the ranking."""
        return next(curve for curve in self.curves if curve.at == self.ranking["ranked_at"])


@dataclass(frozen=True)
class Section:
    """One task. Its charts share their scales, because its losses are comparable."""

    task: str
    axis: str
    landscapes: list[Landscape]
    is_transposed: bool = False
    # What an import's source calls the lr, and the columns that tell its methods apart.
    lr_name: str = "lr"
    method_heading: str = "method"
    # Its rows of the tables `laws` and `optima`, if a size or a tuned setting has a law.
    laws: list[Row] = field(default_factory=list)
    optima: list[Row] = field(default_factory=list)
    # The short text of each large size, which sets it apart from the others on the page.
    size_texts: dict[float, str] = field(default_factory=dict)
    # These stay whole where a chart draws only some methods, so that colours keep their meaning:
    # the names of the task's memories in order, and the page's probed layers and tensors.
    memories: list[str] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)

    def setting(self, value: Any) -> str:
        """Write a memory or a size."""
        if not isinstance(value, int | float):
            return as_text(value)
        return self.size_texts.get(value) or formats.setting(value)

    def panel_of(self, look: Look) -> str:
        """The title of a method's panel in a chart of lines, or "" if all fit in one."""
        return look.panel * (len(self.landscapes) > len(COLOURS))

    @cached_property
    def usual_excess(self) -> float:
        """How far above its curve's lowest loss a loss typically lies, or 0 if none does."""
        excesses = [
            cost - lowest
            for costs in (curve.sound_costs for curve in self.curves)
            for lowest in [min(costs, default=0)]
            for cost in costs
            if cost > lowest
        ]
        return statistics.median_low(excesses or [0])

    @cached_property
    def _digits(self) -> int:
        lowest = [abs(min(costs)) for curve in self.curves if (costs := curve.sound_costs)]
        ratio = statistics.median_low(lowest) / self.usual_excess if self.usual_excess else 1
        return 3 + (ratio > 5) + (ratio > 50)

    def loss_text(self, loss: float | None) -> str:
        """Write a loss with more digits where the curves are shallow, as language models' are."""
        return formats.number(loss, self._digits)

    def in_own_words(self, sentence: str) -> str:
        """Use an import's names for the lr and a method. Methods' own names stay as they are."""
        own = {"lr": self.lr_name, "method": self.method_heading}
        parts = sentence.split(MARK)
        parts[::2] = (
            re.sub(r"(?<![\w./-])(lr|method)(?![\w/])", lambda match: own[match[0]], part)
            for part in parts[::2]
        )
        return MARK.join(parts)

    @property
    def has_targets(self) -> bool:
        return bool(self.distinct("target_loss"))

    @cached_property
    def has_seeds(self) -> bool:
        return any(point["completed"] + point["diverged"] > 1 for point in self.points)

    @cached_property
    def has_intervals(self) -> bool:
        return bool(self.distinct("best_loss_lower") or self.distinct("basin_width_lower"))

    @cached_property
    def has_blow_ups(self) -> bool:
        """Whether the median at some lr blew up but stayed finite."""
        return any(
            curve.has_blown_up(point["loss"]) for curve in self.curves for point in curve.points
        )

    @cached_property
    def curves(self) -> list[Curve]:
        return [curve for landscape in self.landscapes for curve in landscape.curves]

    @cached_property
    def points(self) -> list[Row]:
        return [point for curve in self.curves for point in curve.points]

    @cached_property
    def by_place(self) -> dict[str, "Section"]:
        """The groups of landscapes that are ranked against each other, the smallest first.

        Usually there is one group, named "". A size that was swept, or with --against the memory,
        makes a group of each value, with a name such as "memory 8".
        """
        groups = grouped(self.landscapes, lambda landscape: landscape.place)
        if len(groups) == 1:
            return {"": self}
        shared = set.intersection(*map(set, groups))

        def name(place: tuple[tuple[str, Any], ...]) -> str:
            return ", ".join(
                f"{noun} {self.setting(at)}" for noun, at in place if (noun, at) not in shared
            )

        order = sorted(groups, key=lambda place: [in_order(at) for _, at in place])
        return {name(place): replace(self, landscapes=groups[place]) for place in order}

    @property
    def headlined(self) -> "Section":
        """The group that the page opens with: the longest memory at which any has a basin."""
        groups = list(self.by_place.values())
        return next(
            (group for group in reversed(groups) if any(c.has_basin for c in group.curves)),
            groups[-1],
        )

    @cached_property
    def ranked(self) -> list[Landscape]:
        """The landscapes that have a result, best first."""
        ranked = (landscape for landscape in self.landscapes if landscape.ranking)
        return sorted(
            ranked, key=lambda landscape: (landscape.ranking["rank"], landscape.ranking["row"])
        )

    @cached_property
    def by_loss(self) -> list[Landscape]:
        """The landscapes that have a result, in order of tuned loss."""
        return sorted(self.ranked, key=lambda landscape: landscape.ranking["loss_rank"])

    @cached_property
    def is_shared(self) -> dict[float | None, bool]:
        """For each memory that has a result, in order, whether every ranked method has one."""
        measured = (curve for curve in self.curves if curve.measures["basin_width"] is not None)
        curves = grouped(measured, lambda curve: curve.at)
        return {at: len(curves[at]) == len(self.ranked) for at in ascending(curves)}

    @property
    def shared(self) -> list[float | None]:
        return [at for at, is_shared in self.is_shared.items() if is_shared]

    @cached_property
    def contenders(self) -> list[tuple[Landscape, Curve]]:
        """Each method with its curve in `Tables.headlined`, the best loss first."""
        pairs = [
            (landscape, curve)
            for landscape in self.ranked
            for curve in landscape.curves
            if curve.is_headlined
        ]
        return sorted(pairs, key=lambda pair: self.sign * pair[1].measures["best_loss"])

    @cached_property
    def is_flat(self) -> bool:
        """Whether all curves have the same memory, so that there is no scaling to show."""
        return len({curve.at for curve in self.curves}) == 1

    @property
    def grows_harder(self) -> bool:
        return self.landscapes[0].grows_harder

    @property
    def is_choice(self) -> bool:
        return self.landscapes[0].is_choice

    def law_of(self, curve: Curve) -> str | None:
        """The `landscape_id` of the laws that this curve is a point of."""
        return self._laws_by_curve.get(curve.measures["curve_id"])

    @cached_property
    def _laws_by_curve(self) -> dict[str, str]:
        return {point["curve_id"]: point["landscape_id"] for point in self.optima}

    @property
    def is_one_method(self) -> bool:
        """Whether the landscapes are only sizes of one method, which are not ranked."""
        return bool(self.laws) and len(self.by_place) == len(self.landscapes)

    @cached_property
    def sign(self) -> int:
        """−1 for a score, so that sign × value is always better when lower."""
        return max(_sign(curve.measures) for curve in self.curves)

    @cached_property
    def metric(self) -> str:
        return formats.label(next(iter(self.distinct("task_metric")), "loss"))

    @property
    def noun(self) -> str:
        """A short word for the metric, whose own name may be long."""
        return "loss" if self.sign > 0 else "score"

    @property
    def steps_text(self) -> str:
        return formats.extent(self.distinct("training_steps"), "step")

    def distinct(self, column: str) -> list[Any]:
        """Return the sorted non-null values of a column of `sensitivity` in this section."""
        return sorted({curve.measures.get(column) for curve in self.curves} - {None})

    def transposed(self) -> "Section":
        """Swap methods and memories, to draw a panel for each memory and a line for each method."""
        panels = defaultdict(list)
        for index, landscape in enumerate(self.landscapes):
            for curve in landscape.curves:
                panels[curve.at].append(replace(curve, at=2.0**-index, name=curve.method))
        landscapes = [
            Landscape("" if at is None else f"{self.axis} {self.setting(at)}", Look(), panels[at])
            for at in ascending(panels)
        ]
        return replace(self, axis=self.method_heading, landscapes=landscapes, is_transposed=True)


def in_order(size: Any) -> tuple[Any, ...]:
    """A key that puts 70M before 1B, although an import holds both as text."""
    return size is not None, isinstance(size, str) and (read_size(size) or 0), size


def _sign(measures: Row) -> int:
    return -1 if measures.get("task_metric_direction") == "maximize" else 1


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    """Group the items in order of first appearance. A key that no item has gives an empty list."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def ascending(values: Iterable[float | None]) -> list[float | None]:
    return sorted(values, key=lambda value: (value is not None, value))
