"""Observing the files that a user's code reads, through Python's audit events (PEP 578).

A script's own interpreter runs this file too, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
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
# Before a fingerprint: the trials may also write the file, in a way that cannot be observed.
MAY_BE_OUTPUT = "~"
# Before the name of a program or library, in a path's place: its reads cannot be observed.
UNOBSERVED = "?"
# It tells each Python process of a trial where to record its reads.
VARIABLE = "EXPLORER_READS"
# The event of a module that is run from the text which was sent to the worker.
SENT_MODULE = "explorer.sent_module"

_SOURCE_OR_SETTING = re.compile(
    r"\.(pyx?|(ba|z)?sh|r|jl|lua|m|pl|js|cc?|cpp|cuh?|h|hpp|rs|go|mk"
    r"|ya?ml|toml|ini|cfg|conf|gin|jsonnet|env)"
)
_ARROW = ".parquet", ".arrow", ".feather"
# The libraries that open files in compiled code, where no event is raised, and what they open.
NATIVE_READERS = {
    **dict.fromkeys(("polars", "duckdb"), (*_ARROW, ".csv", ".tsv", ".jsonl", ".ndjson")),
    "pyarrow": _ARROW,
    "h5py": (".h5", ".hdf5"),
    "netCDF4": (".nc",),
    "lmdb": (".mdb", ".lmdb"),
    "safetensors": (".safetensors",),
    "sentencepiece": (".model",),
    "tensorflow": (".tfrecord", ".tfrecords"),
    "cv2": (".png", ".jpg", ".jpeg"),
    "soundfile": (".wav", ".flac"),
}
# torch.save and safetensors write these in compiled code.
_CHECKPOINTS = ".pt", ".pth", ".ckpt", ".tar", ".safetensors"
# A larger file counts by its size and by evenly spaced blocks.
_WHOLE_BYTES, _BLOCKS, _BLOCK_BYTES = 16 << 20, 256, 16 << 10
# More data files of one kind in one folder count together, as `folder/*.png`.
_MOST_SIBLINGS, _SAMPLED_SIBLINGS = 100, 16
_SYSTEM = re.compile(r"/(proc|sys|dev|etc|usr|lib\d*|s?bin|run(?!/media)|nix|System|Library)/")
NO_PART_OF_A_PROJECT = re.compile(
    r"\.(?!\.$).*|(site|dist)-packages|__pycache__|node_modules|torchinductor_.*"
    r"|explorer-kernels-.*|trial_folders|.*\.(egg|dist)-info"
)
_CACHES = "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_LAUNCHING = "subprocess", "os", "asyncio"


def suffix_of(path: str) -> str:
    return "." + os.path.basename(path).rpartition(".")[2].lower()


def is_source_or_setting(path: str) -> bool:
    return bool(_SOURCE_OR_SETTING.fullmatch(suffix_of(path)))


def group_of(path: str) -> str:
    return os.path.join(os.path.dirname(path), "*" + os.path.splitext(path)[1])


def is_same(state: str, other: str | None) -> bool:
    return state.lstrip(MAY_BE_OUTPUT) == str(other).lstrip(MAY_BE_OUTPUT)


def fingerprint_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint(path: str) -> str | None:
    """Identify the content of a file or a group of files. A folder or a pipe gives None."""
    try:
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

    `root` is the project's folder, and `record` is called with each new entry.
    """

    def __init__(self, root: str, record: Callable[[str, str], Any] | None = None) -> None:
        self.found: dict[str, str] = {}
        self._root, self._record = os.path.join(root, ""), record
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
        if not is_source_or_setting(path):
            key = group_of(path), is_written
            self._siblings[key] += path not in self.found
            is_many = self._siblings[key] > _MOST_SIBLINGS
            # What is read from a folder that the code has listed depends on which files are there.
            is_listed = not is_written and os.path.dirname(path) in self._listed
            if (is_many or is_listed) and (is_written or key[0] not in self.found):
                self.note(key[0], WRITTEN if is_written else fingerprint(key[0]) or MISSING)
            if is_many:
                return
        if is_written:
            self.note(path, WRITTEN)
        elif state := fingerprint(path):
            self.note(path, MAY_BE_OUTPUT * (may_be_output or path.endswith(_CHECKPOINTS)) + state)

    def counts(self, path: str) -> bool:
        """Whether a file is the user's own, and neither installed nor in a cache."""
        if path.startswith(self._ignored):
            return False
        if not path.startswith(self._root) and _SYSTEM.match(path):
            return False
        *folders, name = os.path.relpath(path, self._root).split(os.sep)
        is_personal = name.startswith(".") and os.path.dirname(path) == os.path.expanduser("~")
        return not is_personal and not any(map(NO_PART_OF_A_PROJECT.fullmatch, folders))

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
            if "importlib" not in caller and not isinstance(first, int):
                self._listed.add(os.path.abspath(os.fsdecode(first or ".")))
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
        if not (self._record and has_hook and _is_python(program, arguments)):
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
    | {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}
)
# Only those in the last entry see the events.
_observers: list[tuple[Observer, ...]] = []


@functools.lru_cache(None)
def _listen() -> None:
    """An audit hook cannot be removed, so one hook serves all the observers of a process."""
    import _thread

    busy = set()  # an observer opens files itself

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _observers and (thread := _thread.get_ident()) not in busy:
            busy.add(thread)
            try:
                # Arguments that are wrong here will be refused by the call that raised the event.
                with contextlib.suppress(TypeError, ValueError, IndexError, OSError):
                    for observer in _observers[-1]:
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
    file, root = json.loads(os.environ[VARIABLE])

    def record(path: str, state: str) -> None:
        # It is opened each time, because a script may close every descriptor that it has.
        with open(file, "ab", buffering=0) as lines:
            lines.write(b"%s\n" % json.dumps([path, state]).encode())

    _observers[:] = [(observer := Observer(root, record),)]
    _listen()
    return observer


def recorded(file: str) -> dict[str, str]:
    """Merge what the processes of one trial recorded."""
    found: dict[str, str] = {}
    with contextlib.suppress(FileNotFoundError), open(file, "rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # a killed process may have left half a line
                path, state = json.loads(line)
                if (first := found.setdefault(path, state)) != state:
                    is_output = WRITTEN in (first, state) or MAY_BE_OUTPUT in first + state
                    found[path] = WRITTEN if is_output else UNSTEADY
    return found
