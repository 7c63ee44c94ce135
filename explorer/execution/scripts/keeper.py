"""The process that runs a worker's trials, each in a fork of itself.

It outlives a killed worker just long enough to end the trial and all that the trial started.
"""

import ctypes
import gc
import importlib
import json
import os
import select
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil

from explorer.custom.code import reads, recording
from explorer.execution.scripts import trial
from explorer.execution.scripts.folders import TrialFolder
from explorer.execution.scripts.inside import FOLDER_VARIABLE
from explorer.execution.scripts.outcome import Outcome, outcome_of
from explorer.execution.scripts.output import Output
from explorer.execution.scripts.trial import Request

_PR_SET_CHILD_SUBREAPER = 36
# A script gets this long after SIGTERM, in which it may write a checkpoint.
_GRACE_SECONDS = 3
_SAVING_SECONDS = 1.0
# After a function has returned, its threads and `atexit` handlers get this long.
_EXITING_SECONDS = 30


def serve(descriptor: int) -> None:
    """Run each request that arrives, until the worker closes the connection or dies."""
    if os.fork():  # Ray kills a worker's own children, which would leave their children running
        os._exit(0)
    if sys.platform == "linux":  # so that even a daemon of the trial stays a descendant
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    del sys.argv[1:]
    worker = Connection(descriptor)
    # A scheduler sends SIGTERM to every process of a job. The worker's death is the signal here.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        while True:
            request: Request = worker.recv()
            try:
                outcome, imported = _run(request, worker)
            except OSError as error:
                outcome, imported = Outcome(error=f"OSError: {error}"), []
            worker.send(outcome)
            _import_beforehand(imported, request.config["device"])


def _import_beforehand(names: list[str], device: str) -> None:
    """Later trials then start with what the first one imported. None of it has yet been used."""
    if sys.platform == "linux":  # elsewhere, system libraries do not survive a fork
        # Importing torch's compiler may look at the GPU, after which no fork could use that.
        for name in names if device == "cpu" else [name for name in names if "." not in name]:
            importlib.import_module(name)
        gc.freeze()


def _run(request: Request, worker: Connection) -> tuple[Outcome, list[str]]:
    names = json.loads(request.parcel)["read"] if request.is_command else None
    folder, output = TrialFolder(Path(request.folder)), Output(names)
    with folder.opened(output, request.code.root):
        started = time.monotonic()
        printed, theirs = os.pipe()
        if not (pid := os.fork()):
            worker.close()
            os.close(printed)
            _start(request, folder, theirs)
        os.close(theirs)
        worker.send(pid)
        status = None
        try:
            status = _follow(pid, printed, worker, output, folder, started + request.limit)
        finally:
            _end_descendants(pid)
            while select.select([printed], [], [], 0)[0] and (chunk := os.read(printed, 1 << 16)):
                output.add(chunk)
            os.close(printed)
            output.add(b"")
            output.is_finished = status == 0 and not output.ending.get("error")
            folder.save(output)
        found = recording.recorded(str(folder.reads))
        outcome = outcome_of(request, output, status, time.monotonic() - started, found)
        if not outcome.error:
            folder.remove_if_empty()
    return outcome, output.ending.get("imported", [])


def _start(request: Request, folder: TrialFolder, printed: int) -> NoReturn:
    os.setsid()
    for stream in (1, 2):
        os.dup2(printed, stream)
    os.close(printed)
    for number in (signal.SIGTERM, *[signal.SIGPIPE] * request.is_command):
        signal.signal(number, signal.SIG_DFL)
    os.environ[FOLDER_VARIABLE] = str(folder.path)
    os.environ[reads.VARIABLE] = json.dumps([str(folder.reads), str(Path.cwd()), time.time()])
    (trial.become_command if request.is_command else trial.call_function)(request)


def _follow(
    pid: int, printed: int, worker: Connection, output: Output, folder: TrialFolder, deadline: float
) -> int | None:
    """Read the trial's output until it ends. Return its exit status, or None if it is overdue."""
    streams, saved, has_news = [printed, worker.fileno()], time.monotonic(), False
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if (now := time.monotonic()) > deadline:
            return None
        if output.ending:
            deadline = min(deadline, now + _EXITING_SECONDS)
        if has_news and now - saved > _SAVING_SECONDS:
            folder.save(output)
            saved, has_news = now, False
        # The trial's own children may hold the pipe open after it has ended.
        ready, _, _ = select.select(streams, [], [], 0.1 if printed in streams else 0.002)
        if worker.fileno() in ready:
            raise EOFError
        if ready and (chunk := os.read(printed, 1 << 16)):
            output.add(chunk)
            has_news = True
        elif ready:
            streams.remove(printed)
    return os.waitstatus_to_exitcode(ended[1])


def _end_descendants(group: int) -> None:
    number = signal.SIGTERM
    while True:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
        if not (living := psutil.Process().children(recursive=True)):
            return
        for process in living:
            with suppress(psutil.Error):
                process.send_signal(number)
        if (
            len(psutil.wait_procs(living, _GRACE_SECONDS)[1]) == len(living)
            and number == signal.SIGKILL
        ):
            return  # they are stuck in the kernel, or belong to another user
        number = signal.SIGKILL
