"""What stored trials say of the files that a user's code read."""

import json
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from explorer.custom.code.fingerprints import WRITTEN
from explorer.store.store import Store

# What is known of each file, by its path from the code's folder.
Files = dict[str, str]


class FilesRead:
    """A version is a code's hash, with the number of its edition after the first."""

    def __init__(self, stores: Sequence[Store]) -> None:
        # By version: what its results read, and when its last trial was stored.
        self.read: dict[str, Files] = defaultdict(dict)
        self.last_trained: dict[str, float] = {}
        # By hash: the files that any of its trials wrote, and the latest state of each file.
        self.written: dict[str, set[str]] = defaultdict(set)
        self.latest: dict[str, Files] = defaultdict(dict)
        if not stores:
            return
        rows = pl.concat(store.scan("trials") for store in stores).drop_nulls("files_read")
        distinct = rows.group_by("files_read", failed=pl.col("status") == "failed").agg(
            pl.col("written_at").max()
        )
        for text, failed, written_at in distinct.sort("written_at").collect().iter_rows():
            for version, files in json.loads(text).items():
                key = version.partition("-")[0]
                self.written[key] |= {name for name, state in files.items() if state == WRITTEN}
                self.latest[key] |= files
                self.last_trained[version] = written_at.timestamp()
                if not failed:  # a failure is no result, whatever it read
                    self.read[version] |= {
                        name: state
                        for name, state in files.items()
                        if state != WRITTEN or name not in self.read[version]
                    }

    def inputs(self, version: str) -> Files:
        """What a version read, and no trial of its code wrote."""
        written = self.written[version.partition("-")[0]]
        return {name: state for name, state in self.read[version].items() if name not in written}
