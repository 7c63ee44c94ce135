"""Reads a sheet of an Excel workbook. Its header is the first row that names the lr."""

import re
import zipfile
from itertools import chain
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from explorer.errors import InputError, suggest
from explorer.imports.delimited import HEADER_WITHIN, from_rows, header_of
from explorer.imports.names import is_lr
from explorer.imports.table import MAX_BYTES, Table


def read_workbook(file: Path, lr: str | None, sheet: str | None) -> Table:
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise InputError(f"{file} unpacks to over the limit of {MAX_BYTES:,} bytes.")
        with file.open("rb") as opened:
            book = CalamineWorkbook.from_filelike(opened)
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(
                f"--sheet: {file} has no {sheet!r}. {suggest(sheet, book.sheet_names)}"
            )
        names = book.sheet_names if sheet is None else [sheet]
        sheets = {name: _rows(book.get_sheet_by_name(name)) for name in names}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {file} as a workbook: {error}. If it is a zip file, unpack it."
        ) from None
    cells = {name: chain(*rows[:HEADER_WITHIN]) for name, rows in sheets.items()}
    having = [name for name, own in cells.items() if any(is_lr(cell, lr) for cell in own)]
    if len(having) > 1:
        raise InputError(f"--sheet: Several sheets of {file} have an lr. {suggest('', having)}")
    rows = sheets[having[0]] if having else max(sheets.values(), key=len)
    first = header_of(rows[:HEADER_WITHIN], str(file), lr)
    return from_rows(enumerate(rows[first:], first + 1), str(file), "row")


def _rows(sheet: CalamineSheet) -> list[list[str]]:
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A cell that is merged downwards holds its value in the top row alone.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def _text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # The workbook knows that 2.512 is no number of thousands, and a fourth decimal says so.
    text = repr(cell).removesuffix(".0")
    return text + "0" * bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text))
