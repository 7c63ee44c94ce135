"""Merging a store's small files.

A file is deleted only after its replacement is whole, and readers count a row once however many
files hold it. So this may be killed at any moment, and run beside sweeps, readers and itself.
"""

from collections.abc import Iterator

from explorer.errors import ExplorerError
from explorer.store.schema import SCHEMAS
from explorer.store.store import Store, as_parquet, new_file_name, scan_files

# Files are merged up to this size, which is about 300 MB in memory.
MERGED_BYTES = 32 << 20
_ROW_KEYS = {
    "trials": ["trial_id", "written_at"],
    "history": ["trial_id", "written_at", "step"],
    "probes": ["trial_id", "written_at", "probe", "step", "quantity", "part", "position"],
}


def compact_store(store: Store) -> None:
    for table in SCHEMAS:
        store.scan(table)  # names a damaged file before anything has changed
    folder = store.folder
    for table in SCHEMAS:
        sizes = folder.sizes(table)
        for names in _groups({name: sizes.get(name, 0) for name in store.names(table)}):
            rows = scan_files(folder.sources(table, names), table)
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
    group: list[str] = []
    total = 0
    for name, size in sizes.items():
        if size < MERGED_BYTES / 2:
            group.append(name)
            total += size
        if total >= MERGED_BYTES:
            yield group
            group, total = [], 0
    if len(group) > 1:
        yield group
