"""What the user asked to run on, and what that means on the machines at hand."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

from explorer.errors import InputError, suggest

DEVICES = ("auto", "cpu", "cuda")
KERNELS = ("auto", "reference")


@dataclass(frozen=True)
class Resources:
    device: str = "auto"
    kernels: str = "auto"
    workers: int | None = None
    gpus_per_worker: float = 1.0
    pack_timeout: float | None = None

    def __post_init__(self) -> None:
        for flag, value, valid in (
            ("device", self.device, DEVICES),
            ("kernels", self.kernels, KERNELS),
        ):
            if value not in valid:
                raise InputError(f"There is no --{flag} {value!r}. {suggest(value, valid)}")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers is {self.workers}. Give 1 or more, or leave it out.")
        if not 0.01 <= self.gpus_per_worker <= 1:
            raise InputError(
                f"--gpus-per-worker is {self.gpus_per_worker:g}. A pack runs on one card: give a "
                "share from 0.01 to 1, such as 0.5 for two workers a card."
            )
        if self.pack_timeout is not None and not self.pack_timeout > 0:
            raise InputError(f"--pack-timeout is {self.pack_timeout:g}. Give seconds above 0.")

    def choose_device(self, gpus: float) -> str:
        if self.device == "cuda" and not gpus:
            raise InputError(
                "--device cuda needs a GPU, and torch finds none. Use --device cpu, or install "
                "a CUDA build of torch on a machine that has one."
            )
        return "cuda" if gpus and self.device != "cpu" else "cpu"

    def slots(self, device: str, offer: Mapping[str, float]) -> int:
        """How many workers fit on one machine: each takes a core, and its share of a card."""
        cpus = offer.get("CPU", 0)
        on_cards = offer.get("GPU", 0) * math.floor(1 / self.gpus_per_worker + 1e-9)
        return int(min(cpus, on_cards) if device == "cuda" else cpus)

    def limited(self, slots: int) -> int:
        return max(1, min(slots, self.workers or slots))


def local_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_gpus() -> int:
    """The cards that this torch can use, which for a CPU build is none."""
    import torch

    return torch.cuda.device_count()
