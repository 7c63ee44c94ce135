"""A store's folder on a local or mounted file system."""

import os
from contextlib import suppress
from pathlib import Path

from explorer.catalog.values import user_path
from explorer.errors import InputError
from explorer.store.files import replace_file
from explorer.store.folder import Folder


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

    def trial_folders(self) -> Path:
        return self._root.resolve() / "trial_folders"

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
