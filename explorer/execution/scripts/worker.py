"""A worker's handle on the keeper, which runs its scripts."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import NamedTuple

from explorer.custom.code.script import Command
from explorer.execution.scripts.outcome import Outcome
from explorer.execution.scripts.trial import Request
from explorer.space import Trial

# A function imports what this process would. The programs that a trial starts keep their own path.
_SERVE = (
    "import sys; sys.path[:] = sys.argv[2:]; from explorer.execution.scripts.keeper import serve; "
    "serve(int(sys.argv[1]))"
)
_CLOSING_SECONDS = 10


class Allowance(NamedTuple):
    """What a script's trial may use: a folder under `folders`, cores and seconds."""

    folders: str
    cores: int = 1
    seconds: float = float("inf")


class _Keeper:
    def __init__(self, folder: str, cores: int) -> None:
        self._connection, theirs = Pipe()
        path = [*(str(Path(entry).absolute()) for entry in sys.path), folder]
        settings = {"OMP_NUM_THREADS": str(cores)} | os.environ
        # A line that is wrapped could part a name from its number.
        settings |= {"PYTHONUNBUFFERED": "1", "COLUMNS": "400"}
        with theirs:
            subprocess.run(
                [sys.executable, "-P", "-c", _SERVE, str(theirs.fileno()), *path],
                cwd=folder if Path(folder).is_dir() else None,
                env=settings,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def run(self, request: Request) -> Outcome | None:
        """Return None if the keeper has died."""
        answer = None
        with suppress(EOFError, ConnectionError):
            self._connection.send(request)
            # The id of the trial's process comes first.
            while not isinstance(answer, Outcome):
                # Once polars has been imported, Ctrl-C no longer interrupts a plain read.
                answer = self._connection.recv() if self._connection.poll(1) else answer
            return answer
        with suppress(ProcessLookupError, TypeError):
            os.killpg(answer, signal.SIGKILL)  # type: ignore[arg-type]
        return None

    def close(self) -> None:
        """Wait until it has ended any trial, and then itself."""
        end = socket.socket(fileno=os.dup(self._connection.fileno()))
        with self._connection, end, suppress(OSError):
            end.shutdown(socket.SHUT_WR)
            end.settimeout(_CLOSING_SECONDS)
            while end.recv(1 << 16):
                pass


# Each script has its own, which imports what that script needs.
_keepers: dict[str, _Keeper] = {}


def run_script(
    trial: Trial, files: Mapping[str, bytes], device: str, allowed: Allowance
) -> Outcome:
    script = trial.curve.script
    assert script
    code, is_command = script.user_code, isinstance(script, Command)
    if is_command and not Path(code.root).is_dir():
        return Outcome(
            error=f"The node {socket.gethostname()} has no folder {code.root}, in which the "
            "command runs. Put the project at that path on every node, or on a shared disk."
        )
    if code.hash not in _keepers:
        _keepers[code.hash] = _Keeper(code.root, allowed.cores)
    folder = str(Path(allowed.folders, trial.id))
    config = trial.config(device)
    request = Request(code, files[code.hash], is_command, config, folder, allowed.seconds)
    if (outcome := _keepers[code.hash].run(request)) is None:
        _keepers.pop(code.hash).close()
    return outcome or Outcome(error="The process that watched it died. Memory may have run out.")


def end_scripts() -> None:
    while _keepers:
        _keepers.popitem()[1].close()
