"""What a trial prints: a log of bounded size, and the metrics in it."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from explorer.execution.scripts.inside import MARK
from explorer.text.metrics import STEPS, metric_name, metrics_in, step_in

# The metrics that have columns of their own.
RESULTS = "loss", "accuracy", "train_loss", "initial_loss", "baseline_loss", "target_loss"
LOGGED = "train_loss", "grad_norm", "loss", "accuracy"

FIRST_BYTES, LAST_BYTES = 16_000, 48_000
_LONGEST_LINE = 64_000
_MOST_POINTS, _MOST_METRICS = 1000, 100
_LINE_END = re.compile(rb"[\r\n]")
_MESSAGE = re.compile(MARK + rb"(\{[^\n]*)\n")


class Series:
    """One metric by step. A long one keeps every 2nd, 4th, ... value, and always its last."""

    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []
        self._count, self._stride = 0, 1

    def add(self, step: int, value: float) -> None:
        if self.points and self._count % self._stride:
            self.points.pop()  # it was kept only for being the last
        # A script that resumes, or starts again, replaces what it had printed for later steps.
        while self.points and self.points[-1][0] >= step:
            self.points.pop()
        self.points.append((step, value))
        self._count += 1
        if len(self.points) > _MOST_POINTS and not self._count % self._stride:
            self.points, self._stride, self._count = self.points[::2], 2 * self._stride, 0


class Output:
    """`names` is the search space's `read`. With None, only messages are read, and no text."""

    def __init__(self, names: Mapping[str, str] | None) -> None:
        self.series: dict[str, Series] = {}
        # The last value of each metric.
        self.last: dict[str, float] = {}
        # Whether the latest loss of either kind was NaN or infinite, and from which step on.
        self.is_diverged = False
        self.diverged_step: int | None = None
        # A function's own account of how it ended.
        self.ending: dict[str, Any] = {}
        self._names, self._unfinished = names, b""
        self._first, self._last, self._left_out = b"", b"", 0

    def add(self, chunk: bytes) -> None:
        """An empty chunk ends the output."""
        data = self._unfinished + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        end = end if chunk and len(data) - end < _LONGEST_LINE else len(data)
        self._unfinished = data[end:]
        for index, part in enumerate(_MESSAGE.split(data[:end])):
            if index % 2:
                self._take_message(part)
                continue
            self._keep(part)
            for line in _LINE_END.split(part) if self._names is not None else ():
                self._take(metrics_in(line[:_LONGEST_LINE].decode(errors="replace")))

    @property
    def text(self) -> str:
        gap = b"\n[%s bytes left out]\n" % f"{self._left_out:,}".encode() if self._left_out else b""
        return (self._first + gap + self._last).decode(errors="replace")

    def saved(self) -> str:
        """What a later run of the trial goes on from."""
        points = {name: series.points for name, series in self.series.items()}
        return json.dumps([self.last, points])

    def resume(self, saved: str, log: bytes) -> None:
        self._keep(log + b"\n[The trial runs again.]\n")
        # A script that resumes from its last checkpoint may have nothing more to print.
        self.last, series = json.loads(saved)
        for name, points in series.items():
            for step, value in points:
                self.series.setdefault(name, Series()).add(step, value)

    def _keep(self, printed: bytes) -> None:
        room = FIRST_BYTES - len(self._first)
        self._first += printed[:room]
        rest = self._last + printed[room:]
        self._last = rest[-LAST_BYTES:]
        self._left_out += len(rest) - len(self._last)

    def _take_message(self, text: bytes) -> None:
        with suppress(ValueError, TypeError):  # only a stray mark in the output would cause these
            message = json.loads(text)
            if "row" in message:
                self._take({metric_name(name): value for name, value in message["row"].items()})
            elif "ending" in message:
                self.ending = message["ending"]

    def _take(self, printed: dict[str, float]) -> None:
        if not printed:
            return
        names = self._names or {}
        renamed = {words for name, words in names.items() if name != "initial_loss"}
        # A name that `read` has given to other words must not overwrite their values.
        metrics = {
            f"printed_{name}" if name in names else name: value
            for name, value in printed.items()
            if name not in renamed
        }
        metrics |= {name: printed[words] for name, words in names.items() if words in printed}
        step = step_in(metrics, ("step",) if "step" in names else STEPS)
        if "initial_loss" in metrics:
            self.last.setdefault("initial_loss", metrics.pop("initial_loss"))
        for name, value in metrics.items():
            has_room = name in (*RESULTS, *LOGGED, *names, *self.series)
            if step is not None and (has_room or len(self.series) < _MOST_METRICS):
                self.series.setdefault(name, Series()).add(step, value)
                has_room = True
            if has_room or name in self.last or len(self.last) < _MOST_METRICS:
                self.last[name] = value
        if losses := [metrics[name] for name in ("loss", "train_loss") if name in metrics]:
            was_diverged, self.is_diverged = self.is_diverged, not all(map(math.isfinite, losses))
            self.diverged_step = self.diverged_step if was_diverged and self.is_diverged else step
