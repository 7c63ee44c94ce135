"""The driver's side of a sweep: who trains which pack, and what becomes of the rows."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from explorer.errors import ExplorerError
from explorer.space import Trial
from explorer.store import Store
from explorer.sweeps.planner import Capacity, Planner
from explorer.sweeps.progress import Tally
from explorer.sweeps.rows import Rows, rows_of
from explorer.training.recovery import halves

ATTEMPTS = 3


@dataclass(frozen=True)
class _Assignment:
    trials: Sequence[Trial]
    attempt: int = 1


class Dispatcher:
    """Knows nothing of Ray: workers are names, and their news arrives as method calls."""

    def __init__(self, planner: Planner, store: Store, sweep_id: str, tally: Tally) -> None:
        self._planner, self._store, self._sweep_id = planner, store, sweep_id
        self._tally = tally
        self._running: dict[str, _Assignment] = {}
        self._retries: deque[_Assignment] = deque()
        self._unsaved: deque[Rows] = deque()
        self._lost_while_idle = 0

    @property
    def finished(self) -> bool:
        return not (self._running or self._retries or self._planner.has_work)

    def demand(self, capacity: Capacity) -> int:
        """How many workers could be busy now, up to as many as there may be."""
        waiting = sum(1 for _ in islice(self._planner.forecast(capacity), capacity.workers))
        return min(len(self._running) + len(self._retries) + waiting, capacity.workers)

    def assign(self, worker: str, capacity: Capacity) -> Sequence[Trial]:
        """Return the worker's next pack, which is empty if there is nothing to do now."""
        assignment = (
            self._retries.popleft()
            if self._retries
            else _Assignment(self._planner.next_pack(capacity))
        )
        if assignment.trials:
            self._running[worker] = assignment
        return assignment.trials

    def receive(self, worker: str, rows: list[Rows], notes: set[str]) -> None:
        self._tally.show(notes)
        if finished := self._running.pop(worker, None):
            self._planner.tell(finished.trials)
        self._unsaved.extend(rows)
        self._lost_while_idle = 0

    def lose(self, worker: str, cause: str) -> None:
        """A worker died. Its pack runs again in halves, in case it was killed for its size."""
        lost = self._running.pop(worker, None)
        if lost is None:
            self._lost_while_idle += 1
            if self._lost_while_idle >= ATTEMPTS and not self._running:
                raise ExplorerError(f"Workers cannot start. The last one said:\n{cause}")
        elif lost.attempt < ATTEMPTS:
            self._retries.extend(
                _Assignment(part, lost.attempt + 1) for part in halves(lost.trials)
            )
        else:
            self._planner.tell(lost.trials)
            summary = cause.strip().splitlines()[-1]
            self._unsaved.append(
                rows_of(lost.trials, f"Its worker died {ATTEMPTS} times: {summary}")
            )

    def save(self) -> None:
        """Write what has arrived. Called once workers have their next packs, so that none waits."""
        while self._unsaved:
            rows = self._unsaved[0]
            self._store.append(rows.tables, self._sweep_id)
            self._unsaved.popleft()
            self._tally.add(rows.statuses, rows.error, self._planner.share_left)
