"""The driver's side of a sweep: it assigns packs to workers, retries lost ones and stores rows."""

import json
import math
import time
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import polars as pl

from explorer.errors import DeviceLost, ExplorerError, PathFailed
from explorer.execution.progress import SweepProgress
from explorer.execution.rows import rows_of
from explorer.execution.scripts.outcome import TIMED_OUT
from explorer.execution.scripts.worker import Allowance
from explorer.planning.editions import Edited, Editions
from explorer.planning.pending import pack_key
from explorer.planning.planner import Capacity, Planner
from explorer.space import Trial
from explorer.store.rows import Rows
from explorer.store.writer import Writer
from explorer.training.device import PATHS, fallback_note, safer_path, safest
from explorer.training.recovery import by_curve, halves

ATTEMPTS = 3
# A pack's default time limit is ten minutes plus 20 times its estimate, times 4 at each retry.
_GRACE_SECONDS, _SLOWNESS, _PATIENCE = 600, 20, 4
# A script's own worker ends it on time. This much later, that worker counts as hung too.
_SCRIPT_GRACE_SECONDS = 60


@dataclass(frozen=True)
class _Assignment:
    trials: Sequence[Trial]
    attempt: int = 1
    started: float = 0.0
    # The planner's estimate of its time.
    seconds: float = 0.0
    # The fastest of `device.PATHS` that it may take, and whether it does so on a GPU.
    path: str = PATHS[0]
    is_gpu: bool = False
    # The path on which it has met a fault.
    faulty_path: str | None = None


class Dispatcher:
    """Works with any executor, which names its workers and reports their events by method calls."""

    def __init__(
        self,
        planner: Planner,
        writer: Writer,
        progress: SweepProgress,
        pack_timeout: float | None = None,
        editions: Editions | None = None,
        allowed: Allowance | None = None,
    ) -> None:
        self._planner, self._writer, self._progress = planner, writer, progress
        self._pack_timeout, self._editions, self._allowed = pack_timeout, editions, allowed
        self._running: dict[str, _Assignment] = {}
        self._retries: deque[_Assignment] = deque()
        self._started: set[str] = set()
        self._failed_starts = 0
        # The shapes of pack, each with a path on which one has been trained.
        self._proven: set[tuple[Hashable, str]] = set()
        # For each curve of a user's script, the longest time that a trial took to complete.
        self._longest_call: dict[str, float] = {}

    @property
    def finished(self) -> bool:
        return not (self._running or self._retries or self._planner.has_work)

    def demand(self, capacity: Capacity, most: int) -> int:
        """How many workers could be busy now, up to `most`."""
        waiting = sum(1 for _ in islice(self._planner.preview_packs(capacity), most))
        return min(len(self._running) + len(self._retries) + waiting, most)

    def assign(self, worker: str, capacity: Capacity) -> Sequence[Trial]:
        """Return the worker's next pack, which is empty if there is nothing to do now."""
        self._writer.check()
        self._started.add(worker)
        work = (
            self._retries.popleft()
            if self._retries
            else _Assignment(self._planner.next_pack(capacity))
        )
        if not work.trials:
            return work.trials
        path = safest(work.path, self._planner.path_of(work.trials, capacity))
        capacity = replace(capacity, kernels=path)
        count = len(work.trials)
        if work.faulty_path and (size := self._planner.size_of(work.trials, capacity)) < count:
            self._retries.appendleft(replace(work, trials=work.trials[size:]))
            work = replace(work, trials=work.trials[:size])
        seconds, is_gpu = self._planner.seconds_of(work.trials, capacity), capacity.device != "cpu"
        self._running[worker] = replace(
            work, started=time.monotonic(), seconds=seconds, path=path, is_gpu=is_gpu
        )
        return work.trials

    def path_of(self, worker: str) -> str:
        """The fastest path on which the worker may train the pack that it was given."""
        return self._running[worker].path if worker in self._running else PATHS[0]

    def allowance_of(self, worker: str) -> Allowance | None:
        """What the worker's trial may use, if it is a script's."""
        if not (self._allowed and (work := self._running.get(worker))):
            return None
        return self._allowed._replace(seconds=self._limit(work))

    def receive(self, worker: str, rows: list[Rows], notes: set[str]) -> None:
        self._progress.show(notes)
        self._failed_starts = 0
        if finished := self._running.pop(worker, None):
            curve, seconds = finished.trials[0].curve, time.monotonic() - finished.started
            name, workers = curve.architecture.name, len(self._started)
            self._progress.pace.add(worker, name, finished.seconds, seconds, workers)
            completed = sum(part.statuses["completed"] for part in rows)
            if completed and curve.script:
                self._longest_call[curve.id] = max(self._longest_call.get(curve.id, 0), seconds)
            elif completed and finished.is_gpu:
                self._planner.note_gpu_time(finished.trials[0], finished.path, completed, seconds)
            if any(part.error is None for part in rows):
                self._note_path(finished)
            self._finish(finished.trials, rows)

    def fail_path(self, worker: str, fault: PathFailed) -> None:
        """Handle a fault of a GPU's kernels or graph. The pack runs again, on a safer path."""
        lost = self._running[worker]
        curve = lost.trials[0].curve
        if (path := fault.path or safer_path(curve, lost.path)) is None:
            self.lose(worker, str(fault))
            return
        self._progress.show({fallback_note(curve, str(fault), path)})
        if isinstance(fault, DeviceLost):
            self._started.discard(worker)
        del self._running[worker]
        self._retries.append(replace(lost, path=path, faulty_path=lost.path))

    def _note_path(self, trained: _Assignment) -> None:
        """Later packs skip a faulty path, unless it has worked: then one GPU may be to blame."""
        shape = pack_key(trained.trials[0])
        self._proven.add((shape, trained.path))
        if trained.faulty_path and (shape, trained.faulty_path) not in self._proven:
            self._planner.restrict(trained.trials, trained.path)

    def lose(self, worker: str, cause: str) -> None:
        """Handle a dead or hung worker. Its pack is retried in halves, to isolate a bad trial."""
        lost = self._running.pop(worker, None)
        had_started = worker in self._started
        self._started.discard(worker)
        if lost is None:
            self._failed_starts += not had_started
            if self._failed_starts >= ATTEMPTS and not self._running:
                raise ExplorerError(
                    "Workers cannot start. Check that every node has this version of Explorer. "
                    f"The last one said:\n{cause}"
                )
        elif cause == TIMED_OUT and lost.trials[0].curve.script:
            self._finish(lost.trials, [rows_of(lost.trials, cause)])
        elif len(curves := by_curve(lost.trials)) > 1:
            for part in halves(curves):
                self._retries.append(replace(lost, trials=[t for each in part for t in each]))
        elif lost.attempt < ATTEMPTS:
            # A GPU's kernels may be what kills the worker, so the last attempt does without them.
            is_plain = lost.is_gpu and lost.attempt + 1 == ATTEMPTS and cause != TIMED_OUT
            again = replace(
                lost, attempt=lost.attempt + 1, path="reference" if is_plain else lost.path
            )
            self._retries += (replace(again, trials=part) for part in halves(lost.trials))
        else:
            error = f"Its pack was lost {ATTEMPTS} times: {cause.strip().splitlines()[-1]}"
            self._finish(lost.trials, [rows_of(lost.trials, error)])

    def overdue(self) -> dict[str, str]:
        """The workers whose packs have run past their time, each with the cause to record."""
        self._writer.check()
        now = time.monotonic()
        return {
            worker: TIMED_OUT
            for worker, work in self._running.items()
            if now - work.started
            > self._limit(work) + _SCRIPT_GRACE_SECONDS * bool(work.trials[0].curve.script)
        }

    def _limit(self, work: _Assignment) -> float:
        if self._pack_timeout:
            return self._pack_timeout
        curve = work.trials[0].curve
        expected = self._longest_call.get(curve.id, math.inf) if curve.script else work.seconds
        return (_GRACE_SECONDS + _SLOWNESS * expected) * _PATIENCE ** (work.attempt - 1)

    def _with_files(self, trials: Sequence[Trial], rows: Rows) -> Rows:
        """Add the files that the user's code read. If one was edited, the sweep stops."""
        if not (self._editions and rows.reads and "trials" in rows.tables):
            return rows
        codes, files = [part.user_code for part in trials[0].curve.own_parts], {}
        for code in codes:
            files[code.version], notes = self._editions.accept(code, rows.reads[code.hash])
            self._progress.show(notes)
        column = pl.lit(json.dumps(files)).alias("files_read")
        try:
            for code in codes if rows.error is None else ():
                self._editions.check(code, files[code.version])
        except Edited as edit:
            own = [trial for trial in trials if trial.id in rows.tables["trials"]["trial_id"]]
            failed = rows_of(own, str(edit)).tables["trials"]
            self._writer.add({"trials": failed.with_columns(column)})
            raise
        marked = rows.tables["trials"].with_columns(column)
        return replace(rows, tables=rows.tables | {"trials": marked})

    def _finish(self, trials: Sequence[Trial], parts: list[Rows]) -> None:
        for rows in parts:
            self._writer.add(self._with_files(trials, rows).tables)
        self._planner.tell(trials, parts)
        self._progress.total = self._planner.total
        for rows in parts:
            self._progress.add(rows.statuses, rows.error, self._planner.share_left)
        if self._planner.should_give_up:
            error = self._progress.errors.most_common(1)[0][0]
            raise ExplorerError(
                f"Every trial so far has failed, so the sweep stopped early. The usual cause:\n"
                f"{error}\nFix that, and run the same command again."
            )
