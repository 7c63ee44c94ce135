"""y = W x + b at every step, on sequences in lanes. Weights are read as they lie.

The tokens of several steps are packed side by side into a (feature, token) panel, so the products
run on full vectors whatever the batch is. W's gradient takes x's panel transposed.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels import stepwise
from explorer.kernels.cpu.compiling import helper, inlined, kernel, plain
from explorer.kernels.cpu.lanes import groups_of, in_lanes, rows_at, to_lanes, write_sums
from explorer.kernels.cpu.matrices import multiply, multiply_transposed, step_of, transpose_matrix
from explorer.kernels.cpu.pointwise import value_and_slope
from explorer.kernels.cpu.simd import LANES, load, padded, pointer, store, vectors
from explorer.kernels.stepwise import Activation, Projection

# The tokens in a panel. Its rows are one vector longer, since tokens are written by whole vectors.
_TOKENS = 64
_PITCH = _TOKENS + LANES
_GELU = int(Activation.GELU)


def linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, of_gelu: bool = False
) -> Tensor:
    """See `stepwise.linear`, which also takes the inputs that are not in lanes."""
    if inputs.dim() != 4 or not in_lanes(inputs):
        return stepwise.linear(inputs, weight, bias, of_gelu)
    return _Project.apply((inputs.shape[1],), of_gelu, inputs, weight, bias)[0]


def project(inputs: Tensor, *projections: Projection) -> tuple[Tensor, ...]:
    """See `stepwise.project`, likewise."""
    if not in_lanes(inputs):
        return stepwise.project(inputs, *projections)
    weights, biases, keeps = zip(*projections, strict=True)
    keeps = tuple(min(keep or inputs.shape[1], inputs.shape[1]) for keep in keeps)
    return _Project.apply(keeps, False, inputs, *weights, *biases)


class _Project(torch.autograd.Function):
    """All projections add to one gradient of x, which spares autograd several passes over it."""

    @staticmethod
    def forward(ctx: Any, keeps: Any, of_gelu: bool, sequences: Tensor, *operands: Any) -> Any:
        inputs, weights, results = to_lanes(sequences), plain(*operands[: len(keeps)]), []
        for keep, weight, bias in zip(keeps, weights, operands[len(keeps) :], strict=True):
            trials, width, _ = weight.shape
            outputs = inputs.new_empty(trials, keep, width, inputs.shape[3])
            bias = weight.new_empty(0, 0) if bias is None else bias.detach().contiguous()
            _forward(inputs, weight, bias, of_gelu, outputs, _room(weight))
            results.append(outputs.mT)
        ctx.of_gelu = of_gelu
        ctx.save_for_backward(inputs, *weights)
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, *weights), needs = ctx.saved_tensors, ctx.needs_input_grad[2:]
        d_inputs = inputs.new_empty(len(weights[0]) * needs[0], *inputs.shape[1:])
        if unread := inputs.shape[1] - d_outputs[0].shape[1]:
            d_inputs[:, :unread] = 0
        d_weights, d_biases = [], []
        for index, (weight, given) in enumerate(zip(weights, d_outputs, strict=True)):
            (trials, width, depth), biased = weight.shape, needs[1 + len(weights) + index]
            d_weight = weight.new_empty(trials, width, padded(depth))
            d_bias, options = weight.new_empty(trials * biased, width), (ctx.of_gelu, index > 0)
            gradients = d_inputs, d_weight, d_bias
            _backward(inputs, weight, to_lanes(given), *options, *gradients, _room(weight))
            d_weights.append(d_weight if depth % LANES == 0 else d_weight[..., :depth])
            d_biases.append(d_bias)
        wanted = zip((d_inputs.mT, *d_weights, *d_biases), needs, strict=True)
        return None, None, *(gradient if is_wanted else None for gradient, is_wanted in wanted)


def _room(weight: Tensor) -> Tensor:
    """Scratch for either pass."""
    _, width, depth = weight.shape
    return weight.new_empty((4 * padded(depth) + 2 * width) * _PITCH)


@inlined
def _span(array: Any, first: int) -> tuple[int, int]:
    """The end of the panel that starts at this one of an array's (step, group) pairs, and its
    number of tokens.
    """
    (_, steps, _, batch), groups = array.shape, groups_of(array)
    end, group, tokens = first, first % groups, 0
    while end < steps * groups:
        count = min(batch - group * LANES, LANES)
        if tokens + count > _TOKENS:
            break
        end, group, tokens = end + 1, group + 1 if group + 1 < groups else 0, tokens + count
    return end, tokens


@inlined
def _coming(array: Any, trial: int, keep: int, first: int) -> Any:
    """Where a panel's steps start in an array, and their size, for `multiply` to prefetch."""
    _, steps, features, batch = array.shape
    step = steps - keep + first // groups_of(array)
    start = step_of(array, trial, 0) + step * features * batch
    return start, max(_TOKENS, batch) * features * (array.size > 0)


@helper
def _move(panel: Any, array: Any, place: Any, packing: bool) -> None:
    """Pack the pairs from `first` to `end` of a trial's last `keep` steps, or unpack them.

    After packing, the rest of the last vector is zeros.
    """
    (trial, keep, first, end), (_, steps, features, batch) = place, array.shape
    (step, group), column = divmod(first, groups_of(array)), 0
    for _ in range(first, end):
        values = rows_at(array, trial, steps - keep + step, group)
        if packing:
            for at in range(features):
                store(panel + (at * _PITCH + column), values[at])
        else:
            for at in range(features):
                values[at] = load(panel + (at * _PITCH + column))
        column += min(batch - group * LANES, LANES)
        step, group = (step, group + 1) if (group + 1) * LANES < batch else (step + 1, 0)
    for at in range(features if packing and column % LANES else 0):
        store(panel + (at * _PITCH + column), 0.0)


@kernel
def _forward(inputs: Any, weight: Any, bias: Any, of_gelu: int, outputs: Any, room: Any) -> None:
    (trials, width, depth), keep = weight.shape, outputs.shape[1]
    x = pointer(room)
    y, start = x + depth * _PITCH, x + (depth + width) * _PITCH
    for trial in range(trials):
        for row in range(width if bias.size else 1):
            for column in range(0, _TOKENS, LANES):
                store(start + (row * _PITCH + column), bias[trial, row] if bias.size else 0.0)
        matrix, first = (pointer(weight) + trial * width * depth, depth), 0
        while first < keep * groups_of(outputs):
            end, tokens = _span(outputs, first)
            columns = -(-tokens // LANES) * LANES
            _move(x, inputs, (trial, keep, first, end), True)
            for row in range(0, depth * _PITCH * of_gelu, _PITCH):
                for at in range(row, row + columns, LANES):
                    store(x + at, value_and_slope(_GELU, load(x + at))[0])
            offsets = start, _PITCH if bias.size else 0
            coming = _coming(inputs, trial, keep, end), _coming(outputs, trial, keep, first)
            multiply((y, _PITCH), offsets, matrix, (x, _PITCH), (width, columns, depth), coming)
            _move(y, outputs, (trial, keep, first, end), False)
            first = end


@kernel
def _backward(
    inputs: Any,
    weight: Any,
    d_outputs: Any,
    of_gelu: int,
    adding: int,
    d_inputs: Any,
    d_weight: Any,
    d_bias: Any,
    room: Any,
) -> None:
    """`adding` adds to x's gradient. It and b's are skipped if they are empty."""
    (trials, width, depth), keep, wide = weight.shape, d_outputs.shape[1], d_weight.shape[2]
    x, size = pointer(room), wide * _PITCH
    d_x, slopes, turned, d_y = x + size, x + 2 * size, x + 3 * size, x + 4 * size
    bias_sums = vectors(d_y + width * _PITCH)
    # The transposed panel's rows leave room after them for a row of zeros.
    zeros = turned + _TOKENS * wide
    for at in range(wide):
        vectors(zeros)[at] = 0.0
    for row in range(width):
        bias_sums[row] = 0.0
    for trial in range(trials):
        matrix, first = (pointer(weight) + trial * width * depth, depth), 0
        sums = pointer(d_weight) + trial * width * wide, wide
        while first < keep * groups_of(d_outputs):
            end, tokens = _span(d_outputs, first)
            place, columns = (trial, keep, first, end), -(-tokens // LANES) * LANES
            _move(x, inputs, place, True)
            _move(d_y, d_outputs, place, True)
            for row in range(0, depth * _PITCH * of_gelu, _PITCH):
                for at in range(row, row + columns, LANES):
                    value, slope = value_and_slope(_GELU, load(x + at))
                    store(x + at, value)
                    store(slopes + at, slope)
            transpose_matrix((turned, wide), (x, _PITCH), (depth, tokens))
            start = sums if first else (zeros, 0)
            coming = _coming(d_inputs, trial, keep, first), _coming(d_outputs, trial, keep, end)
            multiply(sums, start, (d_y, _PITCH), (turned, wide), (width, wide, tokens), coming)
            for row in range(width if d_bias.size else 0):
                for at in range(row * _PITCH, row * _PITCH + columns, LANES):
                    bias_sums[row] += load(d_y + at)
            if d_inputs.size:
                if adding:
                    _move(d_x, d_inputs, place, True)
                start, shape = (d_x, _PITCH) if adding else (zeros, 0), (depth, columns, width)
                following = (_coming(inputs, trial, keep, end),)
                multiply_transposed((d_x, _PITCH), start, matrix, (d_y, _PITCH), shape, following)
                for row in range(0, depth * _PITCH * of_gelu, _PITCH):
                    for at in range(row, row + columns, LANES):
                        store(d_x + at, load(d_x + at) * load(slopes + at))
                _move(d_x, d_inputs, place, False)
            first = end
        if d_bias.size:
            write_sums(d_bias, trial, bias_sums)
