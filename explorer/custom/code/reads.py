"""Observing the files that a user's code reads, through Python's audit events (PEP 578).

A script's own interpreter runs this file too, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import hashlib
import itertools
import json
import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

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
# It tells each Python process of a trial where to record its reads.
VARIABLE = "EXPLORER_READS"
# The name of a thread of Explorer's own that opens files while a user's code runs.
UNOBSERVED_THREAD = "explorer-store"
# The event of a module that is run from the text which was sent to the worker.
SENT_MODULE = "explorer.sent_module"

_SOURCE = re.compile(r"\.(pyx?|(ba|z)?sh|r|jl|lua|m|pl|js|cc?|cpp|cuh?|h|hpp|rs|go|mk)")
_SETTING = re.compile(r"\.(ya?ml|toml|ini|cfg|conf|gin|jsonnet|env)")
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
# A larger file counts by its size and by evenly spaced blocks.
_WHOLE_BYTES, _BLOCKS, _BLOCK_BYTES = 16 << 20, 256, 16 << 10
# More data files of one kind in one folder count together, as `folder/*.png`.
_MOST_SIBLINGS, _SAMPLED_SIBLINGS = 100, 16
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
            return _listing_fingerprint(path[: -len(LISTING)])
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


def _listing_fingerprint(pattern: str) -> str:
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
            self.note(pattern + LISTING, MAY_BE_OUTPUT + _listing_fingerprint(pattern))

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


def record_this_process() -> Observer:
    """From now on, append what this process reads to the file of its trial."""
    file, root, started = json.loads(os.environ[VARIABLE])

    def record(path: str, state: str) -> None:
        # It is opened each time, because a script may close every descriptor that it has.
        with open(file, "ab", buffering=0) as lines:
            lines.write(b"%s\n" % json.dumps([path, state]).encode())

    _observers[:] = [(observer := Observer(root, record, started),)]
    _listen()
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
