"""Keeping apart the trials that a user's code ran before and after an edit.

A trial's id must be known before it runs, and which files it reads only afterwards. So each row
records those files, and the rows of one code that agree on them are an edition. A sweep goes on
with an edition whose files are still as they were, or else begins the next.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from explorer.catalog import CATALOG
from explorer.custom.code.fingerprints import (
    FRESH,
    LISTING,
    MAY_BE_OUTPUT,
    MISSING,
    UNOBSERVED,
    WRITTEN,
    fingerprint,
    is_same,
    is_source,
    is_source_or_setting,
    is_text,
)
from explorer.custom.code.options import Code
from explorer.custom.code.reads import NATIVE_READERS, Observer
from explorer.custom.code.unobserved import files_within_reach
from explorer.errors import ExplorerError
from explorer.space import SearchSpace
from explorer.store import Store
from explorer.store.files_read import Files, FilesRead
from explorer.text.words import joined

_NAMED_FILES = 5


class Edited(ExplorerError):
    """A trial read a file that is not as the sweep's other trials read it."""


class Editions:
    """`space` is the search space with each code in its current edition."""

    def __init__(self, space: SearchSpace, stores: Sequence[Store]) -> None:
        self.notes: list[str] = []
        self._started, self._space_file = time.time(), str(space.file)
        self._stored = FilesRead(stores if space.codes else ())
        # By a code's hash, the files of its edition.
        self._known: dict[str, Files] = {}
        self._presumed: dict[tuple[str, ...], Files] = {}
        self.space = space
        if codes := space.codes:
            self.space = space.in_editions({code.hash: self._current(code) for code in codes})
            self.notes += filter(None, (self._earlier_code(code, stores) for code in codes))

    def _current(self, code: Code) -> int:
        versions = {
            int(version.partition("-")[2] or 1): version
            for version in self._stored.read
            if version.partition("-")[0] == code.hash
        }
        changed = {number: self._changed(code, version) for number, version in versions.items()}
        # After an edit is undone, the edition that has read the most is the one with most to reuse.
        number = max(
            (number for number in versions if not changed[number]),
            key=lambda number: (len(self._stored.read[versions[number]]), number),
            default=max(versions, default=0) + 1,
        )
        if versions and number not in versions:
            self.notes.append(_retraining(changed[max(versions)], code))
        self._known[code.hash] = (
            dict(self._stored.read[versions[number]]) if number in versions else {}
        )
        return number

    def _changed(self, code: Code, version: str) -> list[str]:
        changed = list(self._appeared(code, version))
        for name, state in self._stored.read[version].items():
            if self._is_input(code, name, state):
                now = fingerprint(_path(code, name))
                # Data may be on the workers' disks alone, or have been cleared away.
                is_own = is_source_or_setting(name) or (is_text(name) and ".." not in name)
                if now == MISSING and (not is_own or state.startswith(MAY_BE_OUTPUT)):
                    now = self._stored.latest[code.hash].get(name, state)
                changed += [] if is_same(state, now) else [name.removesuffix(LISTING)]
        return sorted(changed)

    def _appeared(self, code: Code, version: str) -> Iterator[str]:
        """New sources and settings beside the known ones, which an unobserved program may read."""
        files = self._stored.read[version]
        if not (readers := [name[1:] for name in files if name.startswith(UNOBSERVED)]):
            return
        folders = {Path(), *(Path(name).parent for name in files if is_source_or_setting(name))}
        for path in filter(is_source_or_setting, files_within_reach(code.root, readers)):
            name = _name(code, path)
            is_new = name not in files and path not in (code.file, self._space_file)
            if is_new and Path(name).parent in folders:
                with suppress(OSError):
                    yield from [name] * (
                        Path(path).stat().st_mtime > self._stored.last_trained[version]
                    )

    def _is_input(self, code: Code, name: str, state: str) -> bool:
        if state == WRITTEN or name.startswith(UNOBSERVED):
            return False
        # A script may write its settings once, and its user then edit them.
        is_setting = is_source_or_setting(name) and not state.startswith(MAY_BE_OUTPUT)
        return is_setting or name not in self._stored.written[code.hash]

    def _earlier_code(self, code: Code, stores: Sequence[Store]) -> str | None:
        """Name the edit, if the stores hold this file's trials only from before one."""
        if code.hash in self._stored.latest or not code.file:
            return None
        texts = pl.concat(store.curves() for store in stores).sort("written_at")["options"]
        versions = [
            options[f"{kind}_code_hash"]
            for options in map(json.loads, texts.unique(maintain_order=True))
            for kind in CATALOG
            if options.get(f"{kind}_code") == code.source
        ]
        if not versions or str(versions[-1]) not in self._stored.read:
            return None
        changed = self._changed(code, versions[-1])
        return _retraining(changed or [Path(code.file).name], code)

    def accept(self, code: Code, observed: Mapping[str, str]) -> tuple[Files, set[str]]:
        """Return the files to store for a trial that has ended, and notes for the user."""
        readers = sorted(path[1:] for path in observed if path.startswith(UNOBSERVED))
        presumed = self._within_reach(code, readers) if readers else {}
        files = {
            name if name.startswith(UNOBSERVED) else _name(code, name): state
            for name, state in (presumed | dict(observed)).items()
            # The code's own file is in its hash, so it may be renamed.
            if name not in (code.file, self._space_file)
        }
        known, has_programs = self._known[code.hash], not NATIVE_READERS.keys() >= set(readers)
        for name, state in files.items():
            before = known.get(name, WRITTEN)
            if state.startswith(MAY_BE_OUTPUT):  # it is their output if it changes under the trials
                now = fingerprint(_path(code, name))
                is_steady = now == MISSING or is_same(state, now)
                is_steady &= before == WRITTEN or is_same(state, before)
                files[name] = state if is_steady else WRITTEN
            elif state.startswith(FRESH):  # it was edited, if earlier trials found it ready
                is_edit = before != WRITTEN and not before.startswith(MAY_BE_OUTPUT)
                is_edit |= is_source(name) or (is_source_or_setting(name) and not has_programs)
                is_edit &= Path(_path(code, name)).exists()
                files[name] = state[1:] if is_edit else WRITTEN
        self._stored.written[code.hash] |= {
            name for name, state in files.items() if state == WRITTEN
        }
        return dict(sorted(files.items())), _unobserved_notes(code, readers, bool(presumed))

    def check(self, code: Code, files: Files) -> None:
        """Add a result's files to its edition, or raise `Edited` if they do not agree with it."""
        known = self._known[code.hash]
        inputs = {name: state for name, state in files.items() if self._is_input(code, name, state)}
        for name in inputs.keys() - known.keys():
            # A node may have an older copy than this machine, on which the next sweep will look.
            with suppress(OSError):
                if Path(_path(code, name)).stat().st_ctime < self._started:
                    known[name] = fingerprint(_path(code, name)) or MISSING
        if changed := [
            name
            for name, state in inputs.items()
            if not is_same(state, known.setdefault(name, state)) and known[name] != WRITTEN
        ]:
            raise Edited(
                f"{joined(changed, _NAMED_FILES)} changed during the sweep, or is not the same on "
                "every node. Undo the change to go on with the stored trials, or keep it to train "
                "anew, and run the same command again."
            )

    def _within_reach(self, code: Code, readers: list[str]) -> Files:
        """The files that count because these may have read them, as they are now."""
        if (key := (code.hash, *readers)) not in self._presumed:
            known, observer = self._known[code.hash], Observer(code.root)
            # Later files are the trials' outputs, unless `_appeared` has begun a new edition.
            is_new = not known.keys() >= {UNOBSERVED + reader for reader in readers}
            for path in files_within_reach(code.root, readers):
                if path != self._space_file and (is_new or _name(code, path) in known):
                    is_data = not is_source_or_setting(path)
                    with suppress(OSError):
                        is_recent = Path(path).stat().st_mtime > self._started
                        observer.note_use(
                            path,
                            is_written=is_recent and not is_source(path),
                            may_be_output=is_data,
                        )
            self._presumed[key] = observer.found
        return {
            path: fingerprint(path) or MISSING
            if is_source_or_setting(path) and state != WRITTEN
            else state
            for path, state in self._presumed[key].items()
        }


def _name(code: Code, path: str) -> str:
    """Paths start from the code's folder, so that a project can move with its store."""
    is_near = os.path.commonpath([code.root, path]) != os.sep
    return os.path.relpath(path, code.root) if is_near else path


def _path(code: Code, name: str) -> str:
    return os.path.normpath(Path(code.root, name))


def _retraining(names: list[str], code: Code) -> str:
    return (
        f"{joined(names, _NAMED_FILES)} changed since {code.name} last trained, so it trains "
        "again. Its earlier trials stay in the store, and are not pooled with the new ones."
    )


def _unobserved_notes(code: Code, readers: list[str], has_files: bool) -> set[str]:
    if programs := [reader for reader in readers if reader not in NATIVE_READERS]:
        return {
            f"The reads of {joined(programs)} cannot be observed, so a change to any source, "
            f"setting or data file in {code.root} will train {code.name} again."
        }
    if has_files:
        return {
            f"The reads of {joined(readers)} cannot be observed, so a change to any file of those "
            f"formats in {code.root} will train {code.name} again."
        }
    return set()
