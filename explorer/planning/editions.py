"""Keeping apart the trials that a user's code ran before and after an edit.

A trial's id must be known before it runs, and which files it reads only afterwards. So each row
records those files, and the rows of one code that agree on them are an edition. A sweep goes on
with an edition whose files are still as they were, or else begins the next.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from explorer.catalog import CATALOG
from explorer.custom.code.options import Code
from explorer.custom.code.reads import (
    MAY_BE_OUTPUT,
    MISSING,
    NATIVE_READERS,
    UNOBSERVED,
    WRITTEN,
    Observer,
    fingerprint,
    group_of,
    is_same,
    is_source_or_setting,
)
from explorer.custom.code.unobserved import files_within_reach
from explorer.errors import ExplorerError
from explorer.space import SearchSpace
from explorer.store import Store
from explorer.text.words import joined

# What is known of each file, by its path from the code's folder.
Files = dict[str, str]
_NAMED_FILES = 5


class Edited(ExplorerError):
    """A trial read a file that is not as the sweep's other trials read it."""


class Editions:
    """`space` is the search space with each code in its current edition."""

    def __init__(self, space: SearchSpace, stores: Sequence[Store]) -> None:
        self.notes: list[str] = []
        self._started, self._space_file = time.time(), str(space.file)
        # By a code's hash: the files of its edition, and those that any of its trials has written.
        self._known: dict[str, Files] = {}
        self._written: dict[str, set[str]] = defaultdict(set)
        self._presumed: dict[tuple[str, ...], Files] = {}
        self._read: dict[str, Files] = defaultdict(dict)
        # The latest state of each file, for those that only the workers have.
        self._latest: dict[str, Files] = defaultdict(dict)
        self.space = space
        if codes := space.codes:
            self._take_in(stores)
            self.space = space.in_editions({code.hash: self._current(code) for code in codes})
            self.notes += filter(None, (self._earlier_code(code, stores) for code in codes))

    def _take_in(self, stores: Sequence[Store]) -> None:
        rows = pl.concat(store.scan("trials") for store in stores).drop_nulls("files_read")
        distinct = rows.group_by("files_read", failed=pl.col("status") == "failed").agg(
            pl.col("written_at").max()
        )
        for text, failed, _ in distinct.sort("written_at").collect().iter_rows():
            for version, files in json.loads(text).items():
                key = version.partition("-")[0]
                self._written[key] |= _outputs(files)
                self._latest[key] |= files
                if not failed:  # a failure is no result, whatever it read
                    self._read[version] |= files

    def _current(self, code: Code) -> int:
        stored = {
            int(version.partition("-")[2] or 1): files
            for version, files in self._read.items()
            if version.partition("-")[0] == code.hash
        }
        changed = {number: self._changed(code, files) for number, files in stored.items()}
        # After an edit is undone, the edition that has read the most is the one with most to reuse.
        number = max(
            (number for number in stored if not changed[number]),
            key=lambda number: (len(stored[number]), number),
            default=max(stored, default=0) + 1,
        )
        if stored and number not in stored:
            self.notes.append(_retraining(changed[max(stored)], code))
        self._known[code.hash] = dict(stored.get(number, {}))
        return number

    def _changed(self, code: Code, files: Files) -> list[str]:
        changed = []
        for name, state in files.items():
            if self._is_input(code, name, state):
                now = fingerprint(_path(code, name))
                # Data may be on the workers' disks alone, or have been cleared away.
                is_own = is_source_or_setting(name) or (name.endswith(".json") and ".." not in name)
                if now == MISSING and not (is_own and not state.startswith(MAY_BE_OUTPUT)):
                    now = self._latest[code.hash].get(name, state)
                changed += [] if is_same(state, now) else [name]
        return sorted(changed)

    def _is_input(self, code: Code, name: str, state: str) -> bool:
        is_output = state == WRITTEN or not self._written[code.hash].isdisjoint(
            [name, group_of(name)]
        )
        return not (is_output or name.startswith(UNOBSERVED))

    def _earlier_code(self, code: Code, stores: Sequence[Store]) -> str | None:
        """Name the edit, if the stores hold this file's trials only from before one."""
        if code.hash in self._latest or not code.file:
            return None
        texts = pl.concat(store.curves() for store in stores).sort("written_at")["options"]
        versions = [
            options[f"{kind}_code_hash"]
            for options in map(json.loads, texts.unique(maintain_order=True))
            for kind in CATALOG
            if options.get(f"{kind}_code") == code.source
        ]
        if not versions or versions[-1] not in self._read:
            return None
        changed = self._changed(code, self._read[versions[-1]])
        return _retraining(changed or [Path(code.file).name], code)

    def accept(self, code: Code, observed: Mapping[str, str]) -> tuple[Files, set[str]]:
        """Return the files to store for a trial that has ended, and notes for the user."""
        readers = sorted(path[1:] for path in observed if path.startswith(UNOBSERVED))
        presumed = self._within_reach(code, readers) if readers else {}
        files = {
            name if name.startswith(UNOBSERVED) else _name(code, name): state
            for name, state in (presumed | dict(observed)).items()
            # The code's own file is in its hash, so it may be renamed.
            if name != code.file
        }
        for name, state in files.items():
            # One that changes under the trials, and that they may be writing, is their output.
            if state.startswith(MAY_BE_OUTPUT):
                now, known = fingerprint(_path(code, name)), self._known[code.hash].get(name, state)
                if not is_same(state, known) or not (now == MISSING or is_same(state, now)):
                    files[name] = WRITTEN
        self._written[code.hash] |= _outputs(files)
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
                f"{_listed(changed)} changed during the sweep, or is not the same on every node. "
                "Undo the change to go on with the stored trials, or keep it to train anew, and "
                "run the same command again."
            )

    def _within_reach(self, code: Code, readers: list[str]) -> Files:
        """The files that count because these may have read them, as they are now."""
        if (key := (code.hash, *readers)) not in self._presumed:
            known, observer = self._known[code.hash], Observer(code.root)
            # What has appeared since the edition's first sweep is mostly that sweep's output.
            is_new = not known.keys() >= {UNOBSERVED + reader for reader in readers}
            for path in files_within_reach(code.root, readers):
                if path != self._space_file and (is_new or _name(code, path) in known):
                    is_data = not is_source_or_setting(path)
                    with suppress(OSError):
                        is_recent = Path(path).stat().st_mtime > self._started
                        observer.note_use(
                            path, is_written=is_data and is_recent, may_be_output=is_data
                        )
            self._presumed[key] = observer.found
        return {
            path: fingerprint(path) or MISSING if is_source_or_setting(path) else state
            for path, state in self._presumed[key].items()
        }


def _outputs(files: Files) -> set[str]:
    """A script may write its settings once, and its user then edit them, so those are no output."""
    return {
        name for name, state in files.items() if state == WRITTEN and not is_source_or_setting(name)
    }


def _name(code: Code, path: str) -> str:
    """Paths start from the code's folder, so that a project can move with its store."""
    is_near = os.path.commonpath([code.root, path]) != os.sep
    return os.path.relpath(path, code.root) if is_near else path


def _path(code: Code, name: str) -> str:
    return os.path.normpath(Path(code.root, name))


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMED_FILES
    return joined([*names[:_NAMED_FILES], *[f"{more:,} more"] * (more > 0)])


def _retraining(names: list[str], code: Code) -> str:
    return (
        f"{_listed(names)} changed since {code.name} last trained, so it trains again. Its earlier "
        "trials stay in the store, and are not pooled with the new ones."
    )


def _unobserved_notes(code: Code, readers: list[str], has_files: bool) -> set[str]:
    if programs := [reader for reader in readers if reader not in NATIVE_READERS]:
        return {
            f"What {joined(programs)} reads cannot be observed, so a change to any source, setting "
            f"or data file in {code.root} will train {code.name} again."
        }
    if has_files:
        return {
            f"What {joined(readers)} reads cannot be observed, so a change to any file of its "
            f"formats in {code.root} will train {code.name} again."
        }
    return set()
