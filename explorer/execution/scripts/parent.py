"""A worker's handle on the process that calls a user's training function."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path

from explorer.execution.scripts.child import Outcome
from explorer.space import Trial

_SERVE = (
    "import sys; from explorer.execution.scripts.child import serve; serve(*map(int, sys.argv[1:]))"
)
_KEPT_BYTES = 2000


class _Process:
    def __init__(self, folder: str) -> None:
        self.connection, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        ends = [theirs.fileno(), lifeline.fileno()]
        # A trial has one core, and imports what this process would.
        path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
        settings = {"OMP_NUM_THREADS": "1"} | os.environ | {"PYTHONPATH": path}
        with theirs, lifeline:
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _SERVE, *map(str, ends)],
                cwd=folder if Path(folder).is_dir() else None,
                env=settings,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=ends,
                start_new_session=True,
            )

    def call(self, request: object) -> Outcome:
        """Only the end of what the function prints is kept, to explain a crash."""
        assert self.child.stdout
        output, printed = self.child.stdout.fileno(), b""
        with suppress(EOFError, ConnectionError):
            self.connection.send(request)
            # The function's own children may hold the pipes open after it has died.
            while (ready := wait([output, self.connection], 1)) or self.child.poll() is None:
                more = os.read(output, 1 << 16) if output in ready else b""
                printed = (printed + more)[-_KEPT_BYTES:]
                if self.connection in ready:
                    return self.connection.recv()
                if self.child.poll() is not None:
                    break
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        self.end()
        return Outcome({}, error=_cause_of_death(self.child.returncode, printed))

    def end(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        with self.child, self.connection, self._lifeline:
            pass


_running: list[_Process] = []


def call_function(trial: Trial, files: Mapping[str, bytes], device: str) -> Outcome:
    function = trial.curve.function
    assert function
    if not _running:
        _running.append(_Process(function.folder))
    config = function.config(trial.lr, trial.seed, trial.curve.memory, device)
    outcome = _running[0].call((function.user_code, files[function.user_code.hash], config))
    # After some CUDA errors, every later call in the process would fail.
    if _running[0].child.poll() is not None or (outcome.error and device != "cpu"):
        end_function_process()
    return outcome


def end_function_process() -> None:
    while _running:
        _running.pop().end()


def _cause_of_death(status: int, printed: bytes) -> str:
    cause = f"Its process exited with status {status}."
    if status < 0:
        cause = f"Its process was ended by {signal.Signals(-status).name}."
        cause += " The machine may have run out of memory." * (-status == signal.SIGKILL)
    lines = printed.decode(errors="replace").strip().splitlines()
    return f"{cause} It last printed: {lines[-1][-200:]}" if lines else cause
