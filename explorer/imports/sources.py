"""Chooses the reader for a file, a folder or a database."""

from pathlib import Path

from explorer.catalog.values import user_path
from explorer.errors import InputError
from explorer.imports.delimited import read_delimited
from explorer.imports.nested import read_json, read_parquet
from explorer.imports.ray_tune import read_tune
from explorer.imports.table import Table
from explorer.text.uris import without_credentials

MAX_BYTES = 1_000_000_000
_JSON = (".json", ".jsonl", ".ndjson")
_DATABASES = ("postgresql", "mysql", "mariadb")
_UNSUPPORTED = {
    b"PK\x03\x04": "a workbook or a zip file. Save its sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook. Save its sheet as CSV",
    b"\x1f\x8b": "compressed. Unpack it",
    b"\x80\x04": "a pickle, which could run code. Save it as CSV or Parquet",
    b"\x80\x05": "a pickle, which could run code. Save it as CSV or Parquet",
}


def read_source(
    source: str | Path, lr: str, study: str | None, encoding: str | None, keep_short: bool
) -> Table:
    location = str(source).removeprefix("sqlite:///")
    if location.startswith(_DATABASES) and "://" in location:
        return _read_optuna(location, study)
    if "://" in location:
        raise InputError(f"Cannot import from {without_credentials(location)}. Download it first.")
    path = user_path(location)
    try:
        return (
            read_tune(path, keep_short) if path.is_dir() else _read_file(path, lr, study, encoding)
        )
    except UnicodeEncodeError as error:
        raise InputError(f"{path} has a broken character in {error.object[:60]!r}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _read_file(file: Path, lr: str, study: str | None, encoding: str | None) -> Table:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{file} is over the limit of {MAX_BYTES:,} bytes. Keep each run's last row, or "
            "import it in parts under one --name."
        )
    with file.open("rb") as opened:
        start = opened.read(16)
    if start.startswith((b"SQLite format 3", b'{"op_code"')):
        return _read_optuna(file, study, is_journal=start.startswith(b"{"))
    if start.startswith(b"PAR1"):
        return read_parquet(file)
    for signature, advice in _UNSUPPORTED.items():
        if start.startswith(signature):
            raise InputError(f"{file} is {advice}.")
    try:
        text = file.read_bytes().decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{file}, line {line}: This is not {encoding or 'UTF-8'} text. Save the file as UTF-8, "
            "or give --encoding, such as cp1252 or utf-16."
        ) from None
    except LookupError:
        raise InputError(f"There is no --encoding {encoding!r}. Try cp1252 or utf-16.") from None
    reader = read_json if file.suffix.lower() in _JSON or text.startswith('{"') else read_delimited
    return reader(text, str(file), lr)


def _read_optuna(source: Path | str, study: str | None, is_journal: bool = False) -> Table:
    from explorer.imports.optuna_storage import read_optuna  # Optuna takes a second to import

    return read_optuna(source, study, is_journal)
