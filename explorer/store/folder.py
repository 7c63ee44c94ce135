"""Listing, reading and writing a store's files, so that no reader sees a partly written file."""

import re
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from explorer.errors import ExplorerError, InputError
from explorer.store.files import STALE_SECONDS, UNFINISHED_NAME
from explorer.store.schema import SCHEMAS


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

    def remove_stale(self, unfinished: re.Pattern[str] = UNFINISHED_NAME) -> None:
        """Remove the unfinished files of killed writers, as far as this user is allowed to."""
        for part in (*SCHEMAS, "sweeps"):
            with suppress(OSError, InputError):
                for name in filter(unfinished.fullmatch, self._list(part)):
                    if time.time() - self._modified(part, name) > STALE_SECONDS:
                        self.delete(part, [name])

    def require_lasting(self) -> None:  # noqa: B027 (only a local folder can be temporary)
        """Refuse a place that is known to be deleted when the program ends."""

    def trial_folders(self) -> Path:
        """Where scripts keep their trials' folders. They need a disk, whatever the store is on."""
        return Path("runs", self.title, "trial_folders").absolute()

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
