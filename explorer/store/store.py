"""Reading and appending rows. A trial counts once, however often it was written."""

import io
import json
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import polars as pl

from explorer.errors import InputError
from explorer.store.folder import Folder
from explorer.store.manifest import Manifest
from explorer.store.schema import FORMAT, SCHEMAS


class Store:
    """A view of a store's files as they were when it first read them."""

    def __init__(self, location: str | Path) -> None:
        self.folder = Folder(location)

    @classmethod
    def existing(cls, location: str | Path) -> "Store":
        store = cls(location)
        if not store.manifests and not store.folder.files("trials"):
            raise InputError(
                f"There is no store at {store.folder.name}. Give the folder that holds trials/ "
                "and sweeps/: `explorer sweep` makes one at runs/NAME."
            )
        return store

    @cached_property
    def manifests(self) -> list[Manifest]:
        """Every sweep's manifest, oldest first."""
        found = [self._read_manifest(path) for path in self.folder.files("sweeps")]
        return sorted(found, key=lambda manifest: manifest.written_at)

    def trials(self) -> pl.LazyFrame:
        """One row for each trial: its first result or, if it has none, its latest failure."""
        return self.scan("trials").with_row_index("row").filter(self._is_current).drop("row")

    def scan(self, table: str) -> pl.LazyFrame:
        """Every row of a table as it was written, repeats included."""
        paths = self._trial_files if table == "trials" else self._checked_files(table)
        return _scan(paths, table)

    def append(self, tables: Mapping[str, pl.DataFrame], sweep_id: str | None = None) -> None:
        """Write a pack's rows. Trials go last: the other rows count only once theirs exist."""
        now = datetime.now(UTC)
        name = f"{now:%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:12]}.parquet"
        for table in sorted(tables, key=lambda table: table == "trials"):
            if tables[table].height:
                stamped = tables[table].with_columns(written_at=now, format=FORMAT)
                if table == "trials":
                    stamped = stamped.with_columns(sweep_id=pl.lit(sweep_id, pl.String))
                self.folder.write(table, name, _parquet(stamped, SCHEMAS[table]))

    def write_manifest(self, manifest: Manifest) -> None:
        self.folder.write(
            "sweeps", f"{manifest.sweep_id}.json", manifest.model_dump_json().encode()
        )

    @cached_property
    def _trial_files(self) -> list[str]:
        return self._checked_files("trials")

    @cached_property
    def _is_current(self) -> pl.Expr:
        """Find the repeats from three columns, so that the rest are read only on demand."""
        failed, time = pl.col("status") == "failed", pl.col("written_at").dt.epoch()
        repeats = (
            self.scan("trials")
            .select("trial_id", "status", "written_at")
            .with_row_index("row")
            .filter(pl.col("trial_id").is_duplicated())
            .sort(failed, pl.when(failed).then(-time).otherwise(time))
            .filter(~pl.col("trial_id").is_first_distinct())
        )
        return ~pl.col("row").is_in(repeats.collect()["row"].implode())

    def _checked_files(self, table: str) -> list[str]:
        paths = self.folder.files(table)
        if not self._readable(paths, table):
            culprit = next(path for path in paths if not self._readable([path], table))
            raise InputError(
                f"{culprit} is damaged, or is not one of Explorer's {table} files. Move it out "
                "of the store; running the sweep again replaces any trials that it held."
            )
        return paths

    def _readable(self, paths: list[str], table: str) -> bool:
        try:
            newest = _scan(paths, table).select(pl.col("format").max()).collect().item()
        except (pl.exceptions.PolarsError, OSError):
            return False
        self._check_format(newest or FORMAT)
        return True

    def _read_manifest(self, path: str) -> Manifest:
        try:
            fields = json.loads(self.folder.read(path))
            if fields["format"] <= FORMAT:
                return Manifest.model_validate(fields)
        except (ValueError, KeyError, TypeError, OSError):
            raise InputError(
                f"{path} is damaged, or is not one of Explorer's manifests. Move it out of the "
                "store; running the sweep again writes its manifest and retrains nothing."
            ) from None
        raise self._too_new(fields["format"])

    def _check_format(self, version: int) -> None:
        if version > FORMAT:
            raise self._too_new(version)

    def _too_new(self, version: int) -> InputError:
        return InputError(
            f"The store {self.folder.name} has format {version}, and this Explorer reads up to "
            f"format {FORMAT}. Upgrade Explorer to open it."
        )


def _scan(paths: list[str], table: str) -> pl.LazyFrame:
    if not paths:
        return pl.LazyFrame(schema=SCHEMAS[table])
    return pl.scan_parquet(paths, schema=SCHEMAS[table], glob=False, hive_partitioning=False)


def _parquet(rows: pl.DataFrame, schema: pl.Schema) -> bytes:
    buffer = io.BytesIO()
    complete = rows.match_to_schema(schema, missing_columns="insert")
    complete.write_parquet(buffer, metadata={"explorer.format": str(FORMAT)})
    return buffer.getvalue()
