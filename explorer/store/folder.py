"""Listing, reading and writing a store's files, so that no reader sees a partly written file."""

import os
import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from explorer.catalog.values import user_path
from explorer.errors import ExplorerError, InputError
from explorer.store.files import STALE_SECONDS, replace_file
from explorer.store.schema import SCHEMAS

# The first release left out the prefix.
_UNFINISHED = re.compile(r"\.(explorer-)?[0-9a-f]{32}\.tmp")


def open_folder(location: str | Path) -> "Folder":
    if str(location).startswith("file://"):
        return LocalFolder(url2pathname(urlsplit(str(location)).path))
    if "://" not in str(location):
        return LocalFolder(location)
    from explorer.store.remote import RemoteFolder

    return RemoteFolder(str(location))


class Folder(ABC):
    # The location without credentials, for messages, and its last part, for a report's title.
    name: str
    title: str

    def files(self, part: str) -> list[str]:
        """Return the names in one subfolder, without hidden files such as unfinished writes.

        A listing is not atomic, so during `compact` it could miss both a file and its replacement.
        The folder is therefore listed until no file has disappeared since the previous listing.
        """
        names = set(self._list(part))
        while not names <= (names := set(self._list(part))):
            pass
        return sorted(name for name in names if not name.startswith("."))

    def write(self, part: str, name: str, data: bytes) -> None:
        try:
            self._write(part, name, data)
        except OSError as error:
            raise ExplorerError(
                f"Cannot write to the store {self.name}: {self.cause(error)}. What it holds is "
                "safe. Fix that, or choose another --store, and run the same command again."
            ) from None

    def remove_stale(self) -> None:
        """Remove the unfinished files of killed writers, as far as this user is allowed to."""
        for part in (*SCHEMAS, "sweeps"):
            with suppress(OSError, InputError):
                for name in filter(_UNFINISHED.fullmatch, self._list(part)):
                    if time.time() - self._modified(part, name) > STALE_SECONDS:
                        self.delete(part, [name])

    def require_lasting(self) -> None:  # noqa: B027 (only a local folder can be temporary)
        """Refuse a place that is known to be deleted when the program ends."""

    def cause(self, error: OSError) -> str:
        return error.strerror or str(error)

    def sources(self, part: str, names: list[str]) -> list[str] | list[bytes]:
        """Files for polars to scan. It cannot fetch remote ones, lacking pyarrow's credentials."""
        return self.read(part, names)

    @abstractmethod
    def sizes(self, part: str) -> dict[str, int]:
        """The bytes in each file of a subfolder."""

    @abstractmethod
    def read(self, part: str, names: list[str]) -> list[bytes]: ...

    @abstractmethod
    def delete(self, part: str, names: list[str]) -> None:
        """Remove these files, if they are still there."""

    @abstractmethod
    def _list(self, part: str) -> list[str]: ...

    @abstractmethod
    def _modified(self, part: str, name: str) -> float:
        """When a file was last written, in seconds since the epoch."""

    @abstractmethod
    def _write(self, part: str, name: str, data: bytes) -> None: ...


class LocalFolder(Folder):
    def __init__(self, location: str | Path) -> None:
        self.name = str(location)
        self._root = user_path(location).absolute()
        self.title = self._root.resolve().name or "store"

    def require_lasting(self) -> None:
        if "/runtime_resources/working_dir_files/" in self._root.resolve().as_posix():
            raise InputError(
                f"The store {self.name} would be in Ray's copy of the job's --working-dir, which "
                "Ray deletes after the job. Give --store an absolute path or a URI."
            )

    def sizes(self, part: str) -> dict[str, int]:
        found = {}
        for name in self._list(part):
            with suppress(FileNotFoundError):  # renamed by a writer, or merged, since the listing
                found[name] = (self._root / part / name).stat().st_size
        return found

    def read(self, part: str, names: list[str]) -> list[bytes]:
        return [(self._root / part / name).read_bytes() for name in names]

    def sources(self, part: str, names: list[str]) -> list[str]:
        folder = self._root / part
        return [f"{folder}/{name}" for name in names]

    def delete(self, part: str, names: list[str]) -> None:
        # The file that replaces these must be on disk, under its final name, before they go.
        folder = os.open(self._root / part, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        for name in names:
            (self._root / part / name).unlink(missing_ok=True)

    def _list(self, part: str) -> list[str]:
        try:
            return os.listdir(self._root / part)  # noqa: PTH208 (thousands of Paths are slow)
        except FileNotFoundError:
            return []
        except NotADirectoryError:
            raise InputError(f"{self.name} cannot be a store: a file is in the way.") from None
        except OSError as error:
            raise InputError(f"Cannot list {self._root / part}: {error.strerror}.") from None

    def _modified(self, part: str, name: str) -> float:
        return (self._root / part / name).stat().st_mtime

    def _write(self, part: str, name: str, data: bytes) -> None:
        (self._root / part).mkdir(parents=True, exist_ok=True)
        replace_file(self._root / part / name, data)
