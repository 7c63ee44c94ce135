"""The store: a folder of immutable Parquet files, and a manifest for each sweep."""

from explorer.store.manifest import Manifest
from explorer.store.rows import stamped
from explorer.store.store import Store, read_stores

__all__ = ["Manifest", "Store", "read_stores", "stamped"]
