"""The file in which the processes of a script's trial record their reads.

A script's own interpreter runs this file too, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from .fingerprints import (
    FRESH,
    LISTING,
    MAY_BE_OUTPUT,
    MISSING,
    UNSTEADY,
    WRITTEN,
    fingerprint,
    is_same,
    is_source,
    is_source_or_setting,
    is_text,
)
from .reads import VARIABLE, Observer, observe_from_now


def record_this_process() -> Observer:
    """From now on, append what this process reads to the file of its trial."""
    file, root, started = json.loads(os.environ[VARIABLE])

    def record(path: str, state: str) -> None:
        # It is opened each time, because a script may close every descriptor that it has.
        with open(file, "ab", buffering=0) as lines:
            lines.write(b"%s\n" % json.dumps([path, state]).encode())

    observe_from_now(observer := Observer(root, record, started))
    _observe_probing(observer)
    return observer


def _observe_probing(observer: Observer) -> None:
    """Asking whether a file exists raises no event, yet a setting that appears changes the run."""
    import genericpath
    import pathlib

    def observed(exists: Callable[..., bool]) -> Callable[..., bool]:
        @functools.wraps(exists)
        def ask(*arguments: Any, **options: Any) -> bool:
            answer = exists(*arguments, **options)
            with contextlib.suppress(TypeError, IndexError):
                path = os.path.abspath(os.fsdecode(arguments[0]))
                if answer and sys._getframe(1).f_globals.get("__name__", "").startswith(
                    "torch.jit"
                ):
                    observer.note_use(path)  # it goes on to read the file in compiled code
                elif is_text(path) and not (answer or is_source(path)) and observer.counts(path):
                    observer.note(path, MISSING)
            return answer

        return ask

    for name in ("exists", "isfile"):
        setattr(genericpath, name, observed(getattr(os.path, name)))
        setattr(os.path, name, getattr(genericpath, name))
    for name in ("exists", "is_file"):
        setattr(pathlib.Path, name, observed(getattr(pathlib.Path, name)))


def recorded(file: str) -> dict[str, str]:
    """Merge what the processes of one trial recorded."""
    found: dict[str, str] = {}
    rewritten = set()
    with contextlib.suppress(FileNotFoundError), open(file, "rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # a killed process may have left half a line
                path, state = json.loads(line)
                if (first := found.setdefault(path, state)) == WRITTEN or is_same(first, state):
                    continue
                if state == WRITTEN and first != MISSING and is_text(path):
                    rewritten.add(path)
                is_output = state == WRITTEN or MAY_BE_OUTPUT in first + state
                is_output |= state.startswith(FRESH) and not is_source_or_setting(path)
                found[path] = WRITTEN if is_output else UNSTEADY
    written = [path for path, state in found.items() if state == WRITTEN]
    for listing in [path for path in found if path.endswith(LISTING)]:
        if fnmatch.filter(written, f"{listing[: -len(LISTING)]}*"):  # such as its own checkpoints
            found[listing] = WRITTEN
    # A script that saves the settings it has loaded still depends on them.
    found.update({path: f"{MAY_BE_OUTPUT}{fingerprint(path)}" for path in rewritten})
    return {
        path: state
        for path, state in found.items()
        if state != WRITTEN or path.endswith(LISTING) or os.path.exists(path)
    }
