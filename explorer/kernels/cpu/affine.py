"""W x + b and its gradients inside a time loop, on sequences in whole lanes."""

from typing import Any

import torch
from torch import Tensor

from explorer.kernels.cpu.compiling import helper, inlined
from explorer.kernels.cpu.lanes import write_sums
from explorer.kernels.cpu.matrices import add_dots, multiply, multiply_transposed, step_of
from explorer.kernels.cpu.simd import LANES, pointer, vectors

# How many steps' gradients are added in one product.
STEPS_AT_ONCE = 8


def spread_bias(bias: Tensor, inputs: Tensor) -> Tensor:
    """A (trial, out) bias as one step of sequences in lanes."""
    return bias.detach()[:, None, :, None].expand(-1, -1, -1, inputs.shape[3]).contiguous()


def gradient_buffers(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of W and b, and the zeros that `affine_backward` sums them in."""
    trials, width, depth = weight.shape
    sums = weight.new_zeros(width * (depth + 1) * LANES + inputs.shape[3])
    return torch.empty_like(weight), weight.new_empty(trials, width), sums


@inlined
def affine(out: Any, inputs: Any, weight: Any, bias: Any, trial: int, step: int) -> None:
    """Write one step's W x + b to `out`. `bias` comes from `spread_bias`."""
    (_, width, depth), batch = weight.shape, inputs.shape[3]
    matrix = pointer(weight) + trial * width * depth, depth
    start, driving = (step_of(bias, trial, 0), batch), (step_of(inputs, trial, step), batch)
    multiply((out, batch), start, matrix, driving, (width, batch, depth))


@helper
def affine_backward(deltas: Any, operands: Any, place: Any, adding: bool) -> None:
    """From the gradients of some steps' outputs, add to those of W and b, and write that of x.

    `operands` are x, W, x's gradient (which may be empty) and the sums of `gradient_buffers`.
    `place` is the trial, the first step and the number of steps. `adding` adds to x's gradient.
    """
    (inputs, weight, d_inputs, sums), (trial, first, count) = operands, place
    (_, width, depth), batch = weight.shape, inputs.shape[3]
    matrix, groups = (pointer(weight) + trial * width * depth, depth), batch // LANES
    bias_sums = vectors(sums) + width * depth
    for step in range(count if d_inputs.size else 0):
        out = step_of(d_inputs, trial, first + step), batch
        start = out if adding else (pointer(bias_sums + width), 0)
        delta = deltas + step * width * batch, batch
        multiply_transposed(out, start, matrix, delta, (depth, batch, width))
    add_dots(pointer(sums), deltas, step_of(inputs, trial, first), (width, depth, count, batch))
    for first_vector in range(0, count * width * groups, width * groups):
        for group in range(groups):
            given = vectors(deltas) + (first_vector + group)
            for row in range(width):
                bias_sums[row] += given[row * groups]


@inlined
def write_affine_sums(d_weight: Any, d_bias: Any, trial: int, sums: Any) -> None:
    write_sums(d_weight, trial, vectors(sums))
    write_sums(d_bias, trial, vectors(sums) + d_weight.shape[1] * d_weight.shape[2])
