"""Reads JSON, JSON Lines and Parquet.

A nested field is named by a dotted path. Of a history, only the last entry is used.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from explorer.errors import InputError
from explorer.imports.names import is_lr
from explorer.imports.table import Table, text_frame
from explorer.text.words import normalized

_MAX_COLUMNS = 10_000
_NOT_TEXT = pl.Binary, pl.Duration, pl.Object
_SPACE = re.compile(r"\s*")


def read_json(text: str, origin: str, lr: str | None) -> Table:
    values = json_values(text, origin)
    leading = list(itertools.islice(values, 2))
    records = _records_in(leading[0], lr) if len(leading) == 1 else itertools.chain(leading, values)
    return from_records(origin, "record", enumerate(records, 1), lr)


def json_values(text: str, origin: str) -> Iterator[Any]:
    """Yield each JSON value in the text. Python's parser is used because it accepts NaN."""
    decoder, position = json.JSONDecoder(), 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{origin}, line {error.lineno}, character {error.colno}: This is not valid JSON: "
                f"{error.msg}. Correct it or, if the file ends here, remove that record."
            ) from None
        except RecursionError:
            raise InputError(f"{origin} nests too deeply to be a table of runs.") from None
        yield value


def _records_in(document: Any, lr: str | None) -> Iterable[Any]:
    """Find the runs of one JSON document, in the layouts that scripts and pandas write."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []

    def has_lr(record: Any) -> bool:
        return isinstance(record, dict) and any(is_lr(key, lr) for key in flattened(record))

    nested = {
        key: value for key, value in document.items() if isinstance(value, list | dict) and value
    }
    if any(is_lr(key, lr) for key in nested):  # the document is stored by column
        columns = {
            k: value if isinstance(value, dict) else dict(enumerate(value))
            for k, value in nested.items()
        }
        rows = dict.fromkeys(row for column in columns.values() for row in column)
        return ({name: column.get(row) for name, column in columns.items()} for row in rows)
    if isinstance(nested.get("columns"), list) and isinstance(nested.get("data"), list):
        return (dict(zip(map(str, nested["columns"]), row, strict=False)) for row in nested["data"])
    # Otherwise the runs are stored under names, which become the column `key`.
    groups = {key: value if isinstance(value, list) else [value] for key, value in nested.items()}
    runs = {key: group for key, group in groups.items() if any(map(has_lr, group))}
    if any(isinstance(nested[key], dict) for key in runs):  # keep runs with no lr, to count them
        runs = {
            key: groups.get(key, [{}])
            for key, value in document.items()
            if key in groups or not value
        }
    if not runs:
        return [document]
    return (
        {"key": key} | run if isinstance(run, dict) else run for key in runs for run in runs[key]
    )


def flattened(
    record: Mapping[str, Any], prefix: str = "", null: str | None = None, lr: str | None = None
) -> dict[str, str]:
    """Name nested values by dotted paths. A null is left out, unless `null` spells it."""
    flat: dict[str, str] = {}
    for key, value in record.items():
        if type(value) is list and value and type(value[-1]) is dict:
            if lr and normalized(lr).startswith(path := normalized(f"{prefix}{key}.")):
                _refuse_changes(value, path, lr)
            value = value[-1]
        if type(value) is dict:
            flat |= flattened(value, f"{prefix}{key}.", null, lr)
        elif value is not None:
            flat[f"{prefix}{key}"] = (
                json.dumps(value, default=str) if type(value) is list else str(value)
            )
        elif null is not None:
            flat[f"{prefix}{key}"] = null
    return flat


def _refuse_changes(entries: list[Any], path: str, lr: str) -> None:
    rows = (flattened(entry, path) for entry in entries if isinstance(entry, dict))
    if len({row[name] for row in rows for name in row if is_lr(name, lr)}) > 1:
        raise InputError(
            f"--lr: {lr!r} changes within the list {path[:-1]!r}. If it follows a schedule, give "
            "the lr that was set. If each entry is a run, export a CSV with a row for each."
        )


def from_records(
    origin: str, unit: str, records: Iterable[tuple[Any, Any]], lr: str | None = None
) -> Table:
    """`records` pairs each run with its place in the source."""
    columns: dict[str, list[str | None]] = {}
    row_ids: list[Any] = []
    for place, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f'{origin}, {unit} {place}: Each run must be an object, like {{"lr": 0.1}}. '
                "If settings and results are kept apart, export a CSV with a row for each run."
            )
        for name, value in flattened(record, lr=lr).items():
            column = columns.setdefault(name, [])
            if len(column) < len(row_ids):
                column += [None] * (len(row_ids) - len(column))
            column.append(value)
        row_ids.append(place)
        if len(columns) > _MAX_COLUMNS:
            raise InputError(f"{origin} has over {_MAX_COLUMNS:,} fields. Is it a list of runs?")
    if not columns:
        raise InputError(f"{origin} holds no runs.")
    padded = (column + [None] * (len(row_ids) - len(column)) for column in columns.values())
    return Table(origin, list(columns), text_frame(padded), unit, pl.Series(row_ids))


def read_parquet(file: Path) -> Table:
    try:
        frame = pl.read_parquet(file, glob=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from None
    columns = dict(pair for column in frame for pair in _as_text(column.name, column))
    row_ids = pl.int_range(1, frame.height + 1, eager=True)
    return Table(str(file), list(columns), text_frame(columns.values()), "row", row_ids)


def _as_text(name: str, column: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    column = column.alias("column")
    column = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
    if isinstance(column.dtype, pl.Struct):
        for field in column.struct.unnest():
            yield from _as_text(f"{name}.{field.name}", field)
    elif isinstance(column.dtype, pl.List) and column.dtype.inner.is_nested():
        yield from _as_text(name, column.list.last())
    elif isinstance(column.dtype, pl.List) and column.dtype.inner not in _NOT_TEXT:
        items = column.cast(pl.List(pl.String)).list.eval(pl.element().fill_null("null"))
        yield name, "[" + items.list.join(", ") + "]"
    elif column.dtype not in (pl.List, *_NOT_TEXT):
        yield name, column.cast(pl.String)
