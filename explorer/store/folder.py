"""Whole files in a folder: listed, read, and written so that no reader sees half of one."""

import os
import uuid
from pathlib import Path

from explorer.catalog.values import user_path
from explorer.errors import ExplorerError, InputError


class Folder:
    def __init__(self, location: str | Path) -> None:
        if "://" in str(location):
            raise InputError("A store is a folder on this machine. Give its path, not a URI.")
        self.name = str(location)
        self._root = user_path(location).absolute()
        self.title = self._root.resolve().name or "store"

    def files(self, part: str) -> list[str]:
        """Return the paths in one subfolder. Hidden files are unfinished, or the system's."""
        folder = self._root / part
        try:
            names = os.listdir(folder)  # noqa: PTH208 (thousands of Path objects are slow)
        except FileNotFoundError:
            return []
        except NotADirectoryError:
            raise InputError(f"{self.name} cannot be a store: a file is in the way.") from None
        except OSError as error:
            raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
        return [f"{folder}/{name}" for name in sorted(names) if not name.startswith(".")]

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def write(self, part: str, name: str, data: bytes) -> None:
        folder = self._root / part
        unfinished = folder / f".{uuid.uuid4().hex}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                with unfinished.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())  # or a power cut could leave a named, empty file
                unfinished.replace(folder / name)
            finally:
                unfinished.unlink(missing_ok=True)
        except OSError as error:
            raise ExplorerError(
                f"Cannot write to the store {self.name}: {error.strerror}. What it holds is safe. "
                "Fix that, or choose another --store, and run the same command again."
            ) from None
