"""Writing a file so that a full disk or a killed process leaves the old one whole."""

import errno
import os
import re
import stat
import time
import uuid
from contextlib import suppress
from pathlib import Path

# No write takes this long, so an unfinished file of this age was left by a killed process.
STALE_SECONDS = 3600
UNFINISHED_NAME = re.compile(r"\.explorer-[0-9a-f]{32}\.tmp")


def unfinished_name() -> str:
    return f".explorer-{uuid.uuid4().hex}.tmp"


def replace_file(path: Path, data: bytes) -> None:
    """Write beside `path` and rename, keeping the permissions and owner of a file that is there."""
    unfinished = path.with_name(unfinished_name())
    try:
        with unfinished.open("xb") as file:
            with suppress(OSError):  # there is no old file, or its file system has no owners
                old = path.stat()
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fchown(file.fileno(), -1, old.st_gid)
                os.fchown(file.fileno(), old.st_uid, -1)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # otherwise a power cut could leave an empty file
        try:
            unfinished.replace(path)
        except FileNotFoundError:
            # This process was paused for so long that another removed the file as stale.
            replace_file(path, data)
    finally:
        unfinished.unlink(missing_ok=True)


def write_file(path: Path, data: bytes) -> None:
    """Write to a path that a user gave, which may be a link, a pipe or a device."""
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
        return
    path = Path(os.path.realpath(path))
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in path.parent.glob(".explorer-*.tmp"):
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > STALE_SECONDS:
                left.unlink()
    try:
        replace_file(path, data)
    except OSError as error:
        # The folder may be read-only, or the file may be mounted into a container on its own.
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
            raise
        if not path.is_file():
            raise
        _overwrite(path, data)


def _is_stream(path: Path) -> bool:
    """Whether a path is a pipe, a device or an open descriptor, such as /dev/stdout."""
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode):
            return True
    while not re.fullmatch(r"/dev/fd|/proc/.+/fd", os.path.realpath(path.parent)):
        if not path.is_symlink():
            return False
        path = path.parent / path.readlink()
    return True


def _overwrite(path: Path, data: bytes) -> None:
    """Write in place. The file grows first, so that a full disk fails before any data is lost."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data[size:])
    except OSError:
        os.truncate(path, size)
        raise
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
