"""The safe side: the files that count where a program's reads cannot be observed."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from explorer.custom.code.fingerprints import suffix_of
from explorer.custom.code.reads import NATIVE_READERS, Observer

# People read these, and trainings do not.
_DOCUMENTS = {".md", ".rst", ".html", ".pdf", ".svg", ".tex", ".ipynb", ".log", ".out", ".err"}
_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}


def files_within_reach(root: str, readers: Collection[str]) -> Iterator[str]:
    """The project's files that these programs or libraries may have read."""
    is_any = not NATIVE_READERS.keys() >= set(readers)
    endings = tuple(ending for reader in readers for ending in NATIVE_READERS.get(reader, ()))
    observer, visited = Observer(root), set()
    for folder, folders, names in os.walk(root, followlinks=True):
        is_other = not _ENVIRONMENT.isdisjoint([*folders, *names]) or _is_store(Path(folder))
        is_other |= not observer.counts(f"{folder}/file") or os.path.realpath(folder) in visited
        if is_other and folder != root:
            folders.clear()
            continue
        visited.add(os.path.realpath(folder))
        folders.sort()
        for path in (str(Path(folder, name)) for name in sorted(names)):
            is_possible = is_any and suffix_of(path) not in _DOCUMENTS and not _is_space(path)
            if is_possible or path.endswith(endings):
                yield path


def _is_store(folder: Path) -> bool:
    return any(folder.glob(f"sweeps/{'[0-9a-f]' * 20}.json"))


def _is_space(path: str) -> bool:
    with suppress(OSError):
        if suffix_of(path) in (".yaml", ".yml"):
            return bool(re.search(rb"(?ms)^command:.*\{lr\}", Path(path).read_bytes()))
    return False
