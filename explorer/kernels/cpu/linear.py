"""y = W x + b at every step, on sequences in lanes. Weights are read as they lie."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels import stepwise
from explorer.kernels.cpu.compiling import helper, inlined, kernel, plain
from explorer.kernels.cpu.lanes import from_lanes, in_lanes, to_lanes, write_sums
from explorer.kernels.cpu.matrices import add_dots, multiply, multiply_transposed, step_of
from explorer.kernels.cpu.simd import LANES, pointer, vectors
from explorer.kernels.limits import MOST_WEIGHTS
from explorer.kernels.stepwise import Projection

# How many steps' gradients are added in one product.
STEPS_AT_ONCE = 8


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """See `stepwise.linear`."""
    if inputs.dim() != 4:
        return stepwise.linear(inputs, weight, bias)
    return project(inputs, Projection(weight, bias))[0]


def project(inputs: Tensor, *projections: Projection) -> tuple[Tensor, ...]:
    """See `stepwise.project`, which also takes the inputs that are not in lanes."""
    weights, biases, keeps = zip(*projections, strict=True)
    if not in_lanes(inputs) or any(weight[0].numel() > MOST_WEIGHTS for weight in weights):
        return stepwise.project(inputs, *projections)
    keeps = tuple(min(keep or inputs.shape[1], inputs.shape[1]) for keep in keeps)
    return _Project.apply(keeps, inputs, *weights, *biases)


def spread_bias(bias: Tensor, inputs: Tensor) -> Tensor:
    """A (trial, out) bias as one step of sequences in lanes."""
    return bias.detach()[:, None, :, None].expand(-1, -1, -1, inputs.shape[3]).contiguous()


def gradient_buffers(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of W and b, and the zeros that `affine_backward` sums them in."""
    trials, width, depth = weight.shape
    sums = weight.new_zeros(width * (depth + 1) * LANES + inputs.shape[3])
    return torch.empty_like(weight), weight.new_empty(trials, width), sums


class _Project(torch.autograd.Function):
    """All projections add to one gradient of x, which spares autograd several passes over it."""

    @staticmethod
    def forward(ctx: Any, keeps: Any, sequences: Tensor, *operands: Any) -> tuple[Tensor, ...]:
        inputs, weights, results = to_lanes(sequences), plain(*operands[: len(keeps)]), []
        for keep, weight, bias in zip(keeps, weights, operands[len(keeps) :], strict=True):
            trials, width, _ = weight.shape
            outputs = inputs.new_empty(trials, keep, width, inputs.shape[3])
            start = spread_bias(weight.new_zeros(1, width) if bias is None else bias, inputs)
            _forward(inputs, weight, start, outputs)
            results.append(from_lanes(outputs, sequences.shape[2]))
        ctx.save_for_backward(inputs, *weights)
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, *weights = ctx.saved_tensors
        d_inputs = inputs.new_empty(len(weights[0]) * ctx.needs_input_grad[1], *inputs.shape[1:])
        if unread := inputs.shape[1] - d_outputs[0].shape[1]:
            d_inputs[:, :unread] = 0
        buffers = [gradient_buffers(inputs, weight) for weight in weights]
        for index, (weight, given) in enumerate(zip(weights, d_outputs, strict=True)):
            options = index > 0, ctx.needs_input_grad[2 + len(weights) + index]
            _backward(inputs, weight, to_lanes(given), *options, d_inputs, *buffers[index])
        d_weights, d_biases, _ = zip(*buffers, strict=True)
        gradients = from_lanes(d_inputs, d_outputs[0].shape[2]), *d_weights, *d_biases
        wanted = zip(gradients, ctx.needs_input_grad[1:], strict=True)
        return None, *(gradient if is_wanted else None for gradient, is_wanted in wanted)


@inlined
def affine(out: Any, inputs: Any, weight: Any, bias: Any, trial: int, step: int) -> None:
    """Write one step's W x + b to `out`. `bias` comes from `spread_bias`."""
    (_, width, depth), batch = weight.shape, inputs.shape[3]
    matrix = pointer(weight) + trial * width * depth, depth
    start, driving = (step_of(bias, trial, 0), batch), (step_of(inputs, trial, step), batch)
    multiply((out, batch), start, matrix, driving, (width, batch, depth))


@helper
def affine_backward(deltas: Any, operands: Any, place: Any, adding: bool, biased: bool) -> None:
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
    for first_vector in range(0, count * width * groups * biased, width * groups):
        for group in range(groups):
            given = vectors(deltas) + (first_vector + group)
            for row in range(width):
                bias_sums[row] += given[row * groups]


@inlined
def write_affine_sums(d_weight: Any, d_bias: Any, trial: int, sums: Any) -> None:
    write_sums(d_weight, trial, vectors(sums))
    write_sums(d_bias, trial, vectors(sums) + d_weight.shape[1] * d_weight.shape[2])


@kernel
def _forward(inputs: Any, weight: Any, bias: Any, outputs: Any) -> None:
    unread = inputs.shape[1] - outputs.shape[1]
    for trial in range(len(weight)):
        for step in range(outputs.shape[1]):
            affine(step_of(outputs, trial, step), inputs, weight, bias, trial, unread + step)


@kernel
def _backward(
    inputs: Any,
    weight: Any,
    d_outputs: Any,
    adding: int,
    biased: int,
    d_inputs: Any,
    d_weight: Any,
    d_bias: Any,
    sums: Any,
) -> None:
    keep = d_outputs.shape[1]
    for trial in range(len(weight)):
        for step in range(0, keep, STEPS_AT_ONCE):
            place = trial, inputs.shape[1] - keep + step, min(STEPS_AT_ONCE, keep - step)
            deltas = step_of(d_outputs, trial, step)
            affine_backward(deltas, (inputs, weight, d_inputs, sums), place, adding > 0, biased > 0)
        write_affine_sums(d_weight, d_bias, trial, sums)
