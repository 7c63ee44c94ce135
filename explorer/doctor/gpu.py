"""The GPU, its driver, and the C compiler that Triton needs to launch a kernel."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from explorer.doctor.finding import Finding, describe
from explorer.machine import gpu_obstacle, local_gpus

_SECONDS = 60


def listed_gpus() -> list[str]:
    """Return the GPUs that the NVIDIA driver lists, whether or not torch can use them."""
    command = "nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"
    try:
        answer = subprocess.run(
            command, capture_output=True, text=True, timeout=_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [" with driver ".join(line.rsplit(", ", 1)) for line in answer.stdout.splitlines()]


def is_usable() -> bool:
    try:
        return local_gpus() > 0
    except Exception:  # `check_gpu` has reported it
        return False


def check_gpu(listed: list[str], promised: float) -> Finding:
    import torch

    names = "; ".join(dict.fromkeys(listed))
    if obstacle := gpu_obstacle():
        return Finding("GPU", f"Torch cannot use the {names or 'GPU'}.", obstacle)
    usable = local_gpus()
    if usable and usable >= promised:
        text = f"{usable} usable, with CUDA {torch.version.cuda}: "
        return Finding("GPU", text + (names or torch.cuda.get_device_name(0)))
    if listed and not torch.version.cuda:
        text = f"There is a {names}, but torch {torch.__version__} was built without CUDA."
        return Finding("GPU", text, "Install a CUDA build of torch; pytorch.org has the command.")
    if promised:
        return Finding(
            "GPU",
            f"Ray offers {promised:g} here, and torch can use {usable}.",
            "Install an NVIDIA driver and a CUDA build of torch, or start this node with "
            f"--num-gpus={usable}.",
        )
    if not listed:
        return Finding("GPU", "None was found, so this machine trains on its CPU.")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return Finding("GPU", f"CUDA_VISIBLE_DEVICES={visible!r} hides the {names}.")
    return Finding(
        "GPU",
        f"The driver lists a {names}, but torch finds none.",
        "Restart the machine if the driver has just been updated. Start a container with --gpus.",
    )


def check_compiler() -> Finding:
    """Build a module that includes Python.h, with the compiler and headers that Triton picks."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    install = "Install gcc (on Ubuntu, `apt install gcc libc6-dev`), or name a compiler in CC."
    if not compiler:
        return Finding("C compiler", "Triton needs gcc or clang, and neither is here.", install)
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    headers = Path(sysconfig.get_paths(scheme)["include"])
    if not (headers / "Python.h").exists():
        package = f"python3.{sys.version_info.minor}-dev"
        fix = f"Install this Python's headers (on Ubuntu, `apt install {package}`)."
        return Finding("C compiler", f"Triton needs Python.h, which is not in {headers}.", fix)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "check.c").write_text("#include <Python.h>\n", "utf-8")
        command = compiler, "check.c", "-shared", "-fPIC", f"-I{headers}", "-o", "check.so"
        try:
            built = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=_SECONDS
            )
        except (OSError, subprocess.SubprocessError) as error:
            return Finding("C compiler", f"{compiler} does not run. {describe(error)}", install)
    if built.returncode:
        said = " ".join(built.stderr.split())[:300]
        return Finding("C compiler", f"{compiler} cannot build a Python module. {said}", install)
    return Finding("C compiler", f"{compiler} builds a module with Python.h.")
