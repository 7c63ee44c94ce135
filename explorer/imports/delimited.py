"""Reads CSV and TSV files. The header is the first row that contains the lr column's name."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import clevercsv
import polars as pl

from explorer.errors import InputError
from explorer.imports.names import is_lr
from explorer.imports.table import Table, column_hint, text_frame

HEADER_WITHIN = 200
_SAMPLE, _CHUNK = 30_000, 50_000


def read_delimited(text: str, origin: str, lr: str | None) -> Table:
    limit = csv.field_size_limit(len(text) + 1)
    try:
        return _read(text, origin, lr)
    finally:
        csv.field_size_limit(limit)


def _read(text: str, origin: str, lr: str | None) -> Table:
    lines = io.StringIO(text, newline="")
    first = list(itertools.islice(lines, HEADER_WITHIN))
    separator = _separator(first)
    cells = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in first
    )
    before = header_of(cells, origin, lr)
    lines.seek(0)
    rows = _rows(itertools.islice(lines, before, None), separator, origin, before)
    return from_rows(rows, origin, "line", separator)


def from_rows(
    rows: Iterator[tuple[int, list[str]]], origin: str, unit: str, separator: str = ""
) -> Table:
    """Make a table from numbered rows, of which the first is the header."""
    header = next(rows)[1]
    skipped: Counter[str] = Counter()

    def kept() -> Iterator[tuple[int, list[str]]]:
        for line, row in rows:
            if row == header:
                skipped["repeated header"] += 1
            elif len(row) > len(header) and "".join(row[len(header) :]).strip():
                raise InputError(
                    f"{origin}, line {line}: This row has {len(row)} values, but the header has "
                    f"{len(header)}. Put quotes around any value that contains {separator!r}."
                )
            elif "".join(row).strip():
                yield line, row if len(row) == len(header) else (row + blank)[: len(header)]

    blank, body = [""] * len(header), kept()
    parts = [text_frame([[]] * len(header))]
    row_ids: list[int] = []
    while chunk := list(itertools.islice(body, _CHUNK)):
        numbers, values = zip(*chunk, strict=True)
        parts.append(text_frame(zip(*values, strict=True)))
        row_ids += numbers
    names = [name.strip() or f"column {number}" for number, name in enumerate(header, 1)]
    return Table(origin, names, pl.concat(parts), unit, pl.Series(row_ids, dtype=pl.Int64), skipped)


def _rows(
    lines: Iterator[str], separator: str, origin: str, before: int
) -> Iterator[tuple[int, list[str]]]:
    # An empty line is appended. If it is not read as its own row, a quote was never closed.
    lines, again = itertools.tee(itertools.chain(lines, ["\n"]))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start, line, row = before + 1, 0, [""]
    for row in reader:
        line, start = start, before + reader.line_num + 1
        own = list(itertools.islice(again, start - line))
        if own[1:] and not _is_well_quoted(own, separator):
            break
        yield line, row
    if row:
        raise InputError(f"{origin}, line {line}: A quote opens here and never closes. Close it.")


def _is_well_quoted(lines: list[str], separator: str) -> bool:
    """Check a row of several lines: a stray quote would join all rows up to the next quote."""
    try:
        return bool(
            list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        )
    except csv.Error:
        return False


def _separator(lines: list[str]) -> str:
    sample = "".join(lines).replace("\0", "")[:_SAMPLE]
    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
    return (dialect and dialect.delimiter) or ","


def header_of(rows: Iterable[Sequence[str]], origin: str, lr: str | None) -> int:
    """The index of the first row that names the lr. A title may name it too, but in one cell."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    if not any(filled):
        raise InputError(f"{origin} is empty.")
    if named := [i for i, cells in enumerate(filled) if any(is_lr(cell, lr) for cell in cells)]:
        return min(named, key=lambda index: len(filled[index]) < 2)
    # An unnamed index column leaves a header one cell short of its rows.
    widest = max(map(len, filled))
    header = next(cells for cells in filled if len(cells) >= max(widest - 1, min(widest, 2)))
    if lr is None:
        return filled.index(header)
    raise InputError(f"--lr: {origin} has no column {lr!r}. {column_hint(lr, header)}")
