"""Inspecting and compacting a store."""

from pathlib import Path

import polars as pl

from explorer.analysis.status import status as status_of
from explorer.errors import InputError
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


def logs(store: str | Path, trial_id: str) -> str:
    """Return what a trial of a `train` or a `command` printed: its first 16 kB and its last 48 kB.

    Args:
        trial_id: the trial's id in the table `trials`, or enough of its start to tell it apart.
    """

    def read(stores: list[Store]) -> str:
        keys, is_meant = ["trial_id", "written_at"], pl.col("trial_id").str.starts_with(trial_id)
        trials = stores[0].trials().filter(is_meant).select(keys).collect()
        if trials.height != 1:
            raise InputError(
                f"{stores[0].folder.name} has {trials.height or 'no'} trials whose id starts with "
                f"{trial_id!r}. Give one trial_id from the table `trials`."
            )
        rows = stores[0].scan("logs").filter(is_meant).join(trials.lazy(), on=keys)
        return "".join(rows.collect()["text"][:1])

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
