"""The tables of measures, as text for the page. A column with nothing in it is left out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from explorer.analysis.methods.matching import BLOCKS, Model
from explorer.analysis.trials.settings import as_text
from explorer.reports.formats import (
    MISSING,
    Format,
    at_least,
    bounds,
    fixed,
    for_column,
    lr,
    setting,
)
from explorer.reports.sections import Curve, Landscape, Row, Section

Subject = TypeVar("Subject", Curve, Landscape)

MOST_RANKED = 100


@dataclass(frozen=True)
class Column(Generic[Subject]):
    heading: str
    text: Callable[[Subject], str]
    interval: Callable[[Subject], str] = lambda _: ""


@dataclass(frozen=True)
class Group:
    """The rows of one method. A cell is a value and its interval."""

    method: str
    colour: str
    rows: list[list[tuple[str, str]]]


@dataclass(frozen=True)
class Table:
    headings: list[str]
    groups: list[Group]
    # The heading of the first column.
    subject: str


def ranking_table(section: Section) -> Table:
    def ranked(heading: str, name: str, form: Format) -> Column[Landscape]:
        return _measure(heading, name, form, lambda landscape: landscape.ranking)

    def width(heading: str, name: str, flag: str) -> Column[Landscape]:
        column = ranked(heading, name, fixed)
        return replace(
            column, text=lambda subject: at_least(column.text(subject), subject.ranking[flag])
        )

    def at_longest(heading: str, name: str, form: Format) -> Column[Landscape]:
        return _measure(heading, name, form, lambda landscape: landscape.ranked_curve.measures)

    def model(landscape: Landscape) -> Model:
        return Model.of(landscape.ranked_curve.measures)

    def block(option: str) -> Column[Landscape]:
        return Column(
            option.replace("_", "-"), lambda landscape: setting(getattr(model(landscape), option))
        )

    models = set(map(model, section.ranked))
    differing = [block for block in BLOCKS if len({getattr(m, block) for m in models} - {None}) > 1]
    columns: list[Column[Landscape]] = [
        ranked(f"{section.noun} rank", "loss_rank", setting),
        at_longest(
            f"tuned {section.noun}",
            "best_loss",
            _losses(landscape.ranked_curve for landscape in section.ranked),
        ),
        ranked("width rank", "rank", setting),
        width("basin width", "mean_basin_width", "basin_open"),
        *[ranked("relative sensitivity", "relative_sensitivity", fixed)]
        * (not section.has_targets),
        Column("horizon", lambda landscape: MISSING if section.is_flat else landscape.horizon_text),
        Column(
            f"best {section.axis}",
            lambda landscape: landscape.optimum.name if landscape.optimum else MISSING,
        ),
        Column(
            "accuracy", lambda landscape: fixed(landscape.ranked_curve.measures["best_accuracy"], 3)
        ),
        Column("best lr", lambda landscape: _best_lr(landscape.ranked_curve)),
        at_longest("parameters", "parameters", _count),
        Column("state size", _state_size),
        *map(block, differing),
        at_longest("steps", "training_steps", _count),
        width("stricter width", "strict_basin_width", "strict_basin_open"),
        ranked("stricter rank", "strict_rank", setting),
    ]
    return _table(section, section.by_loss[:MOST_RANKED], columns, lambda landscape: [landscape])


def landscape_table(section: Section) -> Table:
    exponents: list[Column[Landscape]] = [
        _measure("edge exponent", "edge_exponent", fixed),
        _measure("basin high exponent", "basin_high_exponent", fixed),
        _measure("best lr exponent", "best_lr_exponent", fixed),
        _plain("held-out regret", "holdout_regret", section.landscapes),
    ]
    columns: list[Column[Landscape]] = [
        Column("curves learned", _learned),
        Column("horizon", lambda landscape: landscape.horizon_text),
        _measure("width slope", "width_slope", fixed),
        *exponents * (not section.laws),
        _measure("transfer lr", "transfer_lr", lr),
        _plain("transfer regret", "transfer_regret", section.landscapes),
    ]
    return _table(section, section.landscapes, columns, lambda landscape: [landscape])


def curve_table(section: Section) -> Table:
    columns: list[Column[Curve]] = [
        Column(section.axis, lambda curve: curve.name),
        Column(
            "basin width",
            lambda curve: curve.width_text(decimals=2),
            lambda curve: bounds(curve.measures, "basin_width", fixed),
        ),
        Column("basin", _basin),
        Column("best lr", _best_lr),
        Column("edge", lambda curve: lr(curve.measures["edge_lr"]), _between),
        _measure(f"tuned {section.noun}", "best_loss", _losses(section.curves)),
        Column("accuracy", lambda curve: fixed(curve.measures["best_accuracy"], 3)),
    ]
    if len(section.distinct("target_loss")) > 1:
        columns.append(_plain("target", "target_loss", section.curves))
    columns += [
        _plain("sensitivity", "sensitivity", section.curves),
        Column(
            "over lrs", lambda curve: _range(curve.measures["lr_min"], curve.measures["lr_max"])
        ),
    ]
    # A count that is the same for every curve is shown in the task's heading instead.
    for name in "training_steps", "seeds":
        if len(section.distinct(name)) > 1:
            columns.append(_measure(name.removeprefix("training_"), name, _count))
    columns += [
        _measure(status, status, _count)
        for status in ("diverged", "failed")
        if any(section.distinct(status))
    ]
    columns.append(Column("tuned to", _tuned))
    return _table(section, section.landscapes, columns, lambda landscape: landscape.curves)


def _measure(
    heading: str,
    name: str,
    form: Format,
    row: Callable[[Subject], Row] = lambda subject: subject.measures,
) -> Column[Subject]:
    return Column(
        heading,
        lambda subject: form(row(subject).get(name)),
        lambda subject: bounds(row(subject), name, form),
    )


def _plain(heading: str, name: str, subjects: list[Subject]) -> Column[Subject]:
    form = for_column(subject.measures[name] for subject in subjects)
    return Column(heading, lambda subject: form(subject.measures[name]))


def _losses(curves: Iterable[Curve]) -> Format:
    return for_column(curve.measures["best_loss"] for curve in curves)


def _between(curve: Curve) -> str:
    return "between " * bool(curve.around_edge) + " and ".join(map(lr, curve.around_edge))


def _table(
    section: Section,
    landscapes: list[Landscape],
    columns: list[Column[Subject]],
    subjects: Callable[[Landscape], list[Subject]],
) -> Table:
    every = [subject for landscape in landscapes for subject in subjects(landscape)]
    used = [
        column for column in columns if any(column.text(subject) != MISSING for subject in every)
    ]
    groups = []
    for landscape in landscapes:
        rows = [
            [(column.text(row), column.interval(row)) for column in used]
            for row in subjects(landscape)
        ]
        groups.append(Group(landscape.method, landscape.look.colour, rows))
    return Table(
        [section.in_own_words(column.heading) for column in used], groups, section.method_heading
    )


def _count(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.0f}"


def _state_size(landscape: Landscape) -> str:
    """An import's column of this name is a setting, which the method's name already shows."""
    size, parameters = map(landscape.ranked_curve.measures.get, ("state_size", "parameters"))
    is_measured = size is not None and parameters is not None
    return _count(float(size or 0)) if is_measured else MISSING


def _learned(landscape: Landscape) -> str:
    learned, curves = landscape.measures["curves_learned"], landscape.measures["curves"]
    return MISSING if learned is None else f"{learned} of {curves}"


def _basin(curve: Curve) -> str:
    measures = curve.measures
    if not curve.has_basin:
        return MISSING if measures["learned"] is None else "not learned"
    low = ("≤ " if measures["basin_low_open"] else "") + lr(measures["basin_low"])
    high = ("≥ " if measures["basin_high_open"] else "") + lr(measures["basin_high"])
    return f"{low} to {high}"


def _best_lr(curve: Curve) -> str:
    return lr(curve.advised_lr) + " †" * bool(curve.advised_lr and curve.measures["best_at_end"])


def _range(low: float | None, high: float | None) -> str:
    return lr(low) if low == high else f"{lr(low)} to {lr(high)}"


def _tuned(curve: Curve) -> str:
    names = filter(None, curve.measures["tuned"].split(", "))
    values = (
        f"{name.removeprefix('optimizer_')}={as_text(curve.measures[name])}" for name in names
    )
    return ", ".join(values) or MISSING
