"""Splitting the missing trials into packs, one at a time, as workers ask for them."""

import itertools
import math
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from explorer.planning.adaptive import advanced
from explorer.planning.missing import MissingWork
from explorer.planning.pending import PackGroup, group_for_packing, pack_key
from explorer.space import Trial
from explorer.store.rows import Rows
from explorer.training.cost import Cost, estimate_cost
from explorer.training.device import PATHS, safest

# The longest pack on a CPU core. A longer pack is no faster, and loses more if its worker dies.
LONGEST_PACK_SECONDS = 20.0
# A pack holds enough trials that its steps' fixed cost is at most this share of their work.
OVERHEAD = 0.1
LARGEST_PACK = 4096
# The longest pack on a GPU. A spot instance must survive until its pack ends.
LONGEST_GPU_PACK_SECONDS = 300.0
# A sweep stops early only after this many packs have failed, at least one from each group.
GIVE_UP_AFTER_PACKS = 3
# It never stops early during this many first rounds of tuning, since a later setting may work.
GIVE_UP_AFTER_ROUNDS = 10


@dataclass(frozen=True)
class Capacity:
    """The workers that packs are sized for: their number, their device and the memory of each."""

    workers: int
    device: str
    pack_bytes: int
    kernels: str = "auto"


@dataclass(eq=False)
class _Queue:
    group: PackGroup
    cost: Cost
    trials_per_seed: int
    left: int = 0
    waiting: deque[Iterator[Trial]] = field(default_factory=deque)
    has_failed: bool = False
    # Lowered when a pack of this group runs out of memory.
    most_trials: int = LARGEST_PACK
    # The fastest path that has not broken a GPU with a pack of this group.
    path: str = PATHS[0]

    def path_within(self, capacity: Capacity) -> str:
        return safest(self.path, capacity.kernels)

    def take(self, count: int) -> list[Trial]:
        self.left -= count
        taken: list[Trial] = []
        while True:
            taken += itertools.islice(self.waiting[0], count - len(taken))
            if len(taken) == count:
                return taken
            self.waiting.popleft()


class Planner:
    """Slow trials go first, and packs shrink towards the end, so that workers finish together."""

    def __init__(self, work: MissingWork) -> None:
        self._files = work.space.files
        self._queue_of: dict[Hashable, _Queue] = {}
        self._queues: deque[_Queue] = deque()
        self._seconds = self._seconds_left = self._seconds_done = 0.0
        # The number of trials handed out or waiting. Adaptive curves add to it.
        self.total = 0
        self._add(work.groups)
        # For each architecture and path on a GPU, its latest pack's time over the estimate.
        self._slowness: dict[tuple[str, str], float] = {}
        self._adaptive = work.adaptive_curves
        # This becomes None as soon as any trial has succeeded.
        self._failed_packs: int | None = None if work.stored else 0
        # A function's pack is one trial, and it may fail only at some lrs.
        each_lr = sum(len(work.space.lrs) for group in work.groups if group.curve.script)
        self._patience = GIVE_UP_AFTER_PACKS + each_lr
        self._untried = {
            member.curve.optimizer for group in work.groups for member in group.members
        }

    def _add(self, groups: Sequence[PackGroup]) -> None:
        for group in groups:
            key, size = pack_key(group), group.size
            if key not in self._queue_of:
                per_seed = -(-size // len(group.members[0].seeds))
                # Its curves cost the same, but for the memory that noise takes.
                curves = (pending.curve for pending in group.members)
                noisiest = max(curves, key=lambda curve: curve.optimizer.noise)
                cost = estimate_cost(noisiest, self._files, group.probe_request, per_seed)
                most = 1 if group.curve.script else LARGEST_PACK
                self._queue_of[key] = _Queue(group, cost, per_seed, most_trials=most)
            queue = self._queue_of[key]
            if not queue.left:
                self._queues.append(queue)
            queue.waiting.append(group.trials())
            queue.left, self.total = queue.left + size, self.total + size
            self._seconds += size * queue.cost.trial_seconds
            self._seconds_left += size * queue.cost.trial_seconds
        self._queues = deque(
            sorted(self._queues, key=lambda queue: (queue.has_failed, -queue.cost.trial_seconds))
        )

    @property
    def share_left(self) -> float:
        """The share of the work, by its estimated time, whose results have not come back."""
        return max(1 - self._seconds_done / self._seconds, 0.0)

    @property
    def should_give_up(self) -> bool:
        """Whether work is left, though every group and optimizer has failed and none succeeded."""
        enough = (self._failed_packs or 0) >= self._patience and not self._untried
        if not (enough and self.has_work and all(queue.has_failed for queue in self._queues)):
            return False
        rounds = (
            adaptive.pending.curve.round for adaptive in self._adaptive.values() if adaptive.pending
        )
        return not any(number and number <= GIVE_UP_AFTER_ROUNDS for number in rounds)

    def path_of(self, pack: Sequence[Trial], capacity: Capacity) -> str:
        return self._queue_of[pack_key(pack[0])].path_within(capacity)

    def restrict(self, pack: Sequence[Trial], path: str) -> None:
        """From now on, train packs of this shape on no faster path than this."""
        queue = self._queue_of[pack_key(pack[0])]
        queue.path = safest(queue.path, path)

    def seconds_of(self, pack: Sequence[Trial], capacity: Capacity) -> float:
        """The estimated time on one worker."""
        return self._cost(self._queue_of[pack_key(pack[0])], capacity).seconds(len(pack))

    def size_of(self, pack: Sequence[Trial], capacity: Capacity) -> int:
        """How many of a pack's trials one worker should take, after its path has changed."""
        queue = self._queue_of[pack_key(pack[0])]
        return _pack_size(queue, self._cost(queue, capacity), len(pack), math.inf, capacity)

    def note_gpu_time(self, trial: Trial, path: str, completed: int, seconds: float) -> None:
        """Correct the estimates by the time of a pack. Trials that diverged took little of it."""
        estimate = self._queue_of[pack_key(trial)].cost.on("cuda", path).seconds(completed)
        self._slowness[trial.curve.architecture.name, path] = seconds / estimate

    def _cost(self, queue: _Queue, capacity: Capacity) -> Cost:
        path = queue.path_within(capacity)
        cost = queue.cost.on(capacity.device, path)
        if capacity.device == "cpu":
            return cost
        slowness = self._slowness.get((queue.group.curve.architecture.name, path), 1.0)
        pack_seconds, trial_seconds = slowness * cost.pack_seconds, slowness * cost.trial_seconds
        return replace(cost, pack_seconds=pack_seconds, trial_seconds=trial_seconds)

    def tell(self, pack: Sequence[Trial], parts: Sequence[Rows]) -> None:
        """Take note of a finished pack."""
        queue = self._queue_of[pack_key(pack[0])]
        for too_many in filter(None, (rows.too_many for rows in parts)):
            queue.most_trials = min(queue.most_trials, too_many // 2)
        if self._adaptive:
            self._advance_adaptive_curves(pack, parts)
        self._seconds_done += len(pack) * queue.cost.trial_seconds
        if self._failed_packs is None or any(rows.error is None for rows in parts):
            self._failed_packs = None
            return
        self._untried -= {trial.curve.optimizer for trial in pack}
        # The other groups go first, to find out soon whether anything works.
        self._failed_packs, queue.has_failed = self._failed_packs + 1, True
        if queue in self._queues:
            self._queues.remove(queue)
            self._queues.append(queue)

    def _advance_adaptive_curves(self, pack: Sequence[Trial], parts: Sequence[Rows]) -> None:
        curves = {trial.curve.id: trial.curve for trial in pack}
        declared = {key: replace(curve, round=None).id for key, curve in curves.items()}
        ids = []
        for rows in (part.tables["trials"] for part in parts if "trials" in part.tables):
            for (curve_id,), own in rows.group_by("curve_id", maintain_order=True):
                if (key := declared[curve_id]) in self._adaptive:
                    self._adaptive[key].take(own)
                    ids.append(key)
        if wanted := advanced(ids, self._adaptive):
            self._add(group_for_packing(wanted))

    @property
    def has_work(self) -> bool:
        return bool(self._queues)

    def next_pack(self, capacity: Capacity) -> list[Trial]:
        """Return the next trials to train together; none once all are handed out."""
        if not self._queues:
            return []
        queue = self._queues[0]
        size = _pack_size(
            queue, self._cost(queue, capacity), queue.left, self._seconds_left, capacity
        )
        pack = queue.take(size)
        self._seconds_left -= size * queue.cost.trial_seconds
        if not queue.left:
            self._queues.popleft()
        return pack

    def preview_packs(self, capacity: Capacity) -> Iterator[tuple[PackGroup, Cost, int]]:
        """Yield the size of each pack that `next_pack` would cut, without building its trials."""
        seconds_left = self._seconds_left
        for queue in self._queues:
            left, cost = queue.left, self._cost(queue, capacity)
            while left:
                size = _pack_size(queue, cost, left, seconds_left, capacity)
                left, seconds_left = left - size, seconds_left - size * queue.cost.trial_seconds
                yield queue.group, cost, size


def _pack_size(
    queue: _Queue, cost: Cost, left: int, seconds_left: float, capacity: Capacity
) -> int:
    """`cost` is that on the workers' device, and `seconds_left` is in a CPU core's time."""
    # One worker's fair share of all that is left, in trials of this group.
    share = max(seconds_left / queue.cost.trial_seconds, left) / capacity.workers
    if capacity.device == "cuda":
        # So many trials take as long as the steps' fixed cost. Fewer would hardly be quicker.
        worthwhile = cost.pack_seconds / cost.trial_seconds
        brief = (LONGEST_GPU_PACK_SECONDS - cost.pack_seconds) / cost.trial_seconds
        wanted = max(math.floor(max(min(share, brief), worthwhile)), 1.0)
    else:
        efficient = cost.pack_seconds / (OVERHEAD * cost.trial_seconds)
        brief = LONGEST_PACK_SECONDS / cost.trial_seconds
        # Below a few times the fixed cost, splitting the last packs would gain nothing.
        worthwhile = max(share, OVERHEAD * efficient)
        wanted = min(max(efficient / 2, min(efficient, brief, share / 2)), worthwhile)
    fitting = cost.trials_within(capacity.pack_bytes, queue.trials_per_seed)
    most = min(fitting, queue.most_trials)
    # Keep a seed's trials in one pack, because each pack would repeat that seed's initial probes.
    is_shared = any(stage == "start" for _, stage in queue.group.probe_request.probes)
    unit = queue.trials_per_seed if is_shared and queue.trials_per_seed <= most else 1
    size, units = min(math.ceil(wanted / unit), most // unit), math.ceil(left / unit)
    even = math.ceil(units / math.ceil(units / size))  # with no small pack at the end
    return min(even * unit, left)
