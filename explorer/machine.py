"""The cores and GPUs that this machine can offer."""

import os
import re
import warnings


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
        built_for = [
            int(number) for number in re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))
        ]
        for index in range(min(count, torch.cuda.device_count())):
            major, minor = torch.cuda.get_device_capability(index)
            if 10 * major + minor < (oldest := min(built_for, default=0)):
                return (
                    f"The {torch.cuda.get_device_name(index)} has compute capability "
                    f"{major}.{minor}, and this torch needs {oldest / 10} or later. Install a "
                    "build of torch for an older CUDA, or hide that GPU with CUDA_VISIBLE_DEVICES."
                )
    return None
