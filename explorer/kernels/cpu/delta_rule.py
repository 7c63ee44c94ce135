"""The matrix-state recurrence, on sequences in lanes.

The columns of a state never meet, so each block of them runs through a chunk of steps by itself,
in the cache. The states are kept once in CHUNK steps, and the backward pass computes those between
again. With G the gradient of S_t, r = Pᵀk and u = w·v − β·r, one step back is:

    G += q·doᵀ    e = Gᵀk    H = G − β·k·eᵀ    dq = S_t·do    dk = G·u − β·P·e
    dv = w·e    dw = e·v    dβ = −e·r    da = row sums of H ⊙ S_{t−1}    G ← Diag(a)·H
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cpu.compiling import helper, inlined, kernel
from explorer.kernels.cpu.lanes import (
    CHUNK,
    checkpoint,
    copy_vectors,
    fill_zeros,
    from_lanes,
    gather,
    groups_of,
    lane_buffer,
    scatter,
    to_lanes,
)
from explorer.kernels.cpu.simd import BLOCK, LANES, block_of, blocks, dot, vector_of, vectors

# The rows of the scratch that holds a chunk of each operand, or of its gradient.
_Q, _K, _V, _A, _W, _B, _O, _AK = range(8)


def delta_rule(
    query: Tensor, key: Tensor, value: Tensor, decay: Tensor, write: Tensor, erase: Tensor | None
) -> Tensor:
    """See `reference.delta_rule`."""
    erase = write[..., :0] if erase is None else erase
    return _DeltaRule.apply(torch.is_grad_enabled(), query, key, value, decay, write, erase)


def _scratch(like: Tensor, keys: int, values: int) -> tuple[Tensor, Tensor]:
    """Zeros for a chunk of operands, and room for the history of a block of columns."""
    operands = like.new_zeros(8, CHUNK + 1, max(keys, values + BLOCK), LANES)
    return operands, lane_buffer(like, (CHUNK + 1) * keys + 2 * CHUNK, BLOCK)


class _DeltaRule(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, saving: bool, *sequences: Tensor) -> Tensor:
        operands = query, key, *_ = tuple(map(to_lanes, sequences))
        (trials, steps, batch, heads, values), keys = sequences[2].shape, sequences[1].shape[4]
        saved = (trials, -(-steps // CHUNK)) if saving else (1, 1)
        size = keys * -(-values // BLOCK) * BLOCK
        checkpoints = lane_buffer(key, *saved, -(-batch // LANES) * heads, size)
        outputs = key.new_empty(trials, query.shape[1], heads * values, key.shape[3])
        _forward(operands, checkpoints, heads, outputs, *_scratch(key, keys, values))
        ctx.save_for_backward(*operands, checkpoints)
        return from_lanes(outputs, batch, heads, values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        operands, checkpoints = ctx.saved_tensors[:-1], ctx.saved_tensors[-1]
        batch, heads, values = d_outputs.shape[2:]
        gradients = tuple(map(torch.empty_like, operands))
        scratch = _scratch(checkpoints, operands[1].shape[2] // heads, values)
        more = torch.zeros_like(scratch[0]), torch.empty_like(checkpoints[:1, :1])
        _backward(operands, checkpoints, heads, to_lanes(d_outputs), gradients, *scratch, *more)
        return None, *(
            from_lanes(gradient, batch, heads, gradient.shape[2] // heads) for gradient in gradients
        )


@inlined
def _row(scratch: Any, row: int) -> Any:
    return vectors(scratch) + row * scratch.shape[1] * scratch.shape[2]


@helper
def _load(ours: Any, operands: Any, heads: int, place: Any, count: int) -> None:
    """Gather a chunk of one head's operands, with a decay for each key, and with β also a ⊙ k."""
    trial, first, head, group = place
    keys = operands[_K].shape[2] // heads
    for row in range(len(operands)):
        size, late = operands[row].shape[2] // heads, operands[_K].shape[1] - operands[row].shape[1]
        where = trial, first - late, head * size, group
        gather(_row(ours, row), operands[row], where, (count, size), _pitch(row, size, keys))
    k, a, faded = _row(ours, _K), _row(ours, _A), _row(ours, _AK)
    if operands[_A].shape[2] == heads:
        for step in range(count):
            for at in range(step * keys + 1, (step + 1) * keys):
                a[at] = a[step * keys]
    for at in range(count * keys if operands[_B].size else 0):
        faded[at] = a[at] * k[at]


@inlined
def _pitch(row: int, size: int, keys: int) -> int:
    """The distance between the steps of an operand in the scratch."""
    return -(-size // BLOCK) * BLOCK if row == _V else keys if row == _A else size


@helper
def _advance(history: Any, stride: int, ours: Any, column: int, shape: Any) -> None:
    """Run a block of columns through a chunk, from the state at the start of `history`.

    Each state is written `stride` after the last. u and r follow the states in `history`, and the
    outputs from step `unscored` on go to `ours`.
    """
    steps, keys, wide, erasing, unscored = shape
    state, updates = blocks(history), blocks(history) + (CHUNK + 1) * keys
    found = block_of(0.0)
    for at in range(keys if erasing else 0):
        found += _row(ours, _AK)[at] * state[at]
    for step in range(steps):
        k, a = _row(ours, _K) + step * keys, _row(ours, _A) + step * keys
        update = _row(ours, _W)[step] * blocks(_row(ours, _V) + (step * wide + column))[0]
        if erasing:
            update -= _row(ours, _B)[step] * found
            updates[CHUNK + step], found = found, block_of(0.0)
            # The next step's r is summed here, to spare a pass over the state.
            following = _row(ours, _AK) + (step + 1) * keys
            for at in range(keys):
                state[stride + at] = entries = a[at] * state[at] + k[at] * update
                found += following[at] * entries
        else:
            for at in range(keys):
                state[stride + at] = a[at] * state[at] + k[at] * update
        updates[step], state = update, state + stride
        if step >= unscored:
            q, output = _row(ours, _Q) + step * keys, block_of(0.0)
            for at in range(keys):
                output += q[at] * state[at]
            blocks(_row(ours, _O) + (step * wide + column))[0] = output


@helper
def _retreat(history: Any, carried: Any, ours: Any, d_ours: Any, column: int, shape: Any) -> None:
    """Carry G, the gradient of a block of columns, back through a chunk."""
    steps, keys, wide, erasing, unscored = shape
    updates = blocks(history) + (CHUNK + 1) * keys
    for step in range(steps - 1, -1, -1):
        first, place = step * keys, step * wide + column
        k, a, before = _row(ours, _K) + first, _row(ours, _A) + first, blocks(history) + first
        d_k, d_a = _row(d_ours, _K) + first, _row(d_ours, _A) + first
        if step >= unscored:
            q, d_q = _row(ours, _Q) + first, _row(d_ours, _Q) + first
            given = blocks(_row(ours, _O) + place)[0]
            for at in range(keys):
                carried[at] += q[at] * given
                d_q[at] = dot(before[keys + at], given, d_q[at])
        update, echo = updates[step], block_of(0.0)
        if erasing:
            for at in range(keys):
                echo += k[at] * carried[at]
            erased = _row(ours, _B)[step] * echo
            for at in range(keys):
                gradient, entries, key, decay = carried[at], before[at], k[at], a[at]
                lost = dot(entries, erased, -0.0)
                d_k[at] = dot(gradient, update, d_k[at]) - decay * lost
                d_a[at] = dot(gradient, entries, d_a[at]) - key * lost
                carried[at] = decay * (gradient - key * erased)
            _row(d_ours, _B)[step] -= dot(echo, updates[CHUNK + step], -0.0)
        else:
            for at in range(keys):
                gradient = carried[at]
                echo += k[at] * gradient
                d_k[at] = dot(gradient, update, d_k[at])
                d_a[at] = dot(gradient, before[at], d_a[at])
                carried[at] = a[at] * gradient
        d_write, value = _row(d_ours, _W) + step, blocks(_row(ours, _V) + place)[0]
        d_write[0] = dot(echo, value, d_write[0])
        blocks(_row(d_ours, _V) + place)[0] = _row(ours, _W)[step] * echo


@kernel
def _forward(
    operands: Any, checkpoints: Any, heads: int, outputs: Any, ours: Any, history: Any
) -> None:
    trials, steps = operands[_K].shape[:2]
    keys, values = operands[_K].shape[2] // heads, operands[_V].shape[2] // heads
    wide, unscored, state = _pitch(_V, values, keys), steps - outputs.shape[1], vectors(history)
    for trial in range(trials):
        for first in range(0, steps, CHUNK):
            count = min(CHUNK, steps - first)
            shape = count, keys, wide, operands[_B].size > 0, unscored - first
            for part in range(checkpoints.shape[2]):
                head, group = divmod(part, groups_of(operands[_K]))
                before = checkpoint(checkpoints, trial, first, part)
                after = checkpoint(checkpoints, trial, first + CHUNK, part)
                fill_zeros(before, 0 if first else keys * wide)
                _load(ours, operands, heads, (trial, first, head, group), count)
                for column in range(0, wide, BLOCK):
                    copy_vectors(state, before + column * keys, keys * BLOCK)
                    _advance(history, 0, ours, column, shape)
                    if first + CHUNK < steps:
                        copy_vectors(after + column * keys, state, keys * BLOCK)
                place = trial, first - unscored, head * values, group
                scatter(_row(ours, _O), outputs, place, (count, values), wide)


@kernel
def _backward(
    operands: Any,
    checkpoints: Any,
    heads: int,
    d_outputs: Any,
    gradients: Any,
    ours: Any,
    history: Any,
    d_ours: Any,
    d_states: Any,
) -> None:
    trials, steps = operands[_K].shape[:2]
    keys, values = operands[_K].shape[2] // heads, operands[_V].shape[2] // heads
    wide, unscored = _pitch(_V, values, keys), steps - d_outputs.shape[1]
    for trial in range(trials):
        fill_zeros(vectors(d_states), d_states.size // LANES)
        for first in range((steps - 1) // CHUNK * CHUNK, -1, -CHUNK):
            count = min(CHUNK, steps - first)
            shape = count, keys, wide, operands[_B].size > 0
            for part in range(checkpoints.shape[2]):
                head, group = divmod(part, groups_of(operands[_K]))
                before = checkpoint(checkpoints, trial, first, part)
                carried = checkpoint(d_states, 0, 0, part)
                _load(ours, operands, heads, (trial, first, head, group), count)
                place = trial, first - unscored, head * values, group
                gather(_row(ours, _O), d_outputs, place, (count, values), wide)
                for column in range(0, wide, BLOCK):
                    copy_vectors(vectors(history), before + column * keys, keys * BLOCK)
                    _advance(history, keys, ours, column, (*shape, count))
                    own = blocks(carried + column * keys)
                    _retreat(history, own, ours, d_ours, column, (*shape, unscored - first))
                _unload(d_ours, gradients, heads, (trial, first, head, group), count)


@helper
def _unload(d_ours: Any, gradients: Any, heads: int, place: Any, count: int) -> None:
    """Scatter the gradients of what `_load` gathered, and clear their sums."""
    trial, first, head, group = place
    keys, d_a = gradients[_K].shape[2] // heads, _row(d_ours, _A)
    if gradients[_A].shape[2] == heads:
        for step in range(count):
            total = vector_of(0.0)
            for at in range(step * keys, (step + 1) * keys):
                total += d_a[at]
            d_a[step * keys] = total
    for row in range(len(gradients)):
        array = gradients[row]
        size, late = array.shape[2] // heads, gradients[_K].shape[1] - array.shape[1]
        where, pitch = (trial, first - late, head * size, group), _pitch(row, size, keys)
        scatter(_row(d_ours, row), array, where, (count, size), pitch)
        fill_zeros(_row(d_ours, row), count * pitch)
