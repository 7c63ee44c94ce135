"""The hardware options of a sweep."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass

from explorer.errors import InputError, suggest
from explorer.machine import gpu_obstacle

DEVICES = ("auto", "cpu", "cuda")
KERNELS = ("auto", "reference")


@dataclass(frozen=True)
class Resources:
    device: str = "auto"
    kernels: str = "auto"
    workers: int | None = None
    gpus_per_worker: float = 1.0
    pack_timeout: float | None = None
    cores_per_worker: int = 1
    # Whether the trials are a user's `train` or `command`, which may use several cores or GPUs.
    for_scripts: bool = False

    def __post_init__(self) -> None:
        for flag, value, valid in (
            ("device", self.device, DEVICES),
            ("kernels", self.kernels, KERNELS),
        ):
            if value not in valid:
                raise InputError(f"There is no --{flag} {value!r}. {suggest(value, valid)}")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers is {self.workers}. Give 1 or more, or leave it out.")
        cores, gpus = self.cores_per_worker, self.gpus_per_worker
        if cores < 1 or cores != int(cores) or (cores > 1 and not self.for_scripts):
            raise InputError(
                f"--cores-per-worker is {cores:g}. A pack runs on one core. Only with `train` or "
                "`command` may it be a whole number above 1."
            )
        if not (0.01 <= gpus <= 1 or (self.for_scripts and gpus > 1 and not gpus % 1)):
            raise InputError(
                f"--gpus-per-worker is {self.gpus_per_worker:g}. A pack runs on one GPU: give a "
                "share from 0.01 to 1, such as 0.5 for two workers on each GPU. With `train` or "
                "`command`, it may also be a whole number."
            )
        if self.pack_timeout is not None and not self.pack_timeout > 0:
            raise InputError(f"--pack-timeout is {self.pack_timeout:g}. Give seconds above 0.")

    def needs(self, device: str) -> str:
        """What one worker takes, in words."""
        cores, gpus = self.cores_per_worker, math.ceil(self.gpus_per_worker)
        words = "a CPU core" if cores == 1 else f"{cores} CPU cores"
        return words + (" and a GPU" if gpus == 1 else f" and {gpus} GPUs") * (device == "cuda")

    def choose_device(self, gpus: float) -> str:
        """Choose the device on this machine, and log the reason if a GPU here goes unused."""
        if self.device == "cpu" or gpus:
            return "cpu" if self.device == "cpu" else "cuda"
        obstacle = gpu_obstacle()
        if self.device == "cuda":
            raise InputError(
                f"--device cuda needs a GPU that torch can use. {obstacle} Or use --device cpu."
                if obstacle
                else "--device cuda needs a GPU, and torch finds none. Use --device cpu, or "
                "install a CUDA build of torch on a machine that has one."
            )
        if obstacle:
            logging.getLogger("explorer").warning(
                f"The CPU is used, because torch cannot use this machine's GPU. {obstacle}"
            )
        return "cpu"

    def slots(self, device: str, offer: Mapping[str, float]) -> int:
        """How many workers fit on one machine: each takes its cores, and its share of a GPU."""
        cpus, gpus = offer.get("CPU", 0) // self.cores_per_worker, offer.get("GPU", 0)
        on_gpus = gpus * math.floor(1 / self.gpus_per_worker + 1e-9) or gpus // self.gpus_per_worker
        return int(min(cpus, on_gpus) if device == "cuda" else cpus)
