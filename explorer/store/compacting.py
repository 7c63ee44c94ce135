"""Merging a store's small files, and rewriting those that lack a checksum or a newer column.

A file is deleted only after its replacement is whole, and readers count a row once however many
files hold it. So this may be killed at any moment, and run beside sweeps, readers and itself.
"""

import io
import logging
from collections.abc import Iterator

from explorer.errors import ExplorerError, InputError
from explorer.store.checksums import has_broken_seal, has_seal, sealed_json
from explorer.store.import_ids import missing_suffixes, with_suffixes
from explorer.store.schema import SCHEMAS
from explorer.store.store import Store, as_parquet, new_file_name, read_stores, scan_files

# Files are merged up to this size, which is about 300 MB in memory.
MERGED_BYTES = 32 << 20
_ROW_KEYS = {
    # With the loss among the keys, no result is deleted even if two were written under one id.
    "trials": ["trial_id", "written_at", "loss"],
    "history": ["trial_id", "written_at", "step"],
    "probes": ["trial_id", "written_at", "probe", "step", "quantity", "part", "position"],
}


def compact_store(store: Store) -> None:
    # Check every file first, so that a damaged store is left unchanged.
    _ = store.manifests
    for table in SCHEMAS:
        for name in store.unsealed(table):
            _read_whole(store, table, name)
    folder = store.folder
    folder.remove_stale()
    for table in SCHEMAS:
        sizes = folder.sizes(table)
        for names in _groups({name: sizes.get(name, 0) for name in store.names(table)}):
            if len(names) > 1 or names[0] in store.unsealed(table) | store.outdated(table):
                _merge(store, table, names)
    for name in folder.files("sweeps"):
        (data,) = folder.read("sweeps", [name])
        if not has_seal(data):
            folder.write("sweeps", name, sealed_json(data))


def copy_store(source: Store, target: Store) -> None:
    """Add a store's files to another, unless that has its sweeps already. Manifests go last."""
    if {it.sweep_id for it in source.manifests} <= {it.sweep_id for it in target.manifests}:
        return
    try:
        for table in ("history", "probes", "trials", "sweeps"):
            names = source.folder.files(table)
            for name, data in zip(names, source.folder.read(table, names), strict=True):
                target.folder.write(table, name, data)
    except ExplorerError as error:
        raise InputError(str(error)) from None


def upgrade_store(store: Store) -> None:
    """Rewrite the trials of an earlier format, before new ones are added beside them.

    Explorer reads both, but other tools read a folder only if its files have the same columns.
    """

    def rewrite(stores: list[Store]) -> None:
        (view,) = stores
        if not (outdated := view.outdated("trials")):
            return
        for name in outdated & view.unsealed("trials"):
            _read_whole(view, "trials", name)
        sizes = view.folder.sizes("trials")
        for names in _groups({name: sizes.get(name, 0) for name in sorted(outdated)}):
            _merge(view, "trials", names)

    try:
        read_stores([store], rewrite)
    except InputError:
        raise
    except ExplorerError as error:  # a user who may add files but not delete them can still sweep
        logging.getLogger("explorer").warning(
            f"{error} Until `explorer compact` succeeds, other tools may be unable to read its "
            "trials, which are in two formats."
        )


def _read_whole(store: Store, table: str, name: str) -> None:
    """Check a file that has no checksum, by decoding all of it and verifying any page checksums."""
    import pyarrow
    from pyarrow import parquet

    (data,) = store.folder.read(table, [name])
    try:
        file = parquet.ParquetFile(io.BytesIO(data), page_checksum_verification=True)
        file.read().validate(full=True)
    except (pyarrow.ArrowException, OSError, ValueError):
        raise store.damaged(table, [name]) from None


def _merge(store: Store, table: str, names: list[str]) -> None:
    folder = store.folder
    files = folder.read(table, names)
    # These bytes are about to get a new checksum, so verify them again.
    if broken := [name for name, data in zip(names, files, strict=True) if has_broken_seal(data)]:
        raise store.damaged(table, broken)
    rows = scan_files(files, table)
    if table == "trials":
        described = rows.select("role", "curve_id", "options").collect()
        rows = with_suffixes(rows, missing_suffixes(described))
    merged = rows.unique(_ROW_KEYS[table], maintain_order=True).collect()
    folder.write(table, new_file_name(), as_parquet(merged))
    try:
        folder.delete(table, names)
    except OSError as error:
        raise ExplorerError(
            f"Cannot delete from the store {folder.name}: {folder.cause(error)}. "
            "What it holds is safe."
        ) from None


def _groups(sizes: dict[str, int]) -> Iterator[list[str]]:
    """Split files into groups to merge. A large file is left in a group of its own."""
    group: list[str] = []
    total = 0
    for name, size in sizes.items():
        if size >= MERGED_BYTES / 2:
            yield [name]
            continue
        group.append(name)
        total += size
        if total >= MERGED_BYTES:
            yield group
            group, total = [], 0
    if group:
        yield group
