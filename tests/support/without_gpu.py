"""Processes that interpret or compile the Triton kernels, and the jobs that they run.

Triton picks its mode when it is imported, so each mode has a process, and imports wait for the job.
"""

import importlib
import multiprocessing
import os
import re
import subprocess
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import torch

from explorer.kernels import Kernels
from tests.support import kernel_cases, mixer_cases

# What a program may have on a T4, and on a consumer GPU. An H100 has more.
SHARED_BYTES = {75: 64 * 1024, 89: 96 * 1024, 90: 96 * 1024}


def process(setup):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), setup)


def kernels():
    return importlib.import_module("explorer.kernels.cuda")


def interpreting():
    os.environ["TRITON_INTERPRET"] = "1"
    torch.set_num_threads(1)
    # The interpreter computes in NumPy, which warns of the overflows that saturate a gate.
    warnings.simplefilter("ignore", RuntimeWarning)


def run(check, *arguments):
    check(kernels(), *arguments)


def compiling():
    os.environ.pop("TRITON_INTERPRET", None)
    torch.set_num_threads(1)


def compile_launches(kernel, depth, hidden, capability):
    """Compile, without running, all that training and evaluation launch. Describe each binary."""
    import triton
    from triton.backends.compiler import GPUTarget

    # A target stands in for a GPU, so that launches specialise as on one.
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps a target for each device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    dense = importlib.import_module("explorer.kernels.cuda.dense")
    dense.shared_bytes = lambda device: SHARED_BYTES[capability]
    launch, binaries = triton.JITFunction.run, {}

    def only_compile(self, *arguments, **options):
        binary = launch(self, *arguments, **options | {"warmup": True})
        binaries[binary.hash] = binary

    cases = mixer_cases if kernel in mixer_cases.VARIANTS else kernel_cases
    function, tensors = cases.case(kernel, 2, 3, 64, depth, hidden, 1)
    triton.JITFunction.run = only_compile
    try:
        kernel_cases.results(function, Kernels(torch.device("cuda")), tensors, constant_inputs=True)
    finally:
        triton.JITFunction.run = launch
    return [_describe(binary) for binary in binaries.values()]


def _describe(binary):
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name
        usage = subprocess.check_output(command, text=True)
    return SimpleNamespace(
        name=binary.name,
        shared=binary.metadata.shared,
        barriers=len(re.findall(r"\b(?:gpu|ttg)\.(?:local_)?barrier", binary.asm["ttgir"])),
        spilled=int(re.search(r"STACK:(\d+)", usage)[1]),
        instructions=set(re.findall(r"\b(tf32|atom|red)\.", binary.asm["ptx"])),
    )
