"""The safe side: the files that count where a program's reads cannot be observed."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from explorer.custom.code.reads import NATIVE_READERS, NO_PART_OF_A_PROJECT, suffix_of

# People read these, and trainings do not.
_DOCUMENTS = {".md", ".rst", ".html", ".pdf", ".svg", ".tex", ".ipynb", ".log", ".out", ".err"}
# A folder with one of these is an environment or a store.
_SIGNS = {"pyvenv.cfg", "conda-meta", "sweeps"}


def files_within_reach(root: str, readers: Collection[str]) -> Iterator[str]:
    """The project's files that these programs or libraries may have read."""
    is_any = not NATIVE_READERS.keys() >= set(readers)
    suffixes = {suffix for reader in readers for suffix in NATIVE_READERS.get(reader, ())}
    for folder, folders, names in os.walk(root):
        signs = _SIGNS & {*folders, *names}
        if folder != root and (signs - {"sweeps"} or _is_store(Path(folder))):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not NO_PART_OF_A_PROJECT.fullmatch(name))
        for path in (str(Path(folder, name)) for name in sorted(names)):
            suffix = suffix_of(path)
            if suffix in suffixes or (is_any and suffix not in _DOCUMENTS and not _is_space(path)):
                yield path


def _is_store(folder: Path) -> bool:
    return any(folder.glob(f"sweeps/{'[0-9a-f]' * 20}.json"))


def _is_space(path: str) -> bool:
    with suppress(OSError):
        if suffix_of(path) in (".yaml", ".yml"):
            return bool(re.search(rb"(?ms)^command:.*\{lr\}", Path(path).read_bytes()))
    return False
