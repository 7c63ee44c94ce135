"""What is known of a file that a user's code read: its kind, and its content's fingerprint.

A script's own interpreter runs this file too, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import stat

# What is known of a file is its fingerprint, or one of these.
MISSING, WRITTEN, UNSTEADY = "missing", "written", "unsteady"
# Before a fingerprint: the trials may also change it, in a way that cannot be observed.
MAY_BE_OUTPUT = "~"
# Before a fingerprint: the file was written after the trial began, as `torch.save` does unobserved.
FRESH = "!"
# After a pattern, in a path's place: what counts is which files match it.
LISTING = "?list"
# Before the name of a program or library, in a path's place: its reads cannot be observed.
UNOBSERVED = "?"

_SOURCE = re.compile(r"\.(pyx?|(ba|z)?sh|r|jl|lua|m|pl|js|cc?|cpp|cuh?|h|hpp|rs|go|mk)")
_SETTING = re.compile(r"\.(ya?ml|toml|ini|cfg|conf|gin|jsonnet|env)")
# A larger file counts by its size and by evenly spaced blocks.
_WHOLE_BYTES, _BLOCKS, _BLOCK_BYTES = 16 << 20, 256, 16 << 10
_SAMPLED_SIBLINGS = 16


def suffix_of(path: str) -> str:
    return "." + os.path.basename(path).rpartition(".")[2].lower()


def is_source(path: str) -> bool:
    return bool(_SOURCE.fullmatch(suffix_of(path)))


def is_source_or_setting(path: str) -> bool:
    return is_source(path) or bool(_SETTING.fullmatch(suffix_of(path)))


def is_text(path: str) -> bool:
    """Whether it is of a kind that people edit. JSON is as often an output as a setting."""
    return is_source_or_setting(path) or path.endswith(".json")


def group_of(path: str) -> str:
    return os.path.join(os.path.dirname(path), "*" + os.path.splitext(path)[1])


def is_same(state: str, other: str | None) -> bool:
    return state.lstrip(MAY_BE_OUTPUT + FRESH) == str(other).lstrip(MAY_BE_OUTPUT + FRESH)


def fingerprint_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint(path: str) -> str | None:
    """Identify the content of a file or a group of files. A folder or a pipe gives None."""
    try:
        if path.endswith(LISTING):
            return listing_fingerprint(path[: -len(LISTING)])
        if os.path.basename(path).startswith("*"):
            return _group_fingerprint(path)
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            return None
        return _file_fingerprint(path, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    except (OSError, ValueError):
        return MISSING


@functools.lru_cache(4096)
def _file_fingerprint(path: str, size: int, *_times: int) -> str:
    with open(path, "rb", buffering=0) as file:
        if size <= _WHOLE_BYTES:
            return fingerprint_of_bytes(file.readall())
        starts = (index * (size - _BLOCK_BYTES) // (_BLOCKS - 1) for index in range(_BLOCKS))
        blocks = [os.pread(file.fileno(), _BLOCK_BYTES, start) for start in starts]
    return fingerprint_of_bytes(b"".join([b"%d" % size, *blocks]))


def listing_fingerprint(pattern: str) -> str:
    import glob

    names = sorted(map(os.path.basename, glob.glob(pattern, recursive=True)))
    return fingerprint_of_bytes(repr(names).encode()) if names else MISSING


def _group_fingerprint(group: str) -> str:
    with os.scandir(os.path.dirname(group)) as entries:
        files = [entry for entry in entries if group_of(entry.path) == group and entry.is_file()]
    files.sort(key=lambda file: file.name)
    sizes = [(file.name, file.stat().st_size) for file in files]
    sampled = [fingerprint(file.path) for file in files[:: len(files) // _SAMPLED_SIBLINGS + 1]]
    return fingerprint_of_bytes(repr([sizes, sampled]).encode())
