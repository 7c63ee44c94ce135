"""The real command line, in a process of its own."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "explorer"]


def start(folder, *arguments, under=(), **environment):
    return subprocess.Popen(
        [*under, *COMMAND, *map(str, arguments)],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
        # A run in a shell's background ignores Ctrl-C, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=480)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run(folder, *arguments, **environment):
    return finish(start(folder, *arguments, **environment))


def python(folder, code):
    """Run code that has no file, as a notebook does, and return what it prints."""
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, timeout=480
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def scratch_of(process):
    """The folder of a sweep's own Ray."""

    def cleaners():
        with suppress(psutil.Error):
            lines = [child.cmdline() for child in descendants(process)]
            return [line for line in lines if any(word.endswith("scratch.py") for word in line)]

    return Path(wait_for(cleaners)[0][-1])


def training_among(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] * ("Trainable.train" in " ".join(process.cmdline()))
    return found


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def append_to_package(folder, code):
    """Add a line to the `version.py` of the copy of Explorer that is in this folder."""
    file = folder / "explorer/version.py"
    file.write_text(f"{file.read_text('utf-8')}{code}\n", "utf-8")


def forbidding(folder, *modules):
    """An environment in which importing any of these modules is an error."""
    for module in modules:
        (folder / f"{module}.py").write_text(f"raise SystemExit('imported {module}')")
    return {"PYTHONPATH": str(folder)}
