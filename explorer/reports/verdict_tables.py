"""The table of `compare`: one method against its rivals on every task."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.methods.comparison import NO_RESULT
from explorer.analysis.methods.standings import standings
from explorer.reports import formats
from explorer.reports.sections import Row, grouped
from explorer.text.words import counted

MOST_ROWS = 500


class Entry(NamedTuple):
    # For tuned loss and then for width: the verdict and its numbers. The method itself has none.
    verdicts: list[tuple[str, str]]
    lines: list[str]


class Matrix(NamedTuple):
    method: str
    columns: list[str]
    # By label: the method first, then its rivals. An entry is None where there is no result.
    rows: dict[str, list[Entry | None]]


def matrices(tables: Tables) -> list[Matrix]:
    """A table for each method that the latest sweep with `versus` singled out."""
    singled_out = next(
        (sweep.versus_ids for sweep in reversed(tables.manifests) if sweep.versus_ids), []
    )
    own = tables.verdicts.filter(pl.col("curve_id_a").is_in(singled_out)).head(MOST_ROWS)
    rows = standings(own, tables.sensitivity).rows(named=True)
    return [_matrix(*pair) for pair in grouped(rows, lambda row: row["method"]).items()]


def _matrix(method: str, rows: list[Row]) -> Matrix:
    has_memories = len({row["memory"] for row in rows}) > 1
    columns = grouped(
        rows, lambda row: row["task"] + f" at {formats.setting(row['memory'])}" * has_memories
    )
    lines: dict[str, list[Entry | None]] = {
        method: [_own_entry(column) for column in columns.values()]
    }
    for rival in dict.fromkeys(row["rival"] for row in rows):
        found = (
            next((row for row in own if row["rival"] == rival), None) for own in columns.values()
        )
        lines[rival] = [_rival_entry(row) if row else None for row in found]
    return Matrix(method, list(columns), lines)


def _own_entry(rows: list[Row]) -> Entry:
    return Entry([], list(_facts(rows[0], "")))


def _rival_entry(row: Row) -> Entry:
    is_void = row["width"] == row["rival_width"] == 0
    width = "neither learned" if is_void else f"by {_difference(row)}"
    loss = formats.estimate(row, "loss_difference", lambda value: formats.number(value, 2))
    verdicts = [
        (row["loss_verdict"], f"in loss, by {loss}"),
        (row["verdict"], f"in width, {width}"),
    ]
    notes = [_remedy(row), row["unmatched"] and f"unmatched: {row['unmatched']}"]
    return Entry(
        [(NO_RESULT, "")] if row["verdict"] == NO_RESULT else verdicts,
        [*_facts(row, "rival_"), *filter(None, notes)],
    )


def _facts(row: Row, prefix: str) -> Iterator[str]:
    lr, accuracy, loss, width, parameters, state = (
        row[prefix + name]
        for name in ("lr", "accuracy", "loss", "width", "parameters", "state_size")
    )
    yield f"loss {formats.number(loss)}" + (
        "" if accuracy is None else f" · accuracy {accuracy:.0%}"
    )
    advice = "no lr works" if lr is None else f"lr {formats.lr(lr)}"
    yield f"width {formats.fixed(width)} · {advice}"
    if parameters is not None:
        size = "unknown" if state is None else f"{state:,}"
        yield f"{counted(parameters, 'parameter')} · state {size}"


def _difference(row: Row) -> str:
    return formats.estimate(row, "difference", formats.fixed)


def _remedy(row: dict[str, Any]) -> str:
    if row["seeds_to_settle"]:
        return f"about {row['seeds_to_settle']:,} seeds would settle the width"
    return row["obstacle"] or ""
