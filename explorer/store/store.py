"""Reading and appending rows. A trial counts once, however often it was written."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import polars as pl

from explorer.errors import InputError
from explorer.store import migrations
from explorer.store.checksums import has_broken_seal, sealed_json
from explorer.store.folder import Folder
from explorer.store.local import LocalFolder
from explorer.store.manifest import Manifest
from explorer.store.parquet import (
    UNREADABLE,
    Source,
    as_parquet,
    new_file_name,
    scan_exactly,
    stamped_format,
)
from explorer.store.rows import Tables
from explorer.store.schema import FORMAT, SCHEMAS

Result = TypeVar("Result")

# The columns that describe a curve. Its trials may differ in `role` and `round`, unless it is a
# tuning round or an import. `written_at` is taken from one of its first trials.
CURVE_COLUMNS = (
    "curve_id",
    "landscape_id",
    "task",
    "architecture",
    "optimizer",
    "memory",
    "options",
    "resolved",
    "study_id",
    "role",
    "round",
    "written_at",
)
# At least a minute of them: on a busy machine, one `compact` after another can outlast many.
_READ_ATTEMPTS = 600
_NAMED_FILES = 5


def open_folder(location: str | Path) -> Folder:
    if str(location).startswith("file://"):
        return LocalFolder(url2pathname(urlsplit(str(location)).path))
    if "://" not in str(location):
        return LocalFolder(location)
    from explorer.store.remote import RemoteFolder  # pyarrow is slow to import

    return RemoteFolder(str(location))


class Store:
    """A view of a store's files as they were when it first read them, in today's format."""

    def __init__(self, location: str | Path | Folder) -> None:
        self.folder = location if isinstance(location, Folder) else open_folder(location)
        self._names: dict[str, list[str]] = {}
        self._scans: dict[str, pl.LazyFrame] = {}
        self._outdated: dict[str, set[str]] = {}

    @classmethod
    def existing(cls, location: str | Path | Folder) -> "Store":
        store = cls(location)
        if not store.manifests and not store.names("trials"):
            raise InputError(
                f"There is no store at {store.folder.name}. Give the folder that holds trials/ "
                "and sweeps/: `explorer sweep` makes one at runs/NAME."
            )
        return store

    @cached_property
    def manifests(self) -> list[Manifest]:
        """Every sweep's manifest, oldest first."""
        found = [self.read_manifest(name) for name in self.folder.files("sweeps")]
        return sorted(found, key=lambda manifest: manifest.written_at)

    def trials(self) -> pl.LazyFrame:
        """One row for each trial: its first result or, if it has none, its latest failure."""
        rows, (repeats, _) = self.scan("trials"), self._index
        if repeats.is_empty():
            return rows
        return (
            rows.with_row_index("row").filter(~pl.col("row").is_in(repeats.implode())).drop("row")
        )

    def curves(self) -> pl.DataFrame:
        """`CURVE_COLUMNS` for each curve that has a trial."""
        self.scan("trials")
        return self._index[1]

    def scan(self, table: str) -> pl.LazyFrame:
        """Every row of a table, repeats included."""
        if table not in self._scans:
            sources = self.folder.sources(table, self.names(table))
            try:
                rows = self.rows_in(table, dict(zip(self.names(table), sources, strict=True)))
                if table == "trials":
                    index = rows.select("trial_id", "status", "format", *CURVE_COLUMNS).collect()
                    self._index = _repeats_and_curves(index)
                    self._check_format(index.select(pl.col("format").max()).item())
                else:
                    self._check_format(rows.select(pl.col("format").max()).collect().item())
            except UNREADABLE as error:
                raise self._find_damage(sources, table) or error from None
            self._scans[table] = rows
        return self._scans[table]

    def rows_in(self, table: str, files: Mapping[str, Source]) -> pl.LazyFrame:
        """Verify some files of a table, given by name, and scan them in today's format."""
        broken, outdated = [], self._outdated.setdefault(table, set())
        for name, source in files.items():  # local files are read one at a time
            data = source if isinstance(source, bytes) else Path(source).read_bytes()
            if has_broken_seal(data):
                broken.append(name)
                continue
            self._check_format(version := stamped_format(data))
            if migrations.is_outdated(data, version):
                outdated.add(name)
        if broken:
            raise self.damaged(table, broken)
        rows = scan_exactly([files[name] for name in files if name not in outdated], SCHEMAS[table])
        if older := [files[name] for name in files if name in outdated]:
            rows = pl.concat([migrations.scan_outdated(older, table), rows])
            if table == "trials":
                stored = self.curves().lazy() if table in self._scans else rows.clear()
                return migrations.migrated_imports(rows, stored)
        return rows

    def names(self, table: str) -> list[str]:
        if table not in self._names:
            self._names[table] = self.folder.files(table)
        return self._names[table]

    def outdated(self, part: str) -> set[str]:
        """The files of a table, or of "sweeps", that are migrated each time that they are read."""
        _ = self.scan(part) if part in SCHEMAS else self.manifests
        return self._outdated.get(part, set())

    def is_stale(self) -> bool:
        """Whether a file of this view has gone, as it does when the store is compacted."""
        return any(set(names) - set(self.folder.files(t)) for t, names in self._names.items())

    def append(self, batches: Sequence[Tables]) -> None:
        """Write `stamped` rows. Trials go last, since other rows count only once they exist."""
        name = new_file_name()
        for table in sorted(SCHEMAS, key=lambda table: table == "trials"):
            if parts := [rows[table] for rows in batches if len(rows.get(table, ()))]:
                self.folder.write(table, name, as_parquet(pl.concat(parts)))

    def write_manifest(self, manifest: Manifest, name: str | None = None) -> None:
        data = sealed_json(manifest.model_dump_json().encode())
        self.folder.write("sweeps", name or f"{manifest.sweep_id}.json", data)

    def check_for_damage(self) -> None:
        """Decode every file of the tables in use, and raise an error that names damaged files."""
        for table, names in self._names.items():
            if error := self._find_damage(self.folder.sources(table, names), table):
                raise error from None

    def _find_damage(self, sources: list[Source], table: str) -> InputError | None:
        bad = []
        for name, source in zip(self.names(table), sources, strict=True):
            try:
                migrations.scan_outdated([source], table).collect()
            except UNREADABLE:
                bad.append(name)
        return self.damaged(table, bad) if bad else None

    def damaged(self, table: str, names: list[str]) -> InputError:
        bad = [f"{table}/{name}" for name in names]
        others = f" So are {', '.join(bad[1:_NAMED_FILES])}." if bad[1:] else ""
        others += f" And {len(bad) - _NAMED_FILES:,} more." if bad[_NAMED_FILES:] else ""
        lost = {"history": "does not restore this history", "logs": "does not restore these logs"}
        then = lost.get(table, "replaces what it held")
        return InputError(
            f"{self._shown(bad[0])} is damaged, or is not one of Explorer's {table} files.{others} "
            f"Move it out of the store; running the sweep again {then}."
        )

    def read_manifest(self, name: str) -> Manifest:
        path = self._shown(f"sweeps/{name}")
        remedy = "move it out of the store and run the sweep again, which retrains nothing."
        try:
            (data,) = self.folder.read("sweeps", [name])
            if has_broken_seal(data):
                raise InputError(
                    f"{path} is damaged, or was edited: its checksum does not match. To accept an "
                    f'edit that you made, delete the key "checksum" from the file. If not, {remedy}'
                )
            fields = json.loads(data)
            self._check_format(fields["format"])
            if not migrations.is_outdated(data, fields["format"]):
                return Manifest.model_validate(fields)
            self._outdated.setdefault("sweeps", set()).add(name)
            return migrations.migrated_manifest(fields, lambda: self._latest_curves)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, OSError):
            raise InputError(
                f"{path} is damaged, or is not one of Explorer's manifests. To replace it, {remedy}"
            ) from None

    @cached_property
    def _latest_curves(self) -> pl.DataFrame:
        return read_stores([self], lambda stores: stores[0].curves())

    def _shown(self, path: str) -> str:
        return f"{self.folder.name.partition('?')[0].rstrip('/')}/{path}"

    def _check_format(self, version: int | None) -> None:
        if (version or FORMAT) > FORMAT:
            raise InputError(
                f"The store {self.folder.name} has format {version}, and this Explorer reads up "
                f"to format {FORMAT}. Upgrade Explorer to open it."
            )


def read_stores(stores: Sequence[Store], read: Callable[[list[Store]], Result]) -> Result:
    """Call `read`, and retry on reopened stores if `compact` removed files while it ran."""
    for _ in range(_READ_ATTEMPTS):
        try:
            return read(list(stores))
        except (Exception, pl.exceptions.PanicException) as error:
            if not any(store.is_stale() for store in stores):
                for store in stores if _may_be_damage(error) else ():
                    store.check_for_damage()
                raise
        time.sleep(0.1)
        stores = [Store(store.folder) for store in stores]
    return read(list(stores))


def _may_be_damage(error: BaseException) -> bool:
    """Whether an error is worth a search for damage, which is too slow to follow a typo in SQL."""
    errors, cause = pl.exceptions, error.__cause__ if isinstance(error, InputError) else error
    failures = errors.ComputeError, errors.ColumnNotFoundError, errors.PanicException
    return isinstance(cause, failures)


def _repeats_and_curves(index: pl.DataFrame) -> tuple[pl.Series, pl.DataFrame]:
    """Return the indices of the rows that repeat a trial, and a row for each curve."""
    failed, time = pl.col("status") == "failed", pl.col("written_at").dt.epoch()
    # Most stores have no repeats, and comparing hashes is the quickest way to show that.
    may_repeat = index["trial_id"].hash().n_unique() < index.height
    repeats = (
        (index if may_repeat else index.clear())
        .lazy()
        .select("trial_id", "status", "written_at")
        .with_row_index("row")
        .filter(pl.col("trial_id").is_duplicated())
        .sort(failed, pl.when(failed).then(-time).otherwise(time))
        .filter(~pl.col("trial_id").is_first_distinct())
    )
    # A failed trial may not have got far enough to resolve its options.
    firsts = index.filter(pl.struct("curve_id", failed).is_first_distinct())
    curves = firsts.sort(failed, "written_at").unique("curve_id").select(CURVE_COLUMNS)
    return repeats.collect()["row"], curves
