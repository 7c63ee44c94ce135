"""The store: a folder of immutable Parquet files, and a manifest for each sweep."""

from explorer.store.manifest import Manifest
from explorer.store.store import Store, read_stores, stamped

__all__ = ["Manifest", "Store", "read_stores", "stamped"]
