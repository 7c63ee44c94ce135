"""Telling the user why no node has come, in the words of Ray's autoscaler.

Only the autoscaler's log has the cause. Its events and `ray status` say no more than that a launch
has failed.
"""

import logging
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from explorer.execution.ray_tune.internals import HEAD, on_head

_ASK_EVERY_SECONDS = 5.0
_MOST_BYTES = 1 << 20
_FAILURE = re.compile(r"\s(?:ERROR \S+ -- |(?=Failed to launch ))(.*)")


class LaunchWatch:
    """Logs each failure of the autoscaler from now on, once."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._offset: int | None = None
        self._answer: Any = None
        self._asked_at = 0.0
        self._ask()

    def look(self) -> None:
        """Call this often. It never waits for the head."""
        if self._answer is None:
            if time.monotonic() - self._asked_at > _ASK_EVERY_SECONDS:
                self._ask()
        elif ray.wait([self._answer], timeout=0)[0]:
            with suppress(ray.exceptions.RayError):  # this must not cost a sweep its results
                self._offset, text = ray.get(self._answer)
                self._say(text)
            self._answer = None

    def _ask(self) -> None:
        def read(offset: int | None) -> tuple[int, str]:  # nested, so it is pickled by value
            if not log.exists():
                return 0, ""
            with log.open("rb") as file:
                start = file.seek(0, 2) if offset is None else file.seek(offset)
                lines = file.read(most).rpartition(b"\n")[0]
            return start + len(lines), lines.decode(errors="replace")

        head = next(node for node in ray.nodes() if HEAD in node["Resources"])
        log, most = Path(head["RayletSocketName"]).parents[1] / "logs/monitor.log", _MOST_BYTES
        self._answer = on_head(read, self._offset)
        self._asked_at = time.monotonic()

    def _say(self, text: str) -> None:
        for failure in _FAILURE.findall(text):
            # Counts, ids and times differ from one attempt to the next.
            if (kind := re.sub(r"[\w-]*\d[\w-]*", "", failure)) not in self._said:
                self._said.add(kind)
                logging.getLogger("explorer").warning(
                    f"Ray's autoscaler says: {failure.strip().rstrip('.')}. The sweep goes on, on "
                    "the nodes that do come. If the cause is a quota, ask for it to be raised."
                )
