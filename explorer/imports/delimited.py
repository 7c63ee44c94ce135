"""Reads CSV and TSV files. The header is the first row that contains the lr column's name."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator

import polars as pl

from explorer.errors import InputError
from explorer.imports.names import is_lr
from explorer.imports.table import Table, column_hint, text_frame

_SEPARATORS = ",;\t|"
HEADER_WITHIN = 200
_CHUNK = 50_000


def read_delimited(text: str, origin: str, lr: str | None) -> Table:
    limit = csv.field_size_limit(len(text) + 1)
    try:
        return _read(text, origin, lr)
    finally:
        csv.field_size_limit(limit)


def _read(text: str, origin: str, lr: str | None) -> Table:
    lines = io.StringIO(text, newline="")
    before, separator = _find_header(list(itertools.islice(lines, HEADER_WITHIN)), origin, lr)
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


def _find_header(lines: list[str], origin: str, lr: str | None) -> tuple[int, str]:
    """Return the number of lines above the header, and the separator."""
    filled: dict[tuple[int, str], list[str]] = {}
    for (number, line), separator in itertools.product(enumerate(lines), _SEPARATORS):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        filled[number, separator] = [cell.strip() for cell in cells if cell.strip()]
    if not any(filled.values()):
        raise InputError(f"{origin} is empty.")
    named = [key for key, cells in filled.items() if any(is_lr(it, lr) for it in cells)]
    if named:
        first = min(named, key=lambda key: (len(filled[key]) < 2, key[0]))[0]
        return max((key for key in named if key[0] == first), key=lambda key: len(filled[key]))
    # An unnamed index column leaves a header one cell short of its rows.
    widest = max(map(len, filled.values()))
    header = next(
        key for key, cells in filled.items() if len(cells) >= max(widest - 1, min(widest, 2))
    )
    if lr is None:
        return header
    raise InputError(f"--lr: {origin} has no column {lr!r}. {column_hint(lr, filled[header])}")
