"""A trial's folder, and the records beside it that let a later run go on from this one."""

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from explorer.custom.code import fingerprints, recording
from explorer.custom.code.unobserved import files_within_reach
from explorer.execution.scripts.output import Output


class TrialFolder:
    """The script alone writes `path`. The records are in a hidden folder beside it."""

    def __init__(self, path: Path) -> None:
        self.path, self._records = path, path.with_name(f".{path.name}")
        self.reads = self._records / "reads.jsonl"
        self._log, self._metrics = self._records / "output.log", self._records / "metrics.json"

    @contextmanager
    def opened(self, output: Output, root: str) -> Iterator[None]:
        """Wait until no other run of the trial has the folder, and go on from the last one."""
        self._records.mkdir(parents=True, exist_ok=True)
        with (self._records / "lock").open("w") as lock:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.lockf(lock, fcntl.LOCK_EX)
            self._records.mkdir(exist_ok=True)
            if self._is_outdated(root):
                # Its checkpoints are of other code, but they are the user's to delete.
                with suppress(FileNotFoundError):
                    self.path.rename(f"{self.path}.outdated-{time.time_ns()}")
                for record in (self.reads, self._log, self._metrics):
                    record.unlink(missing_ok=True)
            with suppress(FileNotFoundError, ValueError):
                output.resume(self._metrics.read_text(), self._log.read_bytes())
            self.path.mkdir(exist_ok=True)
            yield

    def save(self, output: Output) -> None:
        for file, text in ((self._log, output.text), (self._metrics, output.saved())):
            with suppress(OSError):  # a full disk is the script's own to report
                (draft := file.with_suffix(".tmp")).write_text(text, "utf-8")
                draft.replace(file)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()
            shutil.rmtree(self._records)

    def _is_outdated(self, root: str) -> bool:
        """Whether a file that an earlier run read, or may have read, has changed since."""
        found = recording.recorded(str(self.reads))
        readers = [path[1:] for path in found if path.startswith(fingerprints.UNOBSERVED)]
        if readers:
            ended = (self._metrics if self._metrics.exists() else self.reads).stat().st_mtime
            reachable = filter(fingerprints.is_text, files_within_reach(root, readers))
            if any(
                Path(path).exists() and Path(path).stat().st_mtime > ended for path in reachable
            ):
                return True
        return any(
            state not in ("", fingerprints.WRITTEN)
            and not state.startswith((fingerprints.MAY_BE_OUTPUT, fingerprints.FRESH))
            and fingerprints.fingerprint(path) != state
            for path, state in found.items()
        )
