"""Appending to a store from a thread, so that no worker waits for a disk or a network."""

import queue
import threading
from typing import Self

from explorer.custom.code.reads import UNOBSERVED_THREAD
from explorer.store.rows import Tables, stamped
from explorer.store.store import Store

# Past this many unwritten packs, the sweep waits for the store.
_BACKLOG = 1000


class Writer:
    """Packs that arrive during a write are batched into the next one, so slow storage keeps up."""

    def __init__(self, store: Store, sweep_id: str) -> None:
        self._store, self._sweep_id = store, sweep_id
        self._waiting: queue.Queue[Tables | None] = queue.Queue(_BACKLOG)
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._write_all, name=UNOBSERVED_THREAD, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """However the sweep ended, keep what its workers had delivered."""
        self._waiting.put(None)
        self._thread.join()
        self.check()

    def add(self, tables: Tables) -> None:
        self._waiting.put(stamped(tables, self._sweep_id))

    def check(self) -> None:
        """Raise the error of a write that failed."""
        if self._error is not None:
            raise self._error

    def _write_all(self) -> None:
        while True:
            batch = [self._waiting.get() for _ in range(max(self._waiting.qsize(), 1))]
            try:
                if self._error is None:
                    self._store.append([tables for tables in batch if tables])
            except Exception as error:
                self._error = error
            if batch[-1] is None:
                return
