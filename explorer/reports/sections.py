"""The tables cut up as a report shows them: tasks, their landscapes, and those curves."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from explorer.analysis import Tables
from explorer.analysis.labels import axis_name
from explorer.reports import formats

Row = dict[str, Any]

_POINT_COLUMNS = (
    *("curve_id", "lr", "loss", "lowest_loss", "highest_loss"),
    *("completed", "diverged", "failed", "declared"),
)
_PROBE_COLUMNS = (
    *("curve_id", "quantity", "stage", "part", "position", "value", "lr", "seeds", "edge_lr"),
)
_FIT_COLUMNS = ("landscape_id", "measure", "fit", "fit_lower", "fit_upper")


@dataclass(frozen=True)
class Curve:
    # Its value on the axis that landscapes run along, and how that is written.
    at: float | None
    name: str
    # Its method, and that method's place on the whole page, which fixes its colour.
    method: str
    hue: int
    # Its row of `sensitivity`, and its rows of `points` in lr order.
    measures: Row
    points: list[Row]
    # Its rows of `probe_curves`, by quantity.
    probes: dict[str, list[Row]]

    @property
    def has_basin(self) -> bool:
        return self.measures["basin_low"] is not None

    @property
    def is_open(self) -> bool:
        return bool(self.measures["basin_low_open"] or self.measures["basin_high_open"])

    def width_text(self, decimals: int) -> str:
        return formats.at_least(formats.fixed(self.measures["basin_width"], decimals), self.is_open)

    def cell(self, point: Row) -> str:
        """What ties a cell of the heat map to its training curves."""
        return f"{self.measures['curve_id']} {point['lr']:.10g}"


@dataclass(frozen=True)
class Landscape:
    # What sets it apart within its task: architecture, optimizer and any other key.
    method: str
    hue: int
    curves: list[Curve]
    # Its rows of `scaling` and `ranking`, and those of `fits`, whose axis is `at`.
    measures: Row = field(default_factory=dict)
    ranking: Row = field(default_factory=dict)
    fits: list[Row] = field(default_factory=list)
    # Whether each of its rows of `claims` is clear.
    is_clear: dict[str, bool] = field(default_factory=dict)
    # Its memory, where landscapes run along something else.
    memory: float | None = None

    @property
    def horizon_text(self) -> str:
        horizon = formats.setting(self.measures["horizon"])
        return formats.at_least(horizon, self.measures["horizon_open"])

    @property
    def ranked_curve(self) -> Curve:
        """The curve at the longest memory that the ranking covers."""
        return next(curve for curve in self.curves if curve.at == self.ranking["ranked_to"])


@dataclass(frozen=True)
class Section:
    """One task. Its charts share their scales, since its losses compare."""

    task: str
    axis: str
    landscapes: list[Landscape]
    is_transposed: bool = False

    @cached_property
    def curves(self) -> list[Curve]:
        return [curve for landscape in self.landscapes for curve in landscape.curves]

    @cached_property
    def points(self) -> list[Row]:
        return [point for curve in self.curves for point in curve.points]

    @cached_property
    def contests(self) -> dict[str, "Section"]:
        """The sets of rivals, by a name such as "memory 8", or by "" if there is only one.

        Along another axis than memory, each memory is a problem of its own.
        """
        rivals = defaultdict(list)
        for landscape in self.landscapes:
            rivals[landscape.memory].append(landscape)
        if len(rivals) == 1:
            return {"": self}
        noun = axis_name([it.measures for it in self.landscapes], "memory")
        return {
            f"{noun} {formats.setting(memory)}": replace(self, landscapes=rivals[memory])
            for memory in sorted(rivals, key=lambda memory: (memory is not None, memory))
        }

    @cached_property
    def ranked(self) -> list[Landscape]:
        """Those with a result, best first."""
        return sorted(
            (it for it in self.landscapes if it.ranking),
            key=lambda it: (it.ranking["rank"], it.ranking["row"]),
        )

    @cached_property
    def measured(self) -> list[float | None]:
        """The memories at which some method has a result."""
        found = {it.at for it in self.curves if it.measures["basin_width"] is not None}
        return sorted(found, key=lambda at: (at is not None, at))

    @cached_property
    def shared(self) -> list[float | None]:
        """Those at which every ranked method has one."""
        counts = Counter(it.at for it in self.curves if it.measures["basin_width"] is not None)
        return [at for at in self.measured if counts[at] == len(self.ranked)]

    @cached_property
    def is_flat(self) -> bool:
        """Whether there is one memory or none, and so nothing to scale with."""
        return len({curve.at for curve in self.curves}) == 1

    @cached_property
    def sign(self) -> int:
        """−1 for a score, so that sign × value is always better when lower."""
        return -1 if self.distinct("task_metric_direction") == ["maximize"] else 1

    @cached_property
    def metric(self) -> str:
        return next(iter(self.distinct("task_metric")), "loss")

    @property
    def noun(self) -> str:
        """The metric, where its own name could be too long."""
        return "loss" if self.sign > 0 else "score"

    @property
    def steps_text(self) -> str:
        return formats.extent(self.distinct("training_steps"), "step")

    def distinct(self, column: str) -> list[Any]:
        """The values that a column of `sensitivity` takes here, in order, without null."""
        return sorted({curve.measures.get(column) for curve in self.curves} - {None})

    def having(self, quantity: str) -> "Section":
        """Only the landscapes for which a probe found a value of this quantity."""

        def has_it(landscape: Landscape) -> bool:
            rows = (row for curve in landscape.curves for row in curve.probes.get(quantity, ()))
            return any(row["value"] is not None for row in rows)

        return replace(self, landscapes=list(filter(has_it, self.landscapes)))

    def transposed(self) -> "Section":
        """A panel for each memory, in which the methods take the memories' part."""
        panels = defaultdict(list)
        for index, landscape in enumerate(self.landscapes):
            for curve in landscape.curves:
                panels[curve.at].append(replace(curve, at=2.0**-index, name=curve.method))
        landscapes = [
            Landscape("" if at is None else f"{self.axis} {formats.setting(at)}", 0, panels[at])
            for at in sorted(panels, key=lambda at: (at is not None, at))
        ]
        return Section(self.task, "method", landscapes, is_transposed=True)


def sections(tables: Tables) -> list[Section]:
    """Return the tasks and their landscapes in the order that the search spaces declare them."""
    axis = tables.axis
    points = _grouped(tables.points.select(_POINT_COLUMNS).iter_rows(named=True), "curve_id")
    probes = _grouped(tables.probe_curves.select(_PROBE_COLUMNS).iter_rows(named=True), "curve_id")
    fits = _grouped(
        tables.fits.select(*_FIT_COLUMNS, at=axis).iter_rows(named=True), "landscape_id"
    )
    curves = _grouped(tables.sensitivity.iter_rows(named=True), "landscape_id")
    ranking = {
        row["landscape_id"]: row | {"row": index}
        for index, row in enumerate(tables.ranking.iter_rows(named=True))
    }
    claims = _grouped(tables.claims.iter_rows(named=True), "landscape_id")
    planned = (key for it in tables.manifests if it.kind == "sweep" for key in it.curve_ids)
    order = {curve_id: i for i, curve_id in enumerate(dict.fromkeys(planned))}

    def declared_position(landscape: Row) -> int:
        members = curves[landscape["landscape_id"]]
        return min(order.get(curve["curve_id"], len(order)) for curve in members)

    def curve_of(row: Row, method: str, hue: int) -> Curve:
        key, at = row["curve_id"], row[axis]
        by_quantity = _grouped(probes[key], "quantity")
        return Curve(at, formats.setting(at), method, hue, row, points[key], by_quantity)

    scaling = sorted(tables.scaling.iter_rows(named=True), key=declared_position)
    hues: dict[str, int] = {}
    found = []
    for task, rows in _grouped(scaling, "task_label").items():
        landscapes: dict[str, Landscape] = {}
        for row in rows:
            key, method = row["landscape_id"], _method(row, axis)
            # Labels are free text, so two sets of them can join into one name.
            if method in landscapes:
                method += f" [{key[:8]}]"
            hue = hues.setdefault(method, len(hues))
            members = [curve_of(curve, method, hue) for curve in curves[key]]
            landscapes[method] = Landscape(
                method,
                hue,
                members,
                row,
                ranking.get(key, {}),
                fits[key],
                is_clear={it["claim"]: it["is_clear"] for it in claims[key]},
                memory=row.get("memory"),
            )
        found.append(Section(task, axis_name(rows, axis), list(landscapes.values())))
    return found


def _method(row: Row, axis: str) -> str:
    parts = [row["method_label"]]
    if axis != "memory" and row["memory"] is not None:
        parts.append(f"memory={formats.setting(row['memory'])}")
    return " · ".join(filter(None, parts))


def _grouped(rows: Iterable[Row], key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups
