"""The tables cut up as a report shows them: tasks, their landscapes, and those curves."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from explorer.analysis import Tables
from explorer.reports import formats

Row = dict[str, Any]

_POINT_COLUMNS = (
    "curve_id",
    "lr",
    "loss",
    "lowest_loss",
    "highest_loss",
    "completed",
    "diverged",
    "failed",
    "declared",
)
_PROBE_COLUMNS = (
    "curve_id",
    "quantity",
    "stage",
    "part",
    "position",
    "value",
    "lr",
    "seeds",
    "edge_lr",
)


@dataclass(frozen=True)
class Curve:
    # Its value on the axis that landscapes run along.
    at: float | None
    # Its row of `sensitivity`, and its rows of `points` in lr order.
    measures: Row
    points: list[Row]
    # Its rows of `probe_curves`, by quantity.
    probes: dict[str, list[Row]]

    @property
    def is_open(self) -> bool:
        return bool(self.measures["basin_low_open"] or self.measures["basin_high_open"])

    def width_text(self, decimals: int) -> str:
        return formats.at_least(formats.fixed(self.measures["basin_width"], decimals), self.is_open)


@dataclass(frozen=True)
class Landscape:
    # What sets it apart within its task: architecture, optimizer and any other key.
    method: str
    # The method's rank on the whole page, which fixes its colour.
    rank: int
    # Its row of `scaling`.
    measures: Row
    curves: list[Curve]

    @property
    def horizon_text(self) -> str:
        horizon = formats.setting(self.measures["horizon"])
        return formats.at_least(horizon, self.measures["horizon_open"])


@dataclass(frozen=True)
class Section:
    """One task. Its charts share their scales, since its losses compare."""

    task: str
    axis: str
    landscapes: list[Landscape]

    @property
    def curves(self) -> list[Curve]:
        return [curve for landscape in self.landscapes for curve in landscape.curves]

    @property
    def points(self) -> list[Row]:
        return [point for curve in self.curves for point in curve.points]

    def distinct(self, column: str) -> list[Any]:
        """The values that a column of `sensitivity` takes here, in order, without null."""
        return sorted({curve.measures.get(column) for curve in self.curves} - {None})

    def having(self, quantity: str) -> "Section":
        """Only the landscapes for which a probe found a value of this quantity."""

        def has_it(landscape: Landscape) -> bool:
            rows = (row for curve in landscape.curves for row in curve.probes.get(quantity, ()))
            return any(row["value"] is not None for row in rows)

        return replace(self, landscapes=list(filter(has_it, self.landscapes)))

    @property
    def steps_text(self) -> str:
        return formats.extent(self.distinct("training_steps"), "step")


def sections(tables: Tables) -> list[Section]:
    """Return the tasks and their landscapes in the order that the search spaces declare them."""
    points = _grouped(tables.points.select(_POINT_COLUMNS).iter_rows(named=True), "curve_id")
    probes = _grouped(tables.probe_curves.select(_PROBE_COLUMNS).iter_rows(named=True), "curve_id")
    curves = _grouped(tables.sensitivity.iter_rows(named=True), "landscape_id")
    planned = (curve_id for manifest in tables.manifests for curve_id in manifest.curve_ids)
    order = {curve_id: i for i, curve_id in enumerate(dict.fromkeys(planned))}

    def declared_position(landscape: Row) -> int:
        members = curves[landscape["landscape_id"]]
        return min(order.get(curve["curve_id"], len(order)) for curve in members)

    scaling = sorted(tables.scaling.iter_rows(named=True), key=declared_position)
    ranks: dict[str, int] = {}
    found = []
    for task, rows in _grouped(scaling, "task_label").items():
        landscapes: dict[str, Landscape] = {}
        for row in rows:
            method = _method(row, tables.axis)
            # Labels are free text, so two sets of them can join into one name.
            if method in landscapes:
                method += f" [{row['landscape_id'][:8]}]"
            members = [
                Curve(
                    curve[tables.axis],
                    curve,
                    points[curve["curve_id"]],
                    _grouped(probes[curve["curve_id"]], "quantity"),
                )
                for curve in curves[row["landscape_id"]]
            ]
            rank = ranks.setdefault(method, len(ranks))
            landscapes[method] = Landscape(method, rank, row, members)
        found.append(Section(task, tables.axis, list(landscapes.values())))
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
