"""The hardware options of a sweep, and the cores and GPUs that this machine can offer."""

import logging
import math
import os
import re
import warnings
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
                f"--gpus-per-worker is {self.gpus_per_worker:g}. A pack runs on one GPU: give a "
                "share from 0.01 to 1, such as 0.5 for two workers on each GPU."
            )
        if self.pack_timeout is not None and not self.pack_timeout > 0:
            raise InputError(f"--pack-timeout is {self.pack_timeout:g}. Give seconds above 0.")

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
        """How many workers fit on one machine: each takes a core, and its share of a GPU."""
        cpus = offer.get("CPU", 0)
        on_gpus = offer.get("GPU", 0) * math.floor(1 / self.gpus_per_worker + 1e-9)
        return int(min(cpus, on_gpus) if device == "cuda" else cpus)


def local_cpus() -> int:
    """The cores that this process may run on, which `taskset` or SLURM may have narrowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_gpus() -> int:
    """The number of GPUs that this torch can use, which for a CPU build is none."""
    import torch

    return 0 if gpu_obstacle() else torch.cuda.device_count()


def gpu_obstacle() -> str | None:
    """If torch counts GPUs here that it cannot use, return the cause and the fix.

    `device_count` asks the driver's management library, which answers even if CUDA cannot start.
    """
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch would repeat at length what is returned here
        if not (count := torch.cuda.device_count()):
            return None
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = re.split(r"(?<=\.)\s", str(error).strip())[0].rstrip(".")
            return (
                f"CUDA does not start: {cause}. Install an NVIDIA driver that supports CUDA "
                f"{torch.version.cuda}, or a build of torch for the CUDA that `nvidia-smi` shows."
            )
        built_for = [int(it) for it in re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))]
        for index in range(min(count, torch.cuda.device_count())):
            major, minor = torch.cuda.get_device_capability(index)
            if 10 * major + minor < (oldest := min(built_for, default=0)):
                return (
                    f"The {torch.cuda.get_device_name(index)} has compute capability "
                    f"{major}.{minor}, and this torch needs {oldest / 10} or later. Install a "
                    "build of torch for an older CUDA, or hide that GPU with CUDA_VISIBLE_DEVICES."
                )
    return None
