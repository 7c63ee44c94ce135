"""Mamba's recurrence, from its time step to its read-out, on sequences in lanes.

The states are kept once in CHUNK steps, and the backward pass computes those between again. A
chunk of one group of sequences is first gathered into scratch, where it stays in the cache.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cpu.activations import LOG2_E, exp2, sigmoid, softplus
from explorer.kernels.cpu.compiling import helper, inlined, kernel, plain
from explorer.kernels.cpu.lanes import (
    CHUNK,
    checkpoint,
    copy_vectors,
    fill_zeros,
    from_lanes,
    gather,
    lane_buffer,
    scatter,
    to_whole_lanes,
    write_sums,
)
from explorer.kernels.cpu.simd import LANES, pointer, vector_of, vectors


def selective_scan(
    signal: Tensor,
    selected: Tensor,
    step_weight: Tensor,
    step_bias: Tensor,
    rate: Tensor,
    skip: Tensor,
    keep: int,
    signed: bool = False,
) -> Tensor:
    """See `reference.selective_scan`."""
    # A channel's weights lie in one row: those of its step, then its bias, skip and rates.
    weights = torch.cat([step_weight, step_bias[..., None], skip[..., None], rate.mT], -1)
    options = step_weight.shape[2], signed, keep, torch.is_grad_enabled()
    return _SelectiveScan.apply(signal, selected, weights, *options)


def _scratch(signal: Tensor, selected: Tensor, states: int) -> tuple[Tensor, ...]:
    """Room for a chunk's signal, selections and outputs, and for one channel's history."""
    rows = signal.shape[2], selected.shape[2], signal.shape[2], 3 * states + 2
    return tuple(lane_buffer(signal, CHUNK, size) for size in rows)


class _SelectiveScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        sequences, selections, weights, rank, signed, keep, saving = arguments
        signal, selected, (weights,) = (
            to_whole_lanes(sequences),
            to_whole_lanes(selections),
            plain(weights),
        )
        (trials, channels, row), (_, steps, _, batch) = weights.shape, signal.shape
        saved = (trials, -(-steps // CHUNK)) if saving else (1, 1)
        checkpoints = lane_buffer(signal, *saved, batch // LANES, channels * (row - rank - 2))
        outputs = signal.new_empty(trials, keep, channels, batch)
        operands, ctx.options = (signal, selected, weights, checkpoints), (rank, signed)
        _forward(*operands, rank, signed, outputs, *_scratch(signal, selected, row - rank - 2))
        ctx.save_for_backward(*operands)
        return from_lanes(outputs, sequences.shape[2])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        signal, selected, weights, checkpoints = ctx.saved_tensors
        gradients = [
            operand.new_empty(len(weights), *operand.shape[1:]) for operand in ctx.saved_tensors[:3]
        ]
        scratch = _scratch(signal, selected, weights.shape[2] - ctx.options[0] - 2)
        sums = weights.new_zeros(weights[0].numel(), LANES)
        more = torch.empty_like(scratch[1]), torch.empty_like(checkpoints[:1, :1]), sums
        given = to_whole_lanes(d_outputs)
        _backward(*ctx.saved_tensors, *ctx.options, given, *gradients, *scratch, *more)
        d_sequences = (from_lanes(gradient, d_outputs.shape[2]) for gradient in gradients[:2])
        return *d_sequences, gradients[2], None, None, None, None


@inlined
def _history(scratch: Any, states: int) -> tuple[Any, Any, Any, Any]:
    """A channel's states before and after each step, its decays, and Δ and its input."""
    history = vectors(scratch)
    decays = history + (CHUNK + 1) * states
    return history, decays, decays + CHUNK * states, decays + CHUNK * (states + 1)


@helper
def _advance(scratch: Any, signal: Any, selected: Any, weights: Any, shape: Any) -> None:
    """Fill one channel's `_history` from its first states."""
    steps, channels, rank, states, signed = shape
    history, decays, lengths, logits = _history(scratch, states)
    row, rates, doubling = rank + 2 * states, weights + (rank + 2), vector_of(signed)
    for step in range(steps):
        logit = vector_of(weights[rank])
        for at in range(rank):
            logit += weights[at] * selected[step * row + at]
        logits[step], lengths[step] = logit, softplus(logit)
    for step in range(steps):
        exponent, written = lengths[step] * -LOG2_E, lengths[step] * signal[step * channels]
        writing, first = selected + (step * row + rank), step * states
        for at in range(states):
            decays[first + at] = exp2(exponent * rates[at] + doubling) - doubling
        for at in range(states):
            kept = decays[first + at] * history[first + at]
            history[first + states + at] = kept + written * writing[at]


@kernel
def _forward(
    signal: Any,
    selected: Any,
    weights: Any,
    checkpoints: Any,
    rank: int,
    signed: int,
    outputs: Any,
    our_signal: Any,
    our_selected: Any,
    our_outputs: Any,
    scratch: Any,
) -> None:
    (trials, channels, width), (_, steps, row, batch) = weights.shape, selected.shape
    states, unscored = width - rank - 2, steps - outputs.shape[1]
    u, selections, y = vectors(our_signal), vectors(our_selected), vectors(our_outputs)
    history = vectors(scratch)
    for trial in range(trials):
        for first in range(0, steps, CHUNK):
            count = min(CHUNK, steps - first)
            for group in range(batch // LANES):
                before = checkpoint(checkpoints, trial, first, group)
                after = checkpoint(checkpoints, trial, first + CHUNK, group)
                fill_zeros(before, 0 if first else channels * states)
                gather(u, signal, (trial, first, 0, group), (count, channels), channels)
                gather(selections, selected, (trial, first, 0, group), (count, row), row)
                for channel in range(channels):
                    own = pointer(weights) + (trial * channels + channel) * width
                    copy_vectors(history, before + channel * states, states)
                    shape = count, channels, rank, states, signed
                    _advance(scratch, u + channel, selections, own, shape)
                    if first + CHUNK < steps:
                        copy_vectors(after + channel * states, history + count * states, states)
                    for step in range(max(unscored - first, 0), count):
                        reading = selections + (step * row + rank + states)
                        total = own[rank + 1] * u[step * channels + channel]
                        for at in range(states):
                            total += reading[at] * history[(step + 1) * states + at]
                        y[step * channels + channel] = total
                scatter(
                    y, outputs, (trial, first - unscored, 0, group), (count, channels), channels
                )


@helper
def _retreat(scratch: Any, values: Any, gradients: Any, shape: Any) -> None:
    """Carry one channel's gradient back through a chunk. That of u takes the place of that of y."""
    u, selections, weights = values
    d_y, d_selections, d_weights, carried = gradients
    steps, channels, rank, states, signed, unscored = shape
    history, decays, lengths, logits = _history(scratch, states)
    row, rates, d_rates = rank + 2 * states, weights + (rank + 2), d_weights + (rank + 2)
    for step in range(steps - 1, -1, -1):
        first, signal, length = step * states, u[step * channels], lengths[step]
        writing, d_writing = selections + (step * row + rank), d_selections + (step * row + rank)
        d_signal = vector_of(0.0)
        if step >= unscored:
            given = d_y[step * channels]
            d_signal = given * weights[rank + 1]
            d_weights[rank + 1] += given * signal
            for at in range(states):
                carried[at] += given * writing[states + at]
                d_writing[states + at] += given * history[first + states + at]
        written, doubling = length * signal, vector_of(signed)
        d_written, d_length = vector_of(0.0), vector_of(0.0)
        for at in range(states):
            gradient, decay = carried[at], decays[first + at]
            carried[at] = gradient * decay
            d_written += gradient * writing[at]
            d_writing[at] += gradient * written
            d_exponent = gradient * (decay + doubling) * history[first + at]
            d_length -= d_exponent * rates[at]
            d_rates[at] -= d_exponent * length
        d_y[step * channels] = d_signal + d_written * length
        lengths[step] = d_length + d_written * signal
    for step in range(steps):
        d_logit = lengths[step] * sigmoid(logits[step])
        d_weights[rank] += d_logit
        for at in range(rank):
            d_weights[at] += d_logit * selections[step * row + at]
            d_selections[step * row + at] += d_logit * weights[at]


@kernel
def _backward(
    signal: Any,
    selected: Any,
    weights: Any,
    checkpoints: Any,
    rank: int,
    signed: int,
    d_outputs: Any,
    d_signal: Any,
    d_selected: Any,
    d_weights: Any,
    our_signal: Any,
    our_selected: Any,
    our_outputs: Any,
    scratch: Any,
    our_d_selected: Any,
    d_states: Any,
    sums: Any,
) -> None:
    (trials, channels, width), (_, steps, row, batch) = weights.shape, selected.shape
    states, unscored = width - rank - 2, steps - d_outputs.shape[1]
    u, selections, d_y = vectors(our_signal), vectors(our_selected), vectors(our_outputs)
    d_selections = vectors(our_d_selected)
    for trial in range(trials):
        fill_zeros(vectors(d_states), d_states.size // LANES)
        for first in range((steps - 1) // CHUNK * CHUNK, -1, -CHUNK):
            count = min(CHUNK, steps - first)
            for group in range(batch // LANES):
                before = checkpoint(checkpoints, trial, first, group)
                carried, place = checkpoint(d_states, 0, 0, group), (trial, first, 0, group)
                gather(u, signal, place, (count, channels), channels)
                gather(selections, selected, place, (count, row), row)
                gather(
                    d_y, d_outputs, (trial, first - unscored, 0, group), (count, channels), channels
                )
                fill_zeros(d_selections, count * row)
                for channel in range(channels):
                    own = pointer(weights) + (trial * channels + channel) * width
                    copy_vectors(vectors(scratch), before + channel * states, states)
                    shape = count, channels, rank, states, signed
                    _advance(scratch, u + channel, selections, own, shape)
                    d_own, d_state = vectors(sums) + channel * width, carried + channel * states
                    gradients = d_y + channel, d_selections, d_own, d_state
                    values = u + channel, selections, own
                    _retreat(scratch, values, gradients, (*shape, unscored - first))
                scatter(d_y, d_signal, place, (count, channels), channels)
                scatter(d_selections, d_selected, place, (count, row), row)
        write_sums(d_weights, trial, vectors(sums))
