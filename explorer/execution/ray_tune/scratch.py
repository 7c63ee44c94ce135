"""A scratch folder that is removed, with the processes that use it, even if its owner is killed.

Most of a local Ray dies with its driver, but its agents linger for a minute. So a small process
runs this file, waits for the driver's end of a pipe to close, and then cleans up.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # Ray's sockets live here, and a socket's path has room for only about 100 characters.
    short = "/tmp" if len(tempfile.gettempdir()) > 11 and os.name == "posix" else None
    folder = tempfile.mkdtemp(prefix="explorer-", dir=short)
    command = [sys.executable, "-P", __file__, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(folder)


def _uses(process: psutil.Process, session: str) -> bool:
    """Ray's servers have the session in their arguments. Its workers only have its files open."""
    words = process.cmdline()
    if words and words[0].startswith("ray::"):
        return any(file.path.startswith(session) for file in process.open_files())
    return any(f"={session}" in word for word in words)


def _clean_up(folder: str) -> None:
    users = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if _uses(process, f"{folder}/ray/session_"):
                users += [process, *process.children(recursive=True)]
    for process in users:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(users, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    _clean_up(sys.argv[1])
