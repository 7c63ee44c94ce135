"""The progress bar of a sweep, on standard error."""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

# Where no bar can be redrawn, as in a job's log, a line is printed this often.
LOG_SECONDS = 30.0
# Over a time this long, starting a worker and compiling its kernels are negligible.
SETTLED_SECONDS = 300.0


class Pace:
    """Estimates the time left without extrapolating the costs that are paid only once.

    These costs are starting the workers and compiling kernels. Compiling can make a worker's first
    pack of an architecture ten times as slow as its next.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._workers = 1
        # `_done` is the estimated seconds of all finished packs. The other two are the estimated
        # and measured seconds of only the packs that were not slowed by compiling.
        self._done = self._modelled = self._measured = 0.0

    def add(
        self, worker: str, architecture: str, modelled: float, measured: float, workers: int
    ) -> None:
        """Note a finished pack, and how many workers the sweep now has."""
        self._done, self._workers = self._done + modelled, max(workers, 1)
        if (worker, architecture) in self._seen or measured > SETTLED_SECONDS:
            self._modelled += modelled
            self._measured += measured
        self._seen.add((worker, architecture))

    def seconds_left(self, share_left: float, elapsed: float) -> float | None:
        """Return None while too little is known."""
        if self._modelled:
            steady = self._done * self._measured / self._modelled / self._workers
        elif share_left < 0.5 or elapsed > SETTLED_SECONDS:
            steady = elapsed
        else:
            return None
        return steady * share_left / max(1 - share_left, 1e-9)


class SweepProgress:
    """Counts the trials that a sweep stores, and shows the count if asked to."""

    def __init__(self, total: int, visible: bool, said: Iterable[str] = ()) -> None:
        self.total = total
        self.pace = Pace()
        self.statuses: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self._notes = set(said)
        self._started = self._logged = time.monotonic()
        self._console = Console(stderr=True, quiet=not visible)
        self._live = visible and (self._console.is_interactive or self._console.is_jupyter)
        text = TextColumn("{task.description}")
        self._bar = Progress(BarColumn(16), text, console=self._console, disable=not self._live)
        self._task = self._bar.add_task(f"0/{total:,} trials · starting workers", total=total)

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def show(self, notes: set[str]) -> None:
        """Log each of the workers' notes, unless it has been logged before."""
        for note in sorted(notes - self._notes):
            logging.getLogger("explorer").warning(note)
        self._notes |= notes

    def add(self, statuses: Counter[str], error: str | None, share_left: float) -> None:
        """Count finished trials. `share_left` is by time, not by count: slow trials run first."""
        self.statuses += statuses
        if error is not None:
            self.errors[error] += statuses.total()
        done, now = self.statuses.total(), time.monotonic()
        elapsed = now - self._started
        if done >= self.total:
            clock = f"took {_clock(elapsed)}"
        elif (left := self.pace.seconds_left(share_left, elapsed)) is None:
            clock = "warming up"
        else:
            clock = f"{_clock(left)} left"
        line = (
            f"{done:,}/{self.total:,} trials · {self.statuses['diverged']:,} diverged · "
            f"{self.statuses['failed']:,} failed · {done / elapsed:,.1f}/s · {clock}"
        )
        self._bar.update(self._task, completed=done, total=self.total, description=line)
        if not self._live and (now - self._logged > LOG_SECONDS or done == self.total):
            self._logged = now
            self._console.print(line, highlight=False, soft_wrap=True)


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(min(seconds, 1e9)))
