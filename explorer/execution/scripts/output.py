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
HELD_OUT = "val_loss", "valid_loss", "validation_loss", "eval_loss", "test_loss"

FIRST_BYTES, LAST_BYTES = 16_000, 48_000
_LONGEST_LINE = 64_000
_MOST_POINTS, _MOST_METRICS = 1000, 100
_LINE_END = re.compile(rb"[\r\n]")
_WARNING = re.compile(r":\d+: \w*Warning: ")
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
        # Whether the script ended well, and whether a traceback has followed its latest loss.
        self.is_finished = self.has_crashed = False
        # The latest step, the losses printed before any step, and whether a step has gone back.
        self._step: int | None = None
        self.losses_without_step, self.has_gone_back = 0, False
        self._previous_line = ""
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
                self._take_line(line[:_LONGEST_LINE].decode(errors="replace"))

    @property
    def text(self) -> str:
        gap = b"\n[%s bytes left out]\n" % f"{self._left_out:,}".encode() if self._left_out else b""
        return (self._first + gap + self._last).decode(errors="replace")

    def saved(self) -> str:
        """What a later run of the trial goes on from."""
        points = {name: series.points for name, series in self.series.items()}
        # A script that had finished may have nothing more to print. Any other must give its loss.
        last = {
            name: value for name, value in self.last.items() if self.is_finished or name != "loss"
        }
        return json.dumps([last, points])

    def resume(self, saved: str, log: bytes) -> None:
        self._keep(log + b"\n[The trial runs again.]\n")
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

    def _take_line(self, line: str) -> None:
        if line.startswith("Traceback (most recent call last)"):
            self.has_crashed |= not self._previous_line.startswith("Exception ")
        # Python quotes the source line of a warning and those of a traceback.
        is_quoted = self._previous_line.startswith("  File ") or _WARNING.search(
            self._previous_line
        )
        if not (line.startswith("  ") and is_quoted):
            self._take(metrics_in(line))
        self._previous_line = line or self._previous_line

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
        self.has_gone_back |= step is not None and step < (self._step or 0) and bool(metrics)
        self._step = self._step if step is None else step
        for name, value in metrics.items():
            has_room = name in (*RESULTS, *LOGGED, *names, *self.series)
            # An evaluation on a line of its own belongs to the latest step.
            is_row = step is not None or name in ("loss", "accuracy", *HELD_OUT)
            if is_row and self._step is not None and (has_room or len(self.series) < _MOST_METRICS):
                series = self.series.setdefault(name, Series())
                if step is not None or not series.points or series.points[-1][0] != self._step:
                    series.add(self._step, value)
                has_room = True
            if has_room or name in self.last or len(self.last) < _MOST_METRICS:
                self.last[name] = value
        if losses := [
            metrics[name] for name in ("loss", "train_loss", *HELD_OUT) if name in metrics
        ]:
            self._take_losses(losses, step, metrics.get("grad_norm", 0))

    def _take_losses(self, losses: list[float], step: int | None, grad_norm: float) -> None:
        self.has_crashed = False
        self.losses_without_step += self._step is None
        # The Trainer of transformers prints 0 for a loss that is NaN.
        is_broken = not all(map(math.isfinite, losses)) or (
            math.isnan(grad_norm) and not any(losses)
        )
        if is_broken and not self.is_diverged:
            self.is_diverged, self.diverged_step = True, self._step
        # Only a later step shows a recovery. A closing line may repeat the best loss so far.
        elif not is_broken and (step is not None or self._step is None):
            self.is_diverged = False
