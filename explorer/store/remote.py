"""A folder on object storage, or on any other file system that pyarrow has a URI for."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow
from pyarrow import fs

from explorer.errors import InputError
from explorer.store.files import unfinished_name
from explorer.store.folder import Folder
from explorer.text.uris import scrubbed, without_credentials

_REQUESTS_AT_ONCE = 16
# On these file systems an object appears only once it is completely written.
_ATOMIC = ("s3", "gcs")
_FIRST_ANSWER_SECONDS = 3
_GOOGLE_LOGIN = (
    " `gcloud auth application-default login` or GOOGLE_APPLICATION_CREDENTIALS supplies them."
)


class RemoteFolder(Folder):
    def __init__(self, uri: str) -> None:
        self._uri, self.name = uri, without_credentials(uri)
        if uri.startswith("s3://") and "allow_delayed_open" not in uri:
            # A small file then takes one request, where a multipart upload takes three.
            uri = _with_option(uri, "allow_delayed_open=true")
        try:
            self._system, root = fs.FileSystem.from_uri(uri)
        except (pyarrow.ArrowException, OSError, ValueError, ImportError) as error:
            cause = scrubbed(str(error).replace(uri, self._uri), self._uri).rstrip(".")
            raise InputError(
                f"Cannot open the store {self.name}: {cause}. Give a folder, or a URI such as "
                "s3://bucket/folder, with any / in a password written as %2F."
            ) from None
        self._root = root.rstrip("/")
        self.title = self._root.rpartition("/")[2] or "store"
        if self._system.type_name == "gcs" and "retry_limit_seconds" not in uri:
            # Google's client retries for 15 minutes, even if it has no credentials. That patience
            # suits a running sweep, so only this first request is made without it.
            brief = _with_option(uri, f"retry_limit_seconds={_FIRST_ANSWER_SECONDS}")
            self._listing(fs.FileSystem.from_uri(brief)[0], "sweeps")

    def cause(self, error: OSError) -> str:
        return scrubbed(str(error), self._uri).rstrip(".")

    def sizes(self, part: str) -> dict[str, int]:
        return {info.base_name: info.size or 0 for info in self._listing(self._system, part)}

    def read(self, part: str, names: list[str]) -> list[bytes]:
        def fetch(name: str) -> bytes:
            with self._system.open_input_file(f"{self._root}/{part}/{name}") as file:
                return bytes(file.read())

        pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        try:
            return list(pool.map(fetch, names))
        except FileNotFoundError:
            raise
        except OSError as error:
            raise self._unreachable(error) from None
        finally:
            pool.shutdown(cancel_futures=True)

    def delete(self, part: str, names: list[str]) -> None:
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self._system.delete_file(f"{self._root}/{part}/{name}")

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(remove, names))

    def _listing(self, system: fs.FileSystem, part: str) -> list[fs.FileInfo]:
        try:
            return system.get_file_info(
                fs.FileSelector(f"{self._root}/{part}", allow_not_found=True)
            )
        except OSError as error:
            raise self._unreachable(error) from None

    def _list(self, part: str) -> list[str]:
        # On Azure, the target of a copy is listed as empty until the copy is complete.
        is_azure = self._system.type_name == "abfs"
        return [
            name
            for name, size in self.sizes(part).items()
            if size or name.startswith(".") or not is_azure
        ]

    def _modified(self, part: str, name: str) -> float:
        modified = self._system.get_file_info(f"{self._root}/{part}/{name}").mtime
        return modified.timestamp() if modified else time.time()

    def _write(self, part: str, name: str, data: bytes) -> None:
        folder = f"{self._root}/{part}"
        if self._system.type_name in _ATOMIC:
            self._upload(f"{folder}/{name}", data)
            return
        self._system.create_dir(folder)
        for is_last_try in (False, True):
            unfinished = f"{folder}/{unfinished_name()}"
            try:
                self._upload(unfinished, data)
                self._rename(unfinished, f"{folder}/{name}")
                return
            except OSError:
                # During a long pause, another process may have removed the file as stale.
                with suppress(OSError):
                    self._system.delete_file(unfinished)
                if is_last_try:
                    raise

    def _upload(self, path: str, data: bytes) -> None:
        with self._system.open_output_stream(path, compression=None) as file:
            file.write(data)

    def _rename(self, source: str, target: str) -> None:
        try:
            self._system.move(source, target)
        except NotImplementedError:
            # Azure cannot move without a hierarchical namespace. Uploading straight to the target
            # would empty it first, so that a killed sweep would lose its manifest.
            self._system.copy_file(source, target)
            with suppress(OSError):  # the rows are safe, and `remove_stale` will try again
                self._system.delete_file(source)

    def _unreachable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot read the store {self.name}: {self.cause(error)}. Check its address, the "
            f"network and your credentials.{_GOOGLE_LOGIN * (self._system.type_name == 'gcs')}"
        )


def _with_option(uri: str, option: str) -> str:
    return f"{uri}{'&' if '?' in uri else '?'}{option}"
