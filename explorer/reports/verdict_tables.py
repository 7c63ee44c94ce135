"""The tables of verdicts: one method against its rivals on every task, and all pairs of a task."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.methods.standings import standings
from explorer.reports import formats
from explorer.reports.sections import Row, grouped
from explorer.text.words import counted

MOST_ROWS = 500
_tenths = partial(formats.fixed, decimals=1)


class Entry(NamedTuple):
    # wider, narrower, equal or open; empty for the method itself.
    verdict: str
    heading: str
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


def pair_rows(verdicts: pl.DataFrame) -> list[list[str]]:
    """The memory, both methods, the verdict and its evidence, with the longest memory first."""
    own = verdicts.sort("memory", descending=True, maintain_order=True)
    return [
        [
            *(formats.setting(row["memory"]), row["method_label_a"], row["method_label_b"]),
            *(row["verdict"], _difference(row), formats.setting(row["seeds"]), _remedy(row)),
        ]
        for row in own.head(MOST_ROWS).rows(named=True)
    ]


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
    row = max(rows, key=lambda row: row["seeds"] or 0)
    return Entry("", f"{_tenths(row['width'])} decades", list(_facts(row, "")))


def _rival_entry(row: Row) -> Entry:
    is_void = row["width"] == row["rival_width"] == 0
    heading = "neither learned" if is_void else _difference(row)
    notes = [_remedy(row), row["unmatched"] and f"unmatched: {row['unmatched']}"]
    return Entry(row["verdict"], heading, [*_facts(row, "rival_"), *filter(None, notes)])


def _facts(row: Row, prefix: str) -> Iterator[str]:
    lr, accuracy, loss, parameters, state = (
        row[prefix + name] for name in ("lr", "accuracy", "loss", "parameters", "state_size")
    )
    score = f"loss {formats.number(loss, 2)}" if accuracy is None else f"accuracy {accuracy:.0%}"
    missed = "most seeds miss" if row[f"{prefix}width"] else "no lr works"
    yield f"{missed if lr is None else f'lr {formats.lr(lr)}'} · {score}"
    if parameters is not None:
        size = "unknown" if state is None else f"{state:,}"
        yield f"{counted(parameters, 'parameter')} · state {size}"


def _difference(row: Row) -> str:
    return formats.estimate(row, "difference", formats.fixed)


def _remedy(row: dict[str, Any]) -> str:
    if row["seeds_to_settle"]:
        return f"about {row['seeds_to_settle']:,} seeds would settle it"
    return row["obstacle"] or ""
