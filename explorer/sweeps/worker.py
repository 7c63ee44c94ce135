"""A Tune trial that lives as long as there is work, and trains one pack at each step.

One Tune trial for each pack would be simpler, but Tune then drops idle and starting actors, and
with short packs a whole cluster collapses to one worker.
"""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from explorer.space import Trial

if TYPE_CHECKING:
    from explorer.sweeps.rows import Rows

IDLE_POLL_SECONDS = 0.1
# An idle worker then leaves, so that an autoscaler can give its machine back.
IDLE_LIMIT_SECONDS = 60.0


@dataclass(frozen=True)
class Job:
    """What every worker of a sweep is told once."""

    device: str
    kernels: str
    gpu_share: float
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Report:
    """A worker's answer to a step: the rows of its pack, if it had one, and how to reach it."""

    actor: Any
    pack_bytes: int
    rows: "list[Rows]"
    notes: set[str]


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], job: Job) -> None:
        # Compiled kernels are cached under the user's home, not the one that a local Ray is given.
        if home := os.environ.get("EXPLORER_REAL_HOME"):
            os.environ["HOME"] = home
        os.environ["POLARS_MAX_THREADS"] = "1"
        from explorer.training.cost import pack_budget
        from explorer.training.process import dedicate_process

        dedicate_process()
        self._job, self._pack_bytes = job, pack_budget(job.device, job.gpu_share)
        self._pack: Sequence[Trial] = ()
        self._last_busy = time.monotonic()

    def assign(self, pack: Sequence[Trial]) -> None:
        """Called by the driver between two steps."""
        self._pack = pack

    def step(self) -> dict[str, Any]:
        from explorer.sweeps.rows import rows_of
        from explorer.training.recovery import train_or_explain

        pack, self._pack, job = self._pack, (), self._job
        rows, notes = [], set[str]()
        if pack:
            for trials, outcome in train_or_explain(pack, job.files, job.device, job.kernels):
                rows.append(rows_of(trials, outcome))
                notes.update(() if isinstance(outcome, str) else outcome.notes)
            self._last_busy = time.monotonic()
        elif self.iteration:
            time.sleep(IDLE_POLL_SECONDS)
        return {
            "report": Report(
                ray.get_runtime_context().current_actor, self._pack_bytes, rows, notes
            ),
            "done": time.monotonic() - self._last_busy > IDLE_LIMIT_SECONDS,
        }
