"""Chooses the reader for a file, a folder or a database."""

from pathlib import Path

from explorer.catalog.values import user_path
from explorer.errors import InputError
from explorer.imports.databases import opened_copy
from explorer.imports.delimited import read_delimited
from explorer.imports.nested import read_json, read_parquet
from explorer.imports.table import MAX_BYTES, Table
from explorer.imports.trackers import mlflow
from explorer.imports.trackers.folders import read_folder, table_of
from explorer.imports.trackers.run import Wanted
from explorer.imports.workbook import read_workbook
from explorer.text.uris import without_credentials

_JSON = (".json", ".jsonl", ".ndjson")
_DATABASES = ("postgresql", "mysql", "mariadb")
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted workbook. Save it as .xlsx, with no password",
    b"\x1f\x8b": "compressed. Unpack it",
    b"\x80\x04": "a pickle, which could run code. Save it as CSV or Parquet",
    b"\x80\x05": "a pickle, which could run code. Save it as CSV or Parquet",
}


def read_source(
    source: str | Path, wanted: Wanted, study: str | None, sheet: str | None, encoding: str | None
) -> Table:
    location = str(source).removeprefix("sqlite:///")
    if location.startswith(_DATABASES) and "://" in location:
        return _read_optuna(location, study)
    if "://" in location:
        raise InputError(f"Cannot import from {without_credentials(location)}. Download it first.")
    path = user_path(location)
    try:
        if not path.is_dir():
            return _read_file(path, wanted, study, sheet, encoding)
        # Beside its database, MLflow keeps only artifacts.
        if (path / "mlflow.db").is_file():
            return _read_file(path / "mlflow.db", wanted, study, sheet, encoding)
        return read_folder(path, wanted)
    except UnicodeEncodeError as error:
        raise InputError(f"{path} has a broken character in {error.object[:60]!r}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _read_file(
    file: Path, wanted: Wanted, study: str | None, sheet: str | None, encoding: str | None
) -> Table:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{file} is over the limit of {MAX_BYTES:,} bytes. Keep each run's last row, or "
            "import it in parts under one --name."
        )
    with file.open("rb") as opened:
        start = opened.read(16)
    if start.startswith(b"SQLite format 3"):
        with opened_copy(file) as database:
            if mlflow.is_database(database):
                return table_of(mlflow.read_database(database, wanted), str(file))
    if start.startswith(b"PK\x03\x04"):
        return read_workbook(file, wanted.lr, sheet)
    if ".tfevents." in file.name or file.suffix in (".wandb", ".log", ".out"):
        raise InputError(f"{file} is one run's log. Give the folder that holds all the runs.")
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
    return reader(text, str(file), wanted.lr)


def _read_optuna(source: Path | str, study: str | None, is_journal: bool = False) -> Table:
    from explorer.imports.optuna_storage import read_optuna  # Optuna takes a second to import

    return read_optuna(source, study, is_journal)
