"""Inspecting and compacting a store."""

from pathlib import Path

import polars as pl

from explorer.analysis.status import status as status_of
from explorer.store import Store, read_stores
from explorer.store.compacting import compact_store
from explorer.store.schema import SCHEMAS


def status(store: str | Path) -> pl.DataFrame:
    """Count each sweep's planned, completed, diverged, failed and missing trials.

    `seconds` is the workers' training time, and `errors` counts the failures by their cause.
    `may_add` is the most trials that refinement and more seeds may still add.
    Every file of the store is opened, and an error names any that is damaged or does not belong.
    """

    def read(stores: list[Store]) -> pl.DataFrame:
        for table in SCHEMAS:
            stores[0].scan(table)
        return status_of(stores[0])

    return read_stores([Store.existing(store)], read)


def compact(store: str | Path) -> pl.DataFrame:
    """Merge small files, migrate those of an earlier format, and remove stale `.tmp` files.

    Returns `table`, `files_before` and `files_after`.
    """
    opened = Store.existing(store)
    before = {table: len(opened.names(table)) for table in SCHEMAS}
    read_stores([opened], lambda stores: compact_store(stores[0]))
    rows = [(table, count, len(opened.folder.files(table))) for table, count in before.items()]
    return pl.DataFrame(rows, ["table", "files_before", "files_after"], orient="row")
