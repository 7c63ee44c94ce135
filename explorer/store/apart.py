"""Reading several stores together, where one code ran in each with different files.

Each store numbers a code's editions by itself, so their trials may have the same ids.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import polars as pl

from explorer.custom.code.fingerprints import is_same
from explorer.store.files_read import FilesRead
from explorer.store.manifest import Manifest
from explorer.store.store import Store

_IDS = "curve_id", "landscape_id", "study_id"


def kept_apart(stores: Sequence[Store]) -> Sequence[Store]:
    """Return the stores, with new ids for the trials that disagree with an earlier store's."""
    if len(stores) < 2:
        return stores
    # For each version of a code, the sets of files that it has been seen with.
    variants: dict[str, list[dict[str, str]]] = defaultdict(list)
    shown = []
    for store in stores:
        suffixes: dict[str, str] = {}
        stored = FilesRead([store])
        for version in stored.read:
            files = stored.inputs(version)
            for index, known in enumerate([*variants[version], files]):
                if all(is_same(state, known.get(name, state)) for name, state in files.items()):
                    variants[version][index : index + 1] = [known | files]
                    suffixes |= {version: f"-store{index + 1}"} if index else {}
                    break
        shown.append(_Renamed(store, suffixes) if suffixes else store)
    return shown


class _Renamed(Store):
    def __init__(self, store: Store, suffixes: dict[str, str]) -> None:
        super().__init__(store.folder)
        self._store, self._sweep_suffix = store, "".join(suffixes.values())
        self._versions = {f'"{old}"': f'"{old}{new}"' for old, new in suffixes.items()}
        suffix = pl.concat_str(
            (
                pl.when(pl.col("options").str.contains(f'"{old}"', literal=True)).then(pl.lit(new))
                for old, new in suffixes.items()
            ),
            ignore_nulls=True,
        )
        rows = store.scan("trials").select("trial_id", *_IDS, suffix=suffix).collect()
        self._ids = {old: old + new for *ids, new in rows.iter_rows() for old in ids if old and new}

    @cached_property
    def manifests(self) -> list[Manifest]:
        ids = {old: [new] for old, new in self._ids.items()}
        return [
            manifest.renamed(ids).model_copy(
                update={"sweep_id": manifest.sweep_id + self._sweep_suffix}
            )
            for manifest in self._store.manifests
        ]

    def scan(self, table: str) -> pl.LazyFrame:
        return self._renamed(self._store.scan(table))

    def trials(self) -> pl.LazyFrame:
        return self._renamed(self._store.trials())

    def curves(self) -> pl.DataFrame:
        return self._renamed(self._store.curves().lazy()).collect()

    def _renamed(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(
            pl.col(f"^(trial_id|{'|'.join(_IDS)})$").replace(self._ids),
            pl.col("^options$").str.replace_many(self._versions),
            pl.col("^sweep_id$") + self._sweep_suffix,
        )
