"""The driver's ceiling: packs per second when the workers do no work.

python -m benchmarks.driver [WORKERS]

The real planner, Tune loop and store are used. Each pack has 64 trials and returns the rows of a
300-step training, made once.
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from unittest.mock import patch

import psutil
import ray

from explorer.execution.dispatch import Dispatcher
from explorer.execution.progress import SweepProgress
from explorer.execution.ray_tune.cluster import Cluster
from explorer.execution.ray_tune.connection import connected
from explorer.execution.ray_tune.pool import run_on_tune
from explorer.execution.ray_tune.worker import Job, Worker
from explorer.execution.resources import Resources
from explorer.execution.rows import rows_of
from explorer.planning import planner
from explorer.planning.missing import missing_work
from explorer.space import Trial, load_space
from explorer.store import Manifest, Store
from explorer.store.rows import Rows
from explorer.store.writer import Writer
from explorer.training import train_pack

PACKS, PACK_SIZE, WINDOW, PACK_SECONDS = 12_000, 64, 1000, 30
SPACE = {
    "task": "teacher_student",
    "memory": list(range(2, 12)),
    "lr": [1e-5 * (index + 1) for index in range(PACK_SIZE)],
    "architecture": {"name": "lru", "hidden": 4},
    "optimizer": "adam",
    "seeds": PACKS // 10,
}


class Timer(SweepProgress):
    """Notes the time and the driver's memory at every thousandth pack."""

    def __init__(self) -> None:
        super().__init__(0, visible=False)
        self.packs, self.marks = 0, []

    def add(self, *_: object) -> None:
        self.packs += 1
        if self.packs % WINDOW == 0:
            self.marks.append((time.perf_counter(), psutil.Process().memory_info().rss))


def main(workers: int) -> None:
    space = load_space(SPACE)
    first = [Trial(next(space.curves()), lr, 0) for lr in space.lrs]
    rows = rows_of(first, train_pack(first))

    class Idle(Worker):
        def prepare(self, job: Job) -> tuple[str, int]:
            return "cpu", 1 << 40

        def train_pack(self, pack: Sequence[Trial]) -> list[Rows]:
            return [rows]

    start_ray, timer, resources = ray.init, Timer(), Resources("cpu")
    with (
        patch.object(ray, "init", lambda **options: start_ray(**options | {"num_cpus": workers})),
        patch.object(planner, "_pack_size", lambda queue, left, *_: min(left, PACK_SIZE)),
        tempfile.TemporaryDirectory() as folder,
        connected(None) as scratch,
        Writer(store := Store(folder), "benchmark") as writer,
    ):
        plan = planner.Planner(missing_work(space, Manifest.of(space), store))
        cluster, job = Cluster(resources, can_grow=False), Job("cpu", resources, {})
        run_on_tune(Dispatcher(plan, writer, timer), cluster, job, scratch, Idle)
    for done in (1, 10):
        (began, _), (ended, memory) = timer.marks[done - 1 : done + 1]
        rate = WINDOW / (ended - began)
        print(
            f"{workers} workers, after {done * WINDOW:,} packs: {rate:.0f} packs/s, driver "
            f"{memory / 1e6:.0f} MB; enough for {rate * PACK_SECONDS:,.0f} GPUs"
        )


if __name__ == "__main__":
    main(int((sys.argv[1:] or [16])[0]))
