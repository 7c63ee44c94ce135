"""Opens SQLite files without touching them."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from explorer.errors import InputError


def copy_database(file: Path, folder: str) -> str:
    """Copy a database, with the changes that still wait in its write-ahead log."""
    for ending in ("", "-wal"):
        if Path(f"{file}{ending}").is_file():
            shutil.copyfile(f"{file}{ending}", f"{folder}/copy{ending}")
    return f"{folder}/copy"


@contextmanager
def opened_copy(file: Path) -> Iterator[sqlite3.Connection]:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with closing(sqlite3.connect(copy_database(file, scratch))) as database:
                yield database
        except sqlite3.Error as error:
            raise InputError(f"Cannot read {file} as a database: {error}.") from None
