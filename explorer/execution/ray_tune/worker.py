"""A Tune trial that lives as long as there is work, and trains one pack at each step.

One Tune trial for each pack would be simpler, but Tune then drops idle and starting actors, and
with short packs a whole cluster collapses to one worker.
"""

import copy
import os
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from explorer.errors import DeviceLost, PathFailed
from explorer.execution.resources import Resources
from explorer.machine import gpu_obstacle, local_gpus
from explorer.space import Trial
from explorer.version import fingerprint

if TYPE_CHECKING:
    from explorer.execution.scripts.worker import Allowance
    from explorer.store.rows import Rows

# A worker exits after being idle this long, so that an autoscaler can release its machine.
IDLE_LIMIT_SECONDS = 60.0


@dataclass(frozen=True)
class Job:
    """The settings and files that each worker of a sweep receives when it starts."""

    device: str
    resources: Resources
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Report:
    """The result of one step. Tune keeps all results in memory, so rows are fetched separately."""

    # The worker's actor handle. Only the first report has it.
    actor: Any
    device: str
    pack_bytes: int
    has_rows: bool
    # What kept its pack from training. After `DeviceLost`, the worker ends.
    fault: PathFailed | None = None


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any], job: Job) -> None:
        # Compiled kernels are cached under the user's home, not the one that a local Ray is given.
        if home := os.environ.get("EXPLORER_REAL_HOME"):
            os.environ["HOME"] = home
        os.environ["POLARS_MAX_THREADS"] = "1"
        self._job, self._notes = job, set[str]()
        self._pack: Sequence[Trial] = ()
        self._rows: list[Rows] = []
        self._pause, self._refusal = 0.0, ""
        if config["explorer"] != fingerprint():
            self._refusal = (
                f"The worker on {socket.gethostname()} has Explorer {fingerprint()}, and this "
                f"machine has {config['explorer']}. Install the same version on every node."
            )
        else:
            self._device, self._pack_bytes = self.prepare(job)
        self._last_busy = time.monotonic()

    def prepare(self, job: Job) -> tuple[str, int]:
        """Return the device that packs will train on, and the bytes that one may take."""
        from explorer.training.cost import pack_budget
        from explorer.training.process import dedicate_process

        dedicate_process()
        device = job.device
        if device == "cuda" and not local_gpus():
            device, lack = "cpu", f"Ray gave {socket.gethostname()} a GPU that its torch cannot use"
            fix = gpu_obstacle() or "Install a CUDA build of torch, and a driver, there."
            if job.resources.device == "cuda":
                self._refusal = f"{lack}. {fix}"
            self._notes.add(f"{lack}, so it trains on its CPU. {fix}")
        return device, pack_budget(device, min(job.resources.gpus_per_worker, 1))

    def assign(
        self, pack: Sequence[Trial], path: str, allowed: "Allowance | None", pause: float
    ) -> None:
        """Called by the driver between two steps. With no pack, the next step is a pause."""
        self._pack, self._path, self._allowed, self._pause = pack, path, allowed, pause

    def deliver(self) -> "tuple[list[Rows], set[str]]":
        """Called by the driver after a step: the pack's rows, and what to tell the user."""
        rows, self._rows = self._rows, []
        return rows, self._notes

    def step(self) -> dict[str, Any]:
        if self._refusal:
            # Plain text, which the driver can read whatever the two versions are.
            return {"refusal": self._refusal, "done": True}
        pack, self._pack = self._pack, ()
        if pack:
            try:
                self._rows = self.train_pack(pack)
            except PathFailed as fault:
                # A copy has no traceback, which would keep the pack in the GPU's memory.
                report = Report(None, self._device, self._pack_bytes, False, copy.copy(fault))
                return {"report": report, "done": isinstance(fault, DeviceLost)}
            self._last_busy = time.monotonic()
        else:
            time.sleep(self._pause)
        actor = None if self.iteration else ray.get_runtime_context().current_actor
        return {
            "report": Report(actor, self._device, self._pack_bytes, bool(pack)),
            "done": time.monotonic() - self._last_busy > IDLE_LIMIT_SECONDS,
        }

    def train_pack(self, pack: Sequence[Trial]) -> "list[Rows]":
        from explorer.execution.rows import train_to_rows

        rows, notes = train_to_rows(pack, self._job.files, self._device, self._path, self._allowed)
        self._notes |= notes
        return rows
