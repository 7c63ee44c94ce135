"""All that Explorer knows about earlier formats. The rest of the package sees only today's.

| Format | What it lacks |
|---|---|
| 1 | Checksums, the column `state_size`, and the manifests' `targets` and `bins` |
| 2 | The columns `further_metrics` and `files_read`, and the suffixes of `store.import_ids` |

A migration is a pure function, and changes nothing when it is applied twice. A reader applies it in
memory, so a read-only store opens. A writer first stores its results by compacting, which deletes a
file only after its replacement is whole.
"""

import re

from explorer.store.checksums import has_seal
from explorer.store.migrations.manifests import migrated_manifest
from explorer.store.migrations.tables import migrated_imports, scan_outdated
from explorer.store.schema import FORMAT

__all__ = [
    "UNFINISHED_NAME",
    "is_outdated",
    "migrated_imports",
    "migrated_manifest",
    "scan_outdated",
]

# The name of a file that a killed writer of format 1 left behind.
UNFINISHED_NAME = re.compile(r"\.[0-9a-f]{32}\.tmp")


def is_outdated(data: bytes, version: int | None) -> bool:
    """Whether a file must be migrated. One with no checksum may be old, or edited by its user."""
    return version != FORMAT or not has_seal(data)
