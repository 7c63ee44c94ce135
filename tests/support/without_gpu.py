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
from functools import partial
from types import SimpleNamespace

import torch

from explorer.kernels import Kernels
from explorer.kernels.compiler.cell import TracedCell
from tests.support import cell_cases, cells, kernel_cases, mixer_cases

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


def runner(request, start=run):
    """Runs check(kernels, *arguments) on a GPU, or in the process of the fixture `interpreter`."""
    if request.param == "cuda":
        return lambda *job: start(*job, "cuda")
    interpreter = request.getfixturevalue("interpreter")
    return lambda *job: interpreter.submit(start, *job).result()


def compiling():
    os.environ.pop("TRITON_INTERPRET", None)
    torch.set_num_threads(1)


def compile_launches(kernel, depth, hidden, capability):
    cases = mixer_cases if kernel in mixer_cases.VARIANTS else kernel_cases
    function, tensors = cases.case(kernel, 2, 3, 64, depth, hidden, 1)
    on_gpu = Kernels(torch.device("cuda"))
    launching = partial(kernel_cases.results, function, on_gpu, tensors, constant_inputs=True)
    return _compiled(launching, capability)


def compile_cell(name, depth, hidden, capability):
    module = getattr(cells, name, cell_cases.RandomCell)(depth, hidden)

    def launching():
        program = cell_cases.traced(module, depth)._translation[1]
        loops = kernels().CellLoops(program, torch.device("cpu"))
        weights, inputs = torch.zeros(2, len(loops.weight_places)), torch.zeros(1, 3, 64, depth)
        outputs, saved = loops.forward(weights, inputs, None, 2, True)
        loops.backward(saved, outputs, True)

    return _compiled(launching, capability)


def _compiled(launching, capability):
    """Compile, without running, all that this function launches. Describe each binary."""
    import triton
    from triton.backends.compiler import GPUTarget

    # A target stands in for a GPU, so that launches specialise as on one.
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps a target for each device
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    kernels().cell_loops.shared_bytes = lambda device: SHARED_BYTES[capability]
    # Nothing runs, so there are no results to check. What fitted another GPU may not fit this one.
    TracedCell._check = lambda *_: None
    importlib.import_module("explorer.kernels.cuda.dense")._traced.cache_clear()
    launch, binaries = triton.JITFunction.run, {}

    def only_compile(self, *arguments, **options):
        binary = launch(self, *arguments, **options | {"warmup": True})
        binaries[binary.hash] = binary

    triton.JITFunction.run = only_compile
    try:
        launching()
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
