"""The Triton kernels against the reference: interpreted, compiled, and on a GPU."""

import importlib.util
import os

import pytest
import torch

from explorer.kernels import Kernels, reference
from explorer.kernels.reference import Cell
from tests.support import kernel_cases, without_gpu
from tests.support.building import assert_near
from tests.support.kernel_cases import KERNELS, case

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("triton") is None and not os.environ.get("CI"),
    reason="needs triton",
)

# Trials, steps, batch, depth, hidden, keep; then whether inputs are shared, and constant.
SHAPES = {
    "several ragged tiles": ((2, 4, 35, 2, 41, 2), True, True),
    "whole tiles": ((2, 3, 64, 4, 64, 1), False, True),
    "wide inputs": ((2, 3, 19, 5, 17, 3), True, False),
    "wide layer": ((1, 3, 17, 3, 70, 2), False, False),
}

# Kernel, depth, hidden: every cell at every padded width, with narrow inputs and with wide ones.
COMPILED = [
    *[
        (cell, depth, hidden)
        for cell in ["linear", "tanh", "gru", "lstm"]
        for depth, hidden in [(1, 16), (5, 27), (2, 64)]
    ],
    ("lstm", 4, 63),
    ("gru+mask", 2, 64),
    ("lstm+mask+gain", 2, 32),
    ("lstm+mask+gain", 2, 64),
    ("linear", 4, 128),
    ("tanh", 5, 100),
    ("diagonal", 2, 64),
    ("diagonal", 5, 27),
    ("scan", 1, 64),
]
ON_A_T4 = [("lstm+mask+gain", 2, 32), ("gru+mask", 5, 31), ("tanh", 1, 64), ("diagonal", 2, 64)]
TOO_WIDE_FOR_A_T4 = [("lstm", 2, 33), ("gru", 2, 64), ("linear", 2, 65)]
FITTING = [*((*job, 90) for job in COMPILED), *((*job, 75) for job in ON_A_T4)]


def check_shape(kernels, kernel, shape, device="cpu"):
    sizes, shared, constant = SHAPES[shape]
    function, tensors = case(kernel, *sizes, shared)
    kernels = Kernels(torch.device("cuda"))  # which leaves a wide layer to the reference
    kernel_cases.assert_agree(kernels, function, tensors, device, constant_inputs=constant)


def check_views(kernels, kernel, device="cpu"):
    """Operands, and the gradient that comes back, are views with gaps and odd addresses."""

    def scattered(tensor):
        return torch.stack([tensor, tensor], -1)[..., 1]

    def through_views(kernels, *tensors):
        outputs = function(kernels, *map(scattered, tensors))
        return torch.stack([outputs, 2 * outputs], -1).sum(1)

    function, tensors = case(kernel, 2, 3, 3, 2, 5, 2)
    kernel_cases.assert_agree(kernels, through_views, tensors, device)


def check_tanh(kernels, device="cpu"):
    sizes = torch.cat([torch.logspace(-30, 30, 61), torch.linspace(0, 10, 450)])
    values = torch.cat([sizes, -sizes, torch.tensor([torch.inf, -torch.inf])]).to(device)
    one, zero = values.new_ones(1, 1, 1), values.new_zeros(1, 1)
    states = kernels.dense(Cell.TANH, values.view(1, 1, -1, 1), one, 0 * one, zero, zero, 1)
    torch.testing.assert_close(states.flatten().double(), values.double().tanh(), rtol=1e-6, atol=0)


@pytest.fixture(scope="module")
def binaries():
    with without_gpu.process(without_gpu.compiling) as compiler:
        jobs = [*FITTING, *((*job, 75) for job in TOO_WIDE_FOR_A_T4)]
        yield {job: compiler.submit(without_gpu.compile_launches, *job) for job in jobs}
        compiler.shutdown(cancel_futures=True)


@pytest.fixture(scope="module")
def interpreter(binaries):
    """It asks for the binaries so that they compile while it works."""
    with without_gpu.process(without_gpu.interpreting) as process:
        yield process


@pytest.fixture(
    params=[
        pytest.param("interpreted", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def run(request):
    return without_gpu.runner(request)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kernel", KERNELS)
def test_outputs_and_gradients_match_the_reference(run, kernel, seed):
    run(kernel_cases.check_agreement, kernel, seed, 9)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_shapes_at_the_edges_of_tiles(run, kernel, shape):
    run(check_shape, kernel, shape)


@pytest.mark.parametrize("kernel", KERNELS)
def test_operands_may_be_views(run, kernel):
    run(check_views, kernel)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_nan_stays_in_its_own_trial(run, kernel):
    run(kernel_cases.check_isolation, kernel)


@pytest.mark.parametrize("kernel", ["tanh", "gru", "lstm"])
def test_saturated_gates(run, kernel):
    run(kernel_cases.check_saturation, kernel)


def test_tanh_is_accurate_from_tiny_to_infinite(run):
    run(check_tanh)


@pytest.mark.slow
@pytest.mark.parametrize("job", TOO_WIDE_FOR_A_T4, ids=str)
def test_a_t4_launches_no_kernel_that_it_cannot_hold(binaries, job):
    assert binaries[*job, 75].result() == []


@pytest.mark.slow
@pytest.mark.parametrize("job", FITTING, ids=str)
def test_kernels_compile_and_fit_in_shared_memory(binaries, job):
    compiled = binaries[job].result()
    assert {binary.name.strip("_") for binary in compiled} == {"forward", "backward"}
    for binary in compiled:
        assert binary.shared <= without_gpu.SHARED_BYTES[job[-1]]
        assert binary.spilled <= 64
        assert not binary.instructions, "TF32 loses precision, and atomics lose repeatability"


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(1, 10))
@pytest.mark.parametrize("kernel", KERNELS)
def test_larger_shapes_on_a_gpu(kernel, seed):
    kernel_cases.check_agreement(without_gpu.kernels(), kernel, seed, 70, "cuda")


@pytest.mark.gpu
def test_a_pack_may_pass_two_billion_elements():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("needs 30 GB of free memory on the GPU")
    function, tensors = case("lstm", 520, 256, 64, 2, 64, 1, shared=True)

    def last_trial(kernels, *tensors):
        return function(kernels, *tensors)[-1:]

    kernels, alone = without_gpu.kernels(), [tensor[-1:] for tensor in tensors]
    fast = kernel_cases.results(last_trial, kernels, tensors, "cuda", constant_inputs=True)
    exact = kernel_cases.results(function, reference, alone, "cpu", torch.float64, True)
    for actual, expected in zip(fast, exact, strict=True):
        assert_near(actual[-1:], expected, kernel_cases.TOLERANCE)
