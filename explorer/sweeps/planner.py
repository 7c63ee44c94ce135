"""Cutting the missing trials into packs, one at a time, as workers ask for them."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from explorer.space import Trial
from explorer.sweeps.missing import Shape
from explorer.sweeps.rows import Rows
from explorer.training.cost import Cost, estimate_cost

# On a CPU core. A longer pack is no faster, and more is lost with it if its worker dies.
LONGEST_PACK_SECONDS = 20.0
# A pack holds enough trials that its steps' fixed cost is at most this share of their work.
OVERHEAD = 0.1
LARGEST_PACK = 4096
# On a card, by the same estimate for one core. A spot machine must live to deliver its pack.
LONGEST_CARD_PACK_SECONDS = 1000.0
# A sweep is given up only after this many failed packs, at least one of each shape.
HOPELESS_PACKS = 3


@dataclass(frozen=True)
class Capacity:
    """Who is asking for a pack."""

    workers: int
    device: str
    pack_bytes: int


@dataclass(eq=False)
class _Queue:
    shape: Shape
    cost: Cost
    left: int
    trials: Iterator[Trial]
    has_failed: bool = False


class Planner:
    """Slow trials go first, and packs shrink towards the end, so that workers finish together."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        queues = (
            _Queue(
                shape,
                estimate_cost(shape.curves[0], shape.space.files, shape.errand),
                shape.missing,
                shape.trials(),
            )
            for shape in shapes
        )
        self._queues = deque(sorted(queues, key=lambda queue: -queue.cost.trial_seconds))
        self._seconds_left = sum(queue.left * queue.cost.trial_seconds for queue in self._queues)
        self._seconds = self._seconds_left
        self._seconds_done = 0.0
        self._queue_of = {
            (curve.id, queue.shape.errand): queue
            for queue in self._queues
            for curve in queue.shape.curves
        }
        # Counted only while nothing has succeeded.
        self._failed_packs: int | None = 0

    @property
    def share_left(self) -> float:
        """The share of the work, by its estimated time, whose results have not come back."""
        return max(1 - self._seconds_done / self._seconds, 0.0)

    @property
    def is_hopeless(self) -> bool:
        """Whether work is left, though nothing has succeeded and every shape has been tried."""
        enough = (self._failed_packs or 0) >= HOPELESS_PACKS
        return enough and self.has_work and all(queue.has_failed for queue in self._queues)

    def seconds_of(self, pack: Sequence[Trial]) -> float:
        """The estimated time on one core."""
        return self._queue_of[pack[0].curve.id, pack[0].errand].cost.seconds(len(pack))

    def tell(self, pack: Sequence[Trial], parts: Sequence[Rows]) -> None:
        """Take note of a finished pack."""
        queue = self._queue_of[pack[0].curve.id, pack[0].errand]
        self._seconds_done += len(pack) * queue.cost.trial_seconds
        if self._failed_packs is None or any(rows.error is None for rows in parts):
            self._failed_packs = None
            return
        # The other shapes go first, to find out soon whether anything works.
        self._failed_packs, queue.has_failed = self._failed_packs + 1, True
        if queue in self._queues:
            self._queues.remove(queue)
            self._queues.append(queue)

    @property
    def has_work(self) -> bool:
        return bool(self._queues)

    def next_pack(self, capacity: Capacity) -> list[Trial]:
        """Return the next trials to train together; none once all are handed out."""
        if not self._queues:
            return []
        queue = self._queues[0]
        size = _pack_size(queue, queue.left, self._seconds_left, capacity)
        queue.left -= size
        self._seconds_left -= size * queue.cost.trial_seconds
        if not queue.left:
            self._queues.popleft()
        return list(itertools.islice(queue.trials, size))

    def forecast(self, capacity: Capacity) -> Iterator[tuple[Shape, Cost, int]]:
        """Yield the size of each pack that `next_pack` would cut, without building its trials."""
        seconds_left = self._seconds_left
        for queue in self._queues:
            left = queue.left
            while left:
                size = _pack_size(queue, left, seconds_left, capacity)
                left, seconds_left = left - size, seconds_left - size * queue.cost.trial_seconds
                yield queue.shape, queue.cost, size


def _pack_size(queue: _Queue, left: int, seconds_left: float, capacity: Capacity) -> int:
    cost, shape = queue.cost, queue.shape
    # One worker's fair share of all that is left, in trials of this shape.
    share = max(seconds_left / cost.trial_seconds, left) / capacity.workers
    if capacity.device == "cuda":
        # A card takes hardly longer for many trials than for a few.
        wanted = max(min(share, LONGEST_CARD_PACK_SECONDS / cost.trial_seconds), 256)
    else:
        efficient = cost.pack_seconds / (OVERHEAD * cost.trial_seconds)
        brief = LONGEST_PACK_SECONDS / cost.trial_seconds
        # Below a few times the fixed cost, splitting the last packs would gain nothing.
        worthwhile = max(share, OVERHEAD * efficient)
        wanted = min(max(efficient / 2, min(efficient, brief, share / 2)), worthwhile)
    fitting = cost.trials_within(capacity.pack_bytes, shape.trials_per_seed)
    size = min(math.ceil(wanted), fitting, LARGEST_PACK)
    return math.ceil(left / math.ceil(left / size))  # even packs, with no small one at the end
