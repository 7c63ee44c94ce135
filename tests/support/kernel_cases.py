"""The checks that every fast implementation of the kernels must pass, on any device."""

import numpy as np
import torch

from explorer.kernels import reference
from explorer.kernels.reference import Cell
from tests.support.building import assert_near

KERNELS = [
    "linear",
    "tanh",
    "gru",
    "lstm",
    "tanh+mask",
    "gru+mask",
    "lstm+mask+gain",
    "diagonal",
    "scan",
]
# Of the largest value, against the reference in float64. Float32's own rounding is 6e-8.
TOLERANCE = 1e-5


def case(kernel, trials, steps, batch, depth, hidden, keep, shared=False, seed=0):
    """Return a function of (kernels, *tensors), and the tensors. The first is a sequence."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    inputs = normal(1 if shared else trials, steps, batch, depth)
    if kernel == "scan":
        shape = trials, steps, batch, hidden
        return lambda k, *tensors: k.scan(*tensors), [normal(*shape).tanh(), normal(*shape)]
    if kernel == "diagonal":
        weights = normal(trials, 2 * hidden, depth), normal(trials, 1 + seed * 5 % 19, 2 * hidden)
        decay = 0.7 * normal(trials, 2 * hidden).tanh()
        return lambda k, *tensors: k.diagonal(*tensors, keep), [inputs, decay, *weights]
    name, *extras = kernel.split("+")
    cell = Cell[name.upper()]
    stacked = cell.gates * hidden
    weights = (
        normal(trials, stacked, depth) / depth**0.5,
        normal(trials, stacked, hidden) / (3 * hidden**0.5),
    )
    biases = normal(trials, stacked), normal(trials, stacked)
    mask = 1.25 * (normal(trials, batch, hidden) > -0.8) if "mask" in extras else None
    gain = [normal(trials, hidden)] if "gain" in extras else []

    def dense(k, *tensors):
        return k.dense(
            cell, *tensors[:5], keep, None if mask is None else mask.to(tensors[0]), *tensors[5:]
        )

    return dense, [inputs, *weights, *biases, *gain]


def results(function, kernels, tensors, device="cpu", dtype=torch.float32, constant_inputs=False):
    """The outputs, those with autograd off, and the gradients of a fixed mix of the outputs."""
    tensors = [tensor.to(device, dtype, copy=True) for tensor in tensors]
    with torch.no_grad():
        evaluated = function(kernels, *tensors)
    leaves = [tensor.requires_grad_() for tensor in tensors[constant_inputs:]]
    outputs = function(kernels, *tensors)
    mix = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1)).to(device, dtype)
    return [outputs.detach(), evaluated, *torch.autograd.grad(outputs, leaves, mix)]


def assert_agree(kernels, function, tensors, device, tolerance=TOLERANCE, **options):
    fast = results(function, kernels, tensors, device, **options)
    exact = results(function, reference, tensors, dtype=torch.float64, **options)
    for actual, expected in zip(fast, exact, strict=True):
        assert_near(actual, expected, tolerance)


def check_agreement(kernels, kernel, seed, largest, device="cpu"):
    """Random shapes: the first has every size 1, and the second whole vectors."""
    rng = np.random.default_rng(seed)
    sizes = {0: [1] * 5, 1: [2, 16, 16, 16, 16]}.get(seed)
    trials, steps, batch, depth, hidden = sizes or map(int, rng.integers(1, [4, *[largest] * 4]))
    keep = int(rng.choice([1, steps, rng.integers(1, steps + 1)]))
    function, tensors = case(kernel, trials, steps, batch, depth, hidden, keep, seed % 2 == 1, seed)
    assert_agree(kernels, function, tensors, device, constant_inputs=seed % 4 == 3)


def check_isolation(kernels, kernel, device="cpu"):
    function, tensors = case(kernel, 3, 6, 5, 3, 7, 2)
    clean = results(function, kernels, tensors, device)
    tensors[1][1].view(-1)[0] = torch.nan
    poisoned = results(function, kernels, tensors, device)
    assert poisoned[0][1].isnan().any()
    for before, after in zip(clean, poisoned, strict=True):
        assert torch.equal(before[::2], after[::2])


def check_saturation(kernels, kernel, device="cpu"):
    """Half the gates are driven far past where an exponential overflows."""
    function, tensors = case(kernel, 2, 9, 5, 3, 12, 9)
    tensors[3][:, ::2] *= torch.tensor([1e2, 1e30])[:, None]
    assert_agree(kernels, function, tensors, device)
