"""Where compiled kernels are kept when the usual folders cannot be written.

That is so for a read-only install with no writable home, as in many containers.
"""

import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def spare_folder() -> Path:
    """Return a folder among the temporary files that only this user can write.

    A cache holds code that will be run, so a folder that anyone else could have filled is not used.
    """
    folder = Path(tempfile.gettempdir(), f"explorer-kernels-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700:
            return folder
    return Path(tempfile.mkdtemp(prefix="explorer-kernels-"))


def settle_triton_cache() -> Path:
    """Give Triton the spare folder if it cannot write its own. Return the one that it will use."""
    from triton import knobs

    try:
        Path(knobs.cache.dir).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=knobs.cache.dir).close()
    except OSError:
        knobs.cache.dir = str(spare_folder() / "triton")
    return Path(knobs.cache.dir)
