"""Reading and appending rows. A trial counts once, however often it was written."""

import io
import json
import time
import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import compress
from operator import not_
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from explorer.errors import InputError
from explorer.store.checksums import BLANK_SEAL, has_broken_seal, has_seal, sealed, sealed_json
from explorer.store.folder import Folder, open_folder
from explorer.store.import_ids import (
    lacks_suffixes,
    missing_suffixes,
    with_suffixed_curves,
    with_suffixes,
)
from explorer.store.manifest import Manifest
from explorer.store.rows import Tables
from explorer.store.schema import FORMAT, FORMAT_1_TRIALS, SCHEMAS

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
_ROWS_PER_GROUP = 1 << 18
_UNREADABLE = pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError


class Store:
    """A view of a store's files as they were when it first read them."""

    def __init__(self, location: str | Path | Folder) -> None:
        self.folder = location if isinstance(location, Folder) else open_folder(location)
        self._names: dict[str, list[str]] = {}
        self._scans: dict[str, pl.LazyFrame] = {}
        self._unsealed: dict[str, set[str]] = {}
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
        found = [self._read_manifest(name) for name in self.folder.files("sweeps")]
        if any(map(lacks_suffixes, found)):
            curves = read_stores([self], lambda stores: stores[0].curves())
            found = with_suffixed_curves(found, curves["curve_id"])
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
        """Every row of a table as it was written, repeats included."""
        if table not in self._scans:
            sources = self.folder.sources(table, self.names(table))
            try:
                self._verify(sources, table)
                is_outdated = [_is_outdated(source, table) for source in sources]
                self._outdated[table] = set(compress(self.names(table), is_outdated))
                rows = scan_files(sources, table, is_outdated)
                if table == "trials":
                    rows = self._indexed(rows)
                else:
                    self._check_format(rows.select(pl.col("format").max()).collect().item())
            except _UNREADABLE as error:
                raise self._find_damage(sources, table) or error from None
            self._scans[table] = rows
        return self._scans[table]

    def names(self, table: str) -> list[str]:
        if table not in self._names:
            self._names[table] = self.folder.files(table)
        return self._names[table]

    def unsealed(self, table: str) -> set[str]:
        """The files of a table that have no checksum."""
        self.scan(table)
        return self._unsealed[table]

    def outdated(self, table: str) -> set[str]:
        """The files of a table that may have the columns or the ids of an earlier release."""
        self.scan(table)
        return self._outdated[table]

    def is_stale(self) -> bool:
        """Whether a file of this view has gone, as it does when the store is compacted."""
        return any(set(names) - set(self.folder.files(t)) for t, names in self._names.items())

    def append(self, batches: Sequence[Tables]) -> None:
        """Write `stamped` rows. Trials go last, since other rows count only once they exist."""
        name = new_file_name()
        for table in sorted(SCHEMAS, key=lambda table: table == "trials"):
            if parts := [rows[table] for rows in batches if len(rows.get(table, ()))]:
                self.folder.write(table, name, as_parquet(pl.concat(parts)))

    def write_manifest(self, manifest: Manifest) -> None:
        data = sealed_json(manifest.model_dump_json().encode())
        self.folder.write("sweeps", f"{manifest.sweep_id}.json", data)

    def check_for_damage(self) -> None:
        """Decode every file of the tables in use, and raise an error that names damaged files."""
        for table, names in self._names.items():
            if error := self._find_damage(self.folder.sources(table, names), table):
                raise error from None

    def _indexed(self, trials: pl.LazyFrame) -> pl.LazyFrame:
        """Index the trials in one pass over their files, and return them under today's ids."""
        index = trials.select("trial_id", "status", "format", *CURVE_COLUMNS).collect()
        self._check_format(index.select(pl.col("format").max()).item())
        if suffixes := missing_suffixes(index):
            self._outdated["trials"] = set(self.names("trials"))
        self._index = _repeats_and_curves(with_suffixes(index, suffixes))
        return with_suffixes(trials, suffixes)

    def _verify(self, sources: list[Any], table: str) -> None:
        """Raise an error if a file fails its checksum. Local files are read one at a time."""
        broken, self._unsealed[table] = [], set()
        for name, source in zip(self.names(table), sources, strict=True):
            data = source if isinstance(source, bytes) else Path(source).read_bytes()
            if not has_seal(data):
                self._unsealed[table].add(name)
            elif has_broken_seal(data):
                broken.append(name)
        if broken:
            raise self.damaged(table, broken)

    def _find_damage(self, sources: list[Any], table: str) -> InputError | None:
        bad = []
        for name, source in zip(self.names(table), sources, strict=True):
            try:
                scan_files([source], table).collect()
            except _UNREADABLE:
                self._check_format(_stamped_format(source))
                bad.append(name)
        return self.damaged(table, bad) if bad else None

    def damaged(self, table: str, names: list[str]) -> InputError:
        bad = [f"{table}/{name}" for name in names]
        others = f" So are {', '.join(bad[1:_NAMED_FILES])}." if bad[1:] else ""
        others += f" And {len(bad) - _NAMED_FILES:,} more." if bad[_NAMED_FILES:] else ""
        then = "replaces what it held" if table != "history" else "does not restore this history"
        return InputError(
            f"{self._shown(bad[0])} is damaged, or is not one of Explorer's {table} files.{others} "
            f"Move it out of the store; running the sweep again {then}."
        )

    def _read_manifest(self, name: str) -> Manifest:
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
            return Manifest.model_validate(fields)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, OSError):
            raise InputError(
                f"{path} is damaged, or is not one of Explorer's manifests. To replace it, {remedy}"
            ) from None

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


def new_file_name() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:12]}.parquet"


def as_parquet(rows: pl.DataFrame) -> bytes:
    """Encode rows with Explorer's checksum, and with page checksums, which polars cannot write."""
    from pyarrow import parquet

    buffer, table = io.BytesIO(), rows.to_arrow()
    # Floats and ids seldom repeat, and the range of a column of JSON would only swell the footer.
    repeating = [name for name, dtype in rows.schema.items() if not dtype.is_float()]
    with parquet.ParquetWriter(
        buffer,
        table.schema,
        compression="zstd",
        use_dictionary=[name for name in repeating if name != "trial_id"],
        write_statistics=[name for name, dtype in rows.schema.items() if dtype != pl.String],
        write_page_checksum=True,
    ) as writer:
        writer.write_table(table, _ROWS_PER_GROUP)
        writer.add_key_value_metadata(
            {"explorer.format": str(FORMAT), "explorer.checksum": BLANK_SEAL}
        )
    return sealed(buffer.getvalue())


def scan_files(
    sources: list[Any], table: str, is_outdated: list[bool] | None = None
) -> pl.LazyFrame:
    """Scan files as today's format. Each must have exactly the columns of its own format."""
    is_outdated = is_outdated or [_is_outdated(source, table) for source in sources]
    rows = _scan(list(compress(sources, map(not_, is_outdated))), SCHEMAS[table])
    if not any(is_outdated):
        return rows
    older = _scan(list(compress(sources, is_outdated)), FORMAT_1_TRIALS)
    return pl.concat([older.match_to_schema(SCHEMAS[table], missing_columns="insert"), rows])


def _scan(sources: list[Any], schema: pl.Schema) -> pl.LazyFrame:
    if not sources:
        return pl.LazyFrame(schema=schema)
    return pl.scan_parquet(sources, schema=schema, glob=False, hive_partitioning=False)


def _is_outdated(source: Any, table: str) -> bool:
    if table != "trials":
        return False
    # The stamp is the quicker to read, but a file that another tool has rewritten has none.
    version = _stamped_format(source)
    return version == 1 if version else "state_size" not in pl.read_parquet_schema(source)


def _stamped_format(source: Any) -> int | None:
    try:
        return int(pl.read_parquet_metadata(source)["explorer.format"])
    except (*_UNREADABLE, KeyError, ValueError):
        return None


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
