"""The rows of one pack, on their way from a worker to the store."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import polars as pl

from explorer.store.schema import FORMAT, SCHEMAS

Tables = Mapping[str, pl.DataFrame]


@dataclass(frozen=True)
class Rows:
    """The rows to append to each table, with the trials' statuses and any error."""

    tables: dict[str, pl.DataFrame]
    statuses: Counter[str]
    error: str | None = None
    # See `Record.too_many`.
    too_many: int | None = None
    # For each of the curve's own parts, by its code's hash, the files that it was seen to read.
    reads: Mapping[str, Mapping[str, str]] = field(default_factory=dict)


def stamped(tables: Tables, sweep_id: str | None = None) -> Tables:
    """Add the time, format and sweep to a pack's rows. The time links history to its trials."""
    stamps = {"written_at": datetime.now(UTC), "format": FORMAT, "sweep_id": sweep_id}
    return {
        table: rows.lazy()
        .with_columns(
            pl.lit(value, SCHEMAS[table][name]).alias(name)
            for name, value in stamps.items()
            if name in SCHEMAS[table]
        )
        .match_to_schema(SCHEMAS[table], missing_columns="insert")
        .collect()
        for table, rows in tables.items()
    }
