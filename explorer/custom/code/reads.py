"""Observing the files that a user's code reads, through Python's audit events (PEP 578).

A script's own interpreter runs this file too, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from .fingerprints import (
    FRESH,
    LISTING,
    MAY_BE_OUTPUT,
    MISSING,
    UNOBSERVED,
    WRITTEN,
    fingerprint,
    group_of,
    is_source,
    is_source_or_setting,
    listing_fingerprint,
)

# It tells each Python process of a trial where to record its reads.
VARIABLE = "EXPLORER_READS"
# The name of a thread of Explorer's own that opens files while a user's code runs.
UNOBSERVED_THREAD = "explorer-store"
# The event of a module that is run from the text which was sent to the worker.
SENT_MODULE = "explorer.sent_module"

_ARROW = ".parquet", ".arrow", ".feather"
# The libraries that open files in compiled code, where no event is raised, and what they open.
NATIVE_READERS = {
    **dict.fromkeys(("polars", "duckdb"), (*_ARROW, ".csv", ".tsv", ".jsonl", ".ndjson")),
    "pyarrow": _ARROW,
    "h5py": (".h5", ".hdf5"),
    "netCDF4": (".nc",),
    "lmdb": (".mdb", ".lmdb"),
    "safetensors": (".safetensors",),
    "tokenizers": ("tokenizer.json",),
    "sentencepiece": (".model",),
    "tensorflow": (".tfrecord", ".tfrecords"),
    "cv2": (".png", ".jpg", ".jpeg"),
    "soundfile": (".wav", ".flac"),
}
# These are asked for a version or a commit, and read nothing that sets a result.
_BYSTANDERS = {"git", "nvidia-smi", "hostname", "uname", "date", "mkdir", "nproc", "pip"}
# More data files of one kind in one folder count together, as `folder/*.png`.
_MOST_SIBLINGS = 100
_SYSTEM = re.compile(
    r"/(proc|sys|dev(?!/shm)|etc|usr|lib\d*|s?bin|run(?!/media)|nix|System|Library)/"
)
NO_PART_OF_A_PROJECT = re.compile(
    r"\.(git|hg|hydra|venv|pixi|tox|\w*cache|triton|ipynb_checkpoints)|(site|dist)-packages"
    r"|__pycache__|node_modules|torchinductor_.*|explorer-kernels-.*|trial_folders"
    r"|.*\.(egg|dist)-info"
)
_CACHES = "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_LAUNCHING = "subprocess", "os", "asyncio"


def _is_python(program: str, arguments: list[str]) -> bool:
    """Whether a program is an interpreter that will load this file, or a script for one."""
    import shutil

    if re.fullmatch(r"python[\d.]*", os.path.basename(program)):
        flags = itertools.takewhile(lambda word: word.startswith("-"), arguments)
        return not any(re.fullmatch(r"-[a-zA-Z]*[IES][a-zA-Z]*", flag) for flag in flags)
    with contextlib.suppress(OSError), open(shutil.which(program) or program, "rb") as file:
        return bool(re.match(rb"#!.*python[\d.]*\s*$", file.readline(300)))
    return False


class Observer:
    """Collects what is known of each file, by its absolute path, in `found`.

    `root` is the project's folder, and `record` is called with each new entry. `started` is
    when the trial began.
    """

    def __init__(
        self,
        root: str,
        record: Callable[[str, str], Any] | None = None,
        started: float | None = None,
    ) -> None:
        self.found: dict[str, str] = {}
        self._root, self._record = os.path.join(root, ""), record
        self._started = started
        homes = [sys.prefix, sys.base_prefix, *(os.environ.get(name, "") for name in _CACHES)]
        homes = [home for home in homes if home and not self._root.startswith(f"{home}{os.sep}")]
        self._ignored = tuple(os.path.join(home, "") for home in [*homes, _PACKAGE])
        self._siblings: Counter[tuple[str, bool]] = Counter()
        self._listed: set[str] = set()

    def note(self, path: str, state: str) -> None:
        if self.found.get(path) not in (state, WRITTEN):
            self.found[path] = state
            if self._record:
                self._record(path, state)

    def note_use(self, given: Any, is_written: bool = False, may_be_output: bool = False) -> None:
        path = os.path.abspath(os.fsdecode(given))
        if not is_written:  # Python reads a module's cached bytecode in place of its source
            path = re.sub(r"__pycache__/([^/.]+)\.[^/]+\.pyc$", r"\1.py", path)
        if not self.counts(path):
            return
        folder = os.path.dirname(path)
        if folder in self._listed and not (is_written or is_source(path)):
            self.note_listing(group_of(path))
        if not is_source_or_setting(path):
            key = group_of(path), is_written
            self._siblings[key] += path not in self.found
            if self._siblings[key] > _MOST_SIBLINGS:
                if not is_written and key[0] not in self.found:
                    self.note(key[0], MAY_BE_OUTPUT * may_be_output + str(fingerprint(key[0])))
                return
        if is_written:
            self.note(path, WRITTEN)
        elif state := fingerprint(path):
            is_fresh = self._started and state != MISSING and os.path.getmtime(path) > self._started
            self.note(path, (MAY_BE_OUTPUT if may_be_output else FRESH * bool(is_fresh)) + state)

    def note_listing(self, pattern: str) -> None:
        """Which files there are decides what is read. All of the project's would be too many."""
        pattern = os.path.abspath(pattern)
        is_broad = pattern == f"{self._root}*" or pattern.startswith(f"{self._root}**")
        if self.counts(pattern) and not is_broad and pattern + LISTING not in self.found:
            self.note(pattern + LISTING, MAY_BE_OUTPUT + listing_fingerprint(pattern))

    def counts(self, path: str) -> bool:
        """Whether a file is the user's own, and neither installed nor in a cache."""
        is_inside, home = path.startswith(self._root), os.path.expanduser("~/.")
        if path.startswith(self._ignored) or (_SYSTEM.match(path) and not is_inside):
            return False
        if path.startswith(home) and not self._root.startswith(home):
            return False
        folders = os.path.relpath(path, self._root).split(os.sep)[:-1]
        return not any(map(NO_PART_OF_A_PROJECT.fullmatch, folders))

    def see(self, event: str, arguments: tuple[Any, ...], frame: Any) -> None:
        """Handle an audit event that the code in `frame` raised."""
        caller = str(frame.f_globals.get("__name__")) if frame else ""
        first = arguments[0]
        if event == SENT_MODULE:
            self.note(*arguments)
        elif event == "import":
            if first in NATIVE_READERS:
                self.note(UNOBSERVED + first, "")
        elif event == "open":
            _, mode, flags = arguments
            is_written = bool(flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
            # A traceback reads its lines through `tokenize`, and `os.open` may have a `dir_fd`.
            is_use = caller != "tokenize" and (mode or is_written or os.path.isfile(first))
            if is_use and not isinstance(first, int):
                self.note_use(first, is_written, bool(flags & os.O_RDWR))
        elif event in ("os.rename", "os.link", "os.symlink"):
            self.note_use(arguments[1], is_written=True)
        elif event in ("sqlite3.connect", "ctypes.dlopen"):
            if first and os.path.isfile(first):
                self.note_use(first, may_be_output=True)
        elif event in ("os.listdir", "os.scandir"):
            if not caller.startswith(("importlib", "_frozen", "glob", "pathlib")):
                self._listed.add(os.path.abspath(os.fsdecode(first or ".")))
        elif event == "glob.glob":
            self.note_listing(os.fsdecode(first))
        elif event.startswith("pathlib"):
            between = ["**"] * event.endswith("rglob")
            self.note_listing(os.path.join(first, *between, arguments[1]))
        else:
            self._see_launch(event, arguments, frame)

    def _see_launch(self, event: str, arguments: tuple[Any, ...], frame: Any) -> None:
        """What libraries launch, such as a compiler or git, reads nothing that sets a result."""
        while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _LAUNCHING:
            frame = frame.f_back
        file = frame.f_code.co_filename if frame else "<frozen"
        if file.startswith("<frozen") or not self.counts(os.path.abspath(file)):
            return
        if event == "os.system":
            self.note(UNOBSERVED + "sh", "")
        else:
            given, environment = arguments[1], arguments[-1]
            words = given if isinstance(given, (list, tuple)) else [given]
            program, *words = map(os.fsdecode, [arguments[0], *words[1:]])
            self.note_launch(program, words, os.environ if environment is None else environment)

    def note_launch(self, program: str, arguments: list[str], environment: Any) -> None:
        has_hook = VARIABLE in environment and HOOK in environment.get("PYTHONPATH", "")
        is_observed = self._record and has_hook and _is_python(program, arguments)
        if not (is_observed or os.path.basename(program) in _BYSTANDERS):
            self.note(UNOBSERVED + os.path.basename(program), "")
            # These count even if they lie outside the project.
            for word in [program, *(word.rpartition("=")[2] for word in arguments)]:
                if os.path.isfile(word):
                    self.note_use(word, may_be_output=not is_source_or_setting(word))


# The folder whose `sitecustomize` starts the observer in any Python that has it on its path.
HOOK = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hook")
_EVENTS = frozenset(
    {SENT_MODULE, "import", "open", "os.rename", "os.link", "os.symlink", "sqlite3.connect"}
    | {"ctypes.dlopen", "os.listdir", "os.scandir"}
    | {"glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob"}
    | {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}
)
# Only those in the last entry see the events.
_observers: list[tuple[Observer, ...]] = []


@functools.lru_cache(None)
def _listen() -> None:
    """An audit hook cannot be removed, so one hook serves all the observers of a process."""
    import _thread

    def is_explorers() -> bool:
        # A script's process has no such thread, and may be halfway through importing `threading`.
        if _observers[-1] and _observers[-1][0]._record:
            return False
        return bool(sys.modules["threading"].current_thread().name == UNOBSERVED_THREAD)

    busy = set()  # an observer opens files itself

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _observers and (thread := _thread.get_ident()) not in busy:
            busy.add(thread)
            try:
                # Arguments that are wrong here will be refused by the call that raised the event.
                with contextlib.suppress(TypeError, ValueError, IndexError, OSError):
                    for observer in () if is_explorers() else _observers[-1]:
                        observer.see(event, arguments, sys._getframe().f_back)
            finally:
                busy.discard(thread)

    sys.addaudithook(hook)


@contextlib.contextmanager
def observing(*observers: Observer) -> Iterator[None]:
    """Let these see what the block does, unless the whole process is being recorded."""
    if observers:
        _listen()
    is_recorded = any(observer._record for entry in _observers[:1] for observer in entry)
    _observers.append(_observers[0] if is_recorded else observers)
    try:
        yield
    finally:
        _observers.pop()


def observe_from_now(observer: Observer) -> None:
    """Let this one alone see all that the process does."""
    _observers[:] = [(observer,)]
    _listen()
