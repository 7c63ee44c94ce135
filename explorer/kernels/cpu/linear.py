"""y = W x + b at every step, on sequences in lanes. Weights are read as they lie."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels import stepwise
from explorer.kernels.cpu.compiling import helper, inlined, kernel, plain
from explorer.kernels.cpu.lanes import from_lanes, to_lanes, write_sums
from explorer.kernels.cpu.matrices import add_dots, multiply, multiply_transposed, step_of
from explorer.kernels.cpu.simd import LANES, pointer, vector_of, vectors

# The gradient of a weight is summed in a vector for each entry. Past this many entries those
# outgrow the cache, and BLAS is as fast.
MOST_WEIGHTS = 128 * 128
# How many steps' gradients are added in one product.
STEPS_AT_ONCE = 4


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """See `stepwise.linear`, which also takes the inputs that are not in lanes."""
    if inputs.dim() != 4 or inputs.stride(2) != 1 or weight[0].numel() > MOST_WEIGHTS:
        return stepwise.linear(inputs, weight, bias)
    return _Linear.apply(
        inputs, weight, weight.new_zeros(weight.shape[:2]) if bias is None else bias
    )


def spread_bias(bias: Tensor, inputs: Tensor) -> Tensor:
    """A (trial, out) bias as one step of sequences in lanes."""
    return bias[:, None, :, None].expand(-1, -1, -1, inputs.shape[3]).contiguous()


def gradient_buffers(inputs: Tensor, weight: Tensor, wanted: bool) -> tuple[Tensor, ...]:
    """The gradients of x, W and b, and the zeros that `affine_backward` sums them in."""
    trials, width, depth = weight.shape
    return (
        inputs.new_empty(trials * wanted, *inputs.shape[1:]),
        torch.empty_like(weight),
        weight.new_empty(trials, width),
        weight.new_zeros(width * (depth + 1) * LANES + inputs.shape[3]),
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sequences: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        inputs, (weight, bias) = to_lanes(sequences), plain(weight, bias)
        outputs = inputs.new_empty(len(weight), inputs.shape[1], weight.shape[1], inputs.shape[3])
        _forward(inputs, weight, spread_bias(bias, inputs), outputs)
        ctx.save_for_backward(inputs, weight)
        return from_lanes(outputs, sequences.shape[2])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[0]
        d_inputs, d_weight, d_bias, sums = gradient_buffers(*ctx.saved_tensors, wanted)
        _backward(*ctx.saved_tensors, to_lanes(d_outputs), d_inputs, d_weight, d_bias, sums)
        return from_lanes(d_inputs, d_outputs.shape[2]) if wanted else None, d_weight, d_bias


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
    for step in range(count):
        for row in range(width):
            total, given = vector_of(0.0), vectors(deltas) + (step * width + row) * groups
            for group in range(groups):
                total += given[group]
            bias_sums[row] += total


@inlined
def write_affine_sums(d_weight: Any, d_bias: Any, trial: int, sums: Any) -> None:
    write_sums(d_weight, trial, vectors(sums))
    write_sums(d_bias, trial, vectors(sums) + d_weight.shape[1] * d_weight.shape[2])


@kernel
def _forward(inputs: Any, weight: Any, bias: Any, outputs: Any) -> None:
    for trial in range(len(weight)):
        for step in range(inputs.shape[1]):
            affine(step_of(outputs, trial, step), inputs, weight, bias, trial, step)


@kernel
def _backward(
    inputs: Any, weight: Any, d_outputs: Any, d_inputs: Any, d_weight: Any, d_bias: Any, sums: Any
) -> None:
    steps = inputs.shape[1]
    for trial in range(len(weight)):
        for step in range(0, steps, STEPS_AT_ONCE):
            place = trial, step, min(STEPS_AT_ONCE, steps - step)
            deltas = step_of(d_outputs, trial, step)
            affine_backward(deltas, (inputs, weight, d_inputs, sums), place, False)
        write_affine_sums(d_weight, d_bias, trial, sums)
