"""Where compiled and generated kernels are kept.

The usual folders cannot be written in a read-only install with no writable home, as in many
containers. A spare one is used then.
"""

import hashlib
import importlib.util
import os
import stat
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any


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


def import_generated(source: str) -> Any:
    """Import generated code from a file that is named after it. Numba and Triton need a file."""
    name = f"explorer_cell_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    if name not in sys.modules:
        try:
            home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            file = _written(home / "explorer" / f"{name}.py", source.encode())
        except (OSError, RuntimeError):
            file = _written(spare_folder() / f"{name}.py", source.encode())
        spec: Any = importlib.util.spec_from_file_location(name, file)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    return sys.modules[name]


def _written(file: Path, content: bytes) -> Path:
    """Workers that start together may all write the file, and none sees a part of it."""
    if not file.exists() or file.read_bytes() != content:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(content)
        os.utime(draft.name, (0, 0))  # numba compiles again if a file's time has changed
        Path(draft.name).replace(file)
    return file
