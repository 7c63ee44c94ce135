"""The tables of measures, as text for the page."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from explorer.reports.figures.style import method_colour
from explorer.reports.formats import MISSING, fixed, lr, number, setting
from explorer.reports.sections import Curve, Landscape, Section

Subject = TypeVar("Subject", Curve, Landscape)


@dataclass(frozen=True)
class Column(Generic[Subject]):
    heading: str
    text: Callable[[Subject], str]


@dataclass(frozen=True)
class Group:
    """The rows of one method."""

    method: str
    colour: str
    rows: list[list[str]]


@dataclass(frozen=True)
class Table:
    headings: list[str]
    groups: list[Group]


def landscape_table(section: Section) -> Table:
    columns: list[Column[Landscape]] = [
        Column("curves learned", lambda it: "{curves_learned} of {curves}".format_map(it.measures)),
        Column("horizon", lambda it: it.horizon_text),
        Column("width slope", lambda it: fixed(it.measures["width_slope"])),
        Column("edge exponent", lambda it: fixed(it.measures["edge_exponent"])),
        Column("basin high exponent", lambda it: fixed(it.measures["basin_high_exponent"])),
        Column("best lr exponent", lambda it: fixed(it.measures["best_lr_exponent"])),
        Column("transfer lr", lambda it: lr(it.measures["transfer_lr"])),
        Column("transfer regret", lambda it: number(it.measures["transfer_regret"])),
    ]
    return _table(section, columns, lambda landscape: [landscape])


def curve_table(section: Section) -> Table:
    columns: list[Column[Curve]] = [
        Column(section.axis, lambda it: setting(it.at)),
        Column("basin width", lambda it: it.width_text(decimals=2)),
        Column("basin", _basin),
        Column("best lr", _best_lr),
        Column("edge", lambda it: lr(it.measures["edge_lr"])),
        Column("best loss", lambda it: number(it.measures["best_loss"])),
    ]
    if section.distinct("best_accuracy"):
        columns.append(Column("accuracy", lambda it: fixed(it.measures["best_accuracy"], 3)))
    if len(section.distinct("target_loss")) > 1:
        columns.append(Column("target", lambda it: number(it.measures["target_loss"])))
    columns += [
        Column("sensitivity", lambda it: number(it.measures["sensitivity"])),
        Column("over lrs", lambda it: _range(it.measures["lr_min"], it.measures["lr_max"])),
        Column("steps", lambda it: setting(it.measures.get("training_steps"))),
        Column("seeds", lambda it: setting(it.measures["seeds"])),
        Column("diverged", lambda it: setting(it.measures["diverged"])),
        Column("failed", lambda it: setting(it.measures["failed"])),
    ]
    return _table(section, columns, lambda landscape: landscape.curves)


def _table(
    section: Section,
    columns: list[Column[Subject]],
    subjects: Callable[[Landscape], list[Subject]],
) -> Table:
    groups = [
        Group(
            landscape.method,
            method_colour(landscape.rank),
            [[column.text(subject) for column in columns] for subject in subjects(landscape)],
        )
        for landscape in section.landscapes
    ]
    return Table([column.heading for column in columns], groups)


def _basin(curve: Curve) -> str:
    measures = curve.measures
    if not measures["learned"]:
        return MISSING if measures["learned"] is None else "not learned"
    low = ("≤ " if measures["basin_low_open"] else "") + lr(measures["basin_low"])
    high = ("≥ " if measures["basin_high_open"] else "") + lr(measures["basin_high"])
    return f"{low} to {high}"


def _best_lr(curve: Curve) -> str:
    return lr(curve.measures["best_lr"]) + (" †" if curve.measures["best_at_end"] else "")


def _range(low: float | None, high: float | None) -> str:
    return lr(low) if low == high else f"{lr(low)} to {lr(high)}"
