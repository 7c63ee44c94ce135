"""Writing data frames as text tables for people, or as files for programs."""

import io
import sys
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from rich.cells import cell_len

from explorer.api.reading import check_output, write_output
from explorer.errors import InputError, suggest
from explorer.text.papers import as_latex, as_markdown
from explorer.text.spreadsheets import as_csv
from explorer.text.words import printable

FORMATS = ("table", "csv", "json", "parquet", "latex", "markdown")
_ENDINGS = {"tex": "latex", "md": "markdown"}
MAX_TABLE_ROWS = 1000


class Destination:
    """The file and format of a result. Both are checked before the result is computed."""

    def __init__(self, form: str | None, output: Path | None) -> None:
        ending = output.suffix[1:].lower() if output else ""
        ending = _ENDINGS.get(ending, ending)
        self.form = form.lower() if form else ending if ending in FORMATS else "table"
        if self.form not in FORMATS:
            raise InputError(f"There is no --format {self.form!r}. {suggest(self.form, FORMATS)}")
        if self.form == "parquet" and not output and sys.stdout.isatty():
            raise InputError("Parquet is not text. Add -o FILE.")
        self._file = check_output(output) if output else None

    def write(self, frame: pl.DataFrame) -> None:
        self.write_bytes(encode(frame, self.form))

    def write_bytes(self, data: bytes) -> None:
        if self._file:
            write_output(self._file, data)
        else:
            sys.stdout.buffer.write(data)
            sys.stdout.flush()


def table_text(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Container[int]
) -> str:
    """Align the columns. No value is truncated or wrapped, since that could misstate a number."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["─" * width for width in widths])

    def aligned(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return gap + cell if index in numeric else cell + gap

    return "".join(
        "  ".join(aligned(*cell) for cell in enumerate(line)).rstrip() + "\n" for line in lines
    )


def encode(frame: pl.DataFrame, form: str) -> bytes:
    if form == "table":
        return as_table(frame).encode()
    if form in _ENDINGS.values():
        return (as_latex if form == "latex" else as_markdown)(frame).encode()
    buffer = io.BytesIO()
    try:
        if form == "csv":
            buffer.write(as_csv(frame))
        elif form == "json":
            frame.write_json(buffer)
            buffer.write(b"\n")
        else:
            frame.write_parquet(buffer)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"Cannot write this result as {form}: {error}. Use --format json."
        ) from None
    return buffer.getvalue()


def as_table(frame: pl.DataFrame, missing: str = "null") -> str:
    numeric = [index for index, dtype in enumerate(frame.dtypes) if dtype.is_numeric()]
    rows = (
        [missing if value is None else _cell(value) for value in row]
        for row in frame.head(MAX_TABLE_ROWS).iter_rows()
    )
    text = table_text(frame.columns, rows, numeric)
    if frame.height > MAX_TABLE_ROWS:
        text += f"… {frame.height - MAX_TABLE_ROWS:,} more rows; --format csv gives them all.\n"
    return text


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e9 else f"{value:.4g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
