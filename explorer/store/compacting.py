"""Merging a store's small files, and rewriting those of an earlier format.

A file is deleted only after its replacement is whole, and readers count a row once however many
files hold it. So this may be killed at any moment, and run beside sweeps, readers and itself.
"""

import logging
from collections.abc import Iterator

from explorer.errors import ExplorerError, InputError
from explorer.store import migrations
from explorer.store.parquet import as_parquet, is_intact, new_file_name
from explorer.store.store import Store, read_stores

# Files are merged up to this size, which is about 300 MB in memory.
MERGED_BYTES = 32 << 20
# The tables in the order of their migration. `upgrade_store` looks only at the last.
_ROW_KEYS = {
    "history": ["trial_id", "written_at", "step"],
    "probes": ["trial_id", "written_at", "probe", "step", "quantity", "part", "position"],
    "logs": ["trial_id", "written_at"],
    # With the loss among the keys, no result is deleted even if two were written under one id.
    "trials": ["trial_id", "written_at", "loss"],
}


def compact_store(store: Store) -> None:
    folder, manifests = store.folder, store.outdated("sweeps")
    groups = [(table, names) for table in _ROW_KEYS for names in _groups(store, table)]
    # Every file is checked first, so that a damaged store is left unchanged.
    for table, names in groups:
        unverified = sorted(store.outdated(table).intersection(names))
        files = zip(unverified, folder.read(table, unverified), strict=True)
        if damaged := [name for name, data in files if not is_intact(data)]:
            raise store.damaged(table, damaged)
    folder.remove_stale()
    folder.remove_stale(migrations.UNFINISHED_NAME)
    for table, names in groups:
        if len(names) > 1 or names[0] in store.outdated(table):
            _merge(store, table, names)
    for name in sorted(manifests):
        # It is read again, because a sweep may have replaced it in the meantime.
        store.write_manifest(store.read_manifest(name), name)


def upgrade_store(store: Store) -> None:
    """Migrate a store of an earlier format, before new trials are added to it.

    Explorer reads a mix of formats, but other tools need the same columns in every file.
    """

    def upgrade(stores: list[Store]) -> None:
        if stores[0].outdated("trials") or stores[0].outdated("sweeps"):
            compact_store(stores[0])

    try:
        read_stores([store], upgrade)
    except InputError:
        raise
    except ExplorerError as error:  # a user who may add files but not delete them can still sweep
        logging.getLogger("explorer").warning(
            f"{error} Until `explorer compact` succeeds, other tools may be unable to read its "
            "trials, which are in two formats."
        )


def has_sweeps_of(source: Store, target: Store) -> bool:
    held = {manifest.sweep_id for manifest in target.manifests}
    return all(manifest.sweep_id in held for manifest in source.manifests)


def copy_store(source: Store, target: Store) -> None:
    """Add a store's files to another, unless that has its sweeps already. Manifests go last."""
    if has_sweeps_of(source, target):
        return
    try:
        for table in (*_ROW_KEYS, "sweeps"):
            names = source.folder.files(table)
            for name, data in zip(names, source.folder.read(table, names), strict=True):
                target.folder.write(table, name, data)
    except ExplorerError as error:
        raise InputError(str(error)) from None


def _merge(store: Store, table: str, names: list[str]) -> None:
    folder = store.folder
    rows = store.rows_in(table, dict(zip(names, folder.read(table, names), strict=True)))
    merged = rows.unique(_ROW_KEYS[table], maintain_order=True).collect()
    folder.write(table, new_file_name(), as_parquet(merged))
    try:
        folder.delete(table, names)
    except OSError as error:
        raise ExplorerError(
            f"Cannot delete from the store {folder.name}: {folder.cause(error)}. "
            "What it holds is safe."
        ) from None


def _groups(store: Store, table: str) -> Iterator[list[str]]:
    """Split a table's files into groups to merge. A large file is left in a group of its own."""
    sizes = store.folder.sizes(table)
    group: list[str] = []
    total = 0
    for name in store.names(table):
        if (size := sizes.get(name, 0)) >= MERGED_BYTES / 2:
            yield [name]
            continue
        group.append(name)
        total += size
        if total >= MERGED_BYTES:
            yield group
            group, total = [], 0
    if group:
        yield group
