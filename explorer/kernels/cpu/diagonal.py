"""The complex diagonal recurrence, fused with its input and output maps.

The states never reach main memory: the backward pass computes each trial's again, which is
cheaper than reading them back. A row of states is `width` real parts, then `width` imaginary ones.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cpu.compiling import helper, inlined, kernel, plain
from explorer.kernels.cpu.matrices import (
    add_outer,
    clear,
    copy,
    move,
    multiply,
    step_of,
    steps_in_cache,
)
from explorer.kernels.cpu.simd import LANES, load, padded, pointer, store


def diagonal(
    inputs: Tensor, decay: Tensor, input_weight: Tensor, output_weight: Tensor, keep: int
) -> Tensor:
    """See `reference.diagonal`."""
    return _Diagonal.apply(keep, inputs, decay, input_weight, output_weight)


class _Diagonal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keep: int, *tensors: Tensor) -> Tensor:
        inputs, decay, _, output_weight = operands = plain(*tensors)
        _, _, batch, depth = inputs.shape
        trials, size, _ = output_weight.shape
        row = 2 * padded(decay.shape[1] // 2)
        chunk = steps_in_cache(batch, row)
        outputs = inputs.new_empty(trials, keep, batch, size)
        scratch = (
            inputs.new_zeros(depth + 2, row),
            inputs.new_zeros(row + 1, padded(size)),
            inputs.new_empty(1, chunk + 1, batch, row),
            inputs.new_empty(chunk * batch, padded(size)),
        )
        _forward(*operands, outputs, *scratch)
        ctx.save_for_backward(*operands)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, decay, _, output_weight = operands = ctx.saved_tensors
        _, steps, batch, depth = inputs.shape
        trials, size, _ = output_weight.shape
        row, wanted = 2 * padded(decay.shape[1] // 2), ctx.needs_input_grad[1]
        d_inputs = inputs.new_empty(trials * wanted, steps, batch, padded(depth))
        gradients = [torch.empty_like(tensor) for tensor in operands[1:]]
        scratch = (
            inputs.new_zeros(depth + 2 + size, row),
            inputs.new_zeros(row + 1, padded(depth)),
            inputs.new_empty(depth + 2 + size, row),
            inputs.new_empty(1, steps + 1, batch, row),
            inputs.new_empty(1, steps_in_cache(batch, row) + 1, batch, row),
        )
        _backward(*operands, *plain(d_outputs), d_inputs, *gradients, *scratch)
        return None, d_inputs[..., :depth] if wanted else None, *gradients


@inlined
def _pairs(
    decay: Any, input_weight: Any, output_weight: Any, laid_out: Any, trial: int
) -> tuple[Any, Any, Any]:
    """For λ, B and C of one trial: its copy in `laid_out`, the original, and their shape.

    The rows of `laid_out` are Bᵀ, λ, zeros, and then, for the backward pass, C.
    """
    _, stacked, depth = input_weight.shape
    hidden, size, row = stacked // 2, output_weight.shape[1], laid_out.shape[1]
    ours = pointer(laid_out)
    of_decay = pointer(decay) + trial * stacked, hidden, 1, 0
    of_input = pointer(input_weight) + trial * stacked * depth, hidden * depth, depth, 1
    of_output = pointer(output_weight) + trial * stacked * size, hidden, 1, stacked
    return (
        ((ours + depth * row, row // 2, 1, row), of_decay, (2, hidden, 1)),
        ((ours, row // 2, 1, row), of_input, (2, hidden, depth)),
        ((ours + (depth + 2) * row, row // 2, 1, row), of_output, (2, hidden, size)),
    )


@helper
def _advance(states: Any, previous: Any, inputs: Any, weights: Any, shape: Any) -> None:
    """Write the states of some steps, given the step before. `weights` is as in `_pairs`."""
    steps, batch, depth, row = shape
    decay, width = weights + depth * row, row // 2
    zeros = decay + row, 0
    multiply((states, row), zeros, (inputs, depth), (weights, row), (steps * batch, row, depth))
    for step in range(steps):
        current = states + step * batch * row
        for unit in range(0, width, LANES):
            decay_re, decay_im = load(decay + unit), load(decay + (width + unit))
            for at in range(unit, batch * row, row):
                re, im = load(previous + at), load(previous + (width + at))
                to_re, to_im = current + at, current + (width + at)
                store(to_re, load(to_re) + decay_re * re - decay_im * im)
                store(to_im, load(to_im) + decay_re * im + decay_im * re)
        previous = current


@helper
def _retreat(deltas: Any, carried: Any, states: Any, decay: Any, d_decay: Any, shape: Any) -> None:
    """g_t += λ̄·g_{t+1} and ∂λ += g_t·h̄_{t−1} over some steps; `carried` ends as the first g."""
    steps, batch, row = shape
    width = row // 2
    for step in range(steps - 1, -1, -1):
        current, previous = deltas + step * batch * row, states + step * batch * row
        for unit in range(0, width, LANES):
            decay_re, decay_im = load(decay + unit), load(decay + (width + unit))
            sum_re, sum_im = load(d_decay + unit), load(d_decay + (width + unit))
            for at in range(unit, batch * row, row):
                next_re, next_im = load(carried + at), load(carried + (width + at))
                re = load(current + at) + decay_re * next_re + decay_im * next_im
                im = load(current + (width + at)) + decay_re * next_im - decay_im * next_re
                store(current + at, re)
                store(current + (width + at), im)
                store(carried + at, re)
                store(carried + (width + at), im)
                state_re, state_im = load(previous + at), load(previous + (width + at))
                sum_re = sum_re + (re * state_re + im * state_im)
                sum_im = sum_im + (im * state_re - re * state_im)
            store(d_decay + unit, sum_re)
            store(d_decay + (width + unit), sum_im)


@kernel
def _forward(
    inputs: Any,
    decay: Any,
    input_weight: Any,
    output_weight: Any,
    outputs: Any,
    weights: Any,
    to_output: Any,
    states: Any,
    results: Any,
) -> None:
    _, steps, batch, depth = inputs.shape
    trials, keep, _, size = outputs.shape
    chunk, row, wide = states.shape[1] - 1, states.shape[3], results.shape[1]
    for trial in range(trials):
        of_decay, of_input, of_output = _pairs(decay, input_weight, output_weight, weights, trial)
        copy(*of_decay)
        copy(*of_input)
        copy((pointer(to_output), row // 2 * wide, wide, 1), of_output[1], of_output[2])
        carried, current = pointer(states), step_of(states, 0, 1)
        clear(carried, batch * row)
        for step in range(0, steps, chunk):
            count = min(chunk, steps - step)
            driving = step_of(inputs, trial, step)
            _advance(current, carried, driving, pointer(weights), (count, batch, depth, row))
            move(carried, step_of(states, 0, count), batch * row)
            skipped = max(steps - keep - step, 0)
            if skipped < count:
                rows, scored = (count - skipped) * batch, step_of(states, 0, 1 + skipped)
                result, reading = pointer(results), pointer(to_output)
                zeros = reading + row * wide, 0
                multiply((result, wide), zeros, (scored, row), (reading, wide), (rows, wide, row))
                out = step_of(outputs, trial, step + skipped - (steps - keep))
                copy((out, 0, size, 1), (result, 0, wide, 1), (1, rows, size))


@kernel
def _backward(
    inputs: Any,
    decay: Any,
    input_weight: Any,
    output_weight: Any,
    d_outputs: Any,
    d_inputs: Any,
    d_decay: Any,
    d_input_weight: Any,
    d_output_weight: Any,
    weights: Any,
    to_input: Any,
    sums: Any,
    states: Any,
    deltas: Any,
) -> None:
    _, steps, batch, depth = inputs.shape
    trials, keep, _, size = d_outputs.shape
    chunk, row, wide = deltas.shape[1] - 1, deltas.shape[3], to_input.shape[1]
    carried, delta = pointer(deltas), (step_of(deltas, 0, 1), row)
    our_decay, reading = pointer(weights) + depth * row, pointer(weights) + (depth + 2) * row
    decay_sums, output_sums = pointer(sums) + depth * row, pointer(sums) + (depth + 2) * row
    for trial in range(trials):
        pairs = _pairs(decay, input_weight, output_weight, weights, trial)
        for ours, theirs, shape in pairs:
            copy(ours, theirs, shape)
        copy((pointer(to_input), row // 2 * wide, wide, 1), pairs[1][1], pairs[1][2])
        clear(pointer(sums), sums.size)
        clear(pointer(states), batch * row)
        clear(carried, batch * row)
        for step in range(0, steps, chunk):
            sizes = min(chunk, steps - step), batch, depth, row
            before, after = step_of(states, 0, step), step_of(states, 0, step + 1)
            _advance(after, before, step_of(inputs, trial, step), pointer(weights), sizes)
        for step in range((steps - 1) // chunk * chunk, -1, -chunk):
            count = min(chunk, steps - step)
            skipped = min(max(steps - keep - step, 0), count)
            clear(delta[0], skipped * batch * row)
            if skipped < count:
                rows, scored = (count - skipped) * batch, step + skipped
                given = step_of(d_outputs, trial, scored - (steps - keep)), size
                out = delta[0] + skipped * batch * row, row
                multiply(out, (our_decay + row, 0), given, (reading, row), (rows, row, size))
                read = step_of(states, 0, scored + 1), row
                add_outer((output_sums, row), given, read, (size, row, rows))
            before, rows = step_of(states, 0, step), count * batch
            _retreat(delta[0], carried, before, our_decay, decay_sums, (count, batch, row))
            driving = step_of(inputs, trial, step), depth
            add_outer((pointer(sums), row), driving, delta, (depth, row, rows))
            if d_inputs.size:
                out, back = (step_of(d_inputs, trial, step), wide), pointer(to_input)
                multiply(out, (back + row * wide, 0), delta, (back, wide), (rows, wide, row))
        for ours, theirs, shape in _pairs(d_decay, d_input_weight, d_output_weight, sums, trial):
            copy(theirs, ours, shape)
