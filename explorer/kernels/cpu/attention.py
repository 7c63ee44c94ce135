"""Causal softmax attention, on sequences in lanes.

Each sequence's head is transposed to (feature, time), so that the lanes are queries. A softmax
over keys then never crosses lanes, and no size of a batch or of a head wastes any. The backward
pass finds the shares P again from each query's log-sum (Dao et al. 2022, arXiv:2205.14135):

    dV = Pᵀ·dO    dS = P ⊙ (dO·Vᵀ − row sums of dO ⊙ O)    dQ = scale·dS·K    dK = scale·dSᵀ·Q
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from explorer.kernels.attention import angles
from explorer.kernels.cpu.activations import LOG2_E, exp2, log
from explorer.kernels.cpu.compiling import helper, inlined, kernel
from explorer.kernels.cpu.lanes import groups_of, shaped_like, to_lanes
from explorer.kernels.cpu.matrices import (
    clear,
    multiply,
    multiply_transposed,
    step_of,
    transpose_matrix,
)
from explorer.kernels.cpu.rows import rows, transpose
from explorer.kernels.cpu.simd import (
    LANES,
    at_least,
    load,
    pointer,
    store,
    vector_of,
    where,
)

# Queries and keys are taken this many at a time.
_BLOCK = 2 * LANES
_TILE = _BLOCK * _BLOCK


def attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float, window: int, rotary: bool
) -> Tensor:
    """See `attention.attend`."""
    return _Attend.apply(query, key, value, scale, window, rotary)


def _pitch(steps: int) -> int:
    """Whole blocks, and one vector more, so that a column does not lie in one set of the cache."""
    return -(-steps // _BLOCK) * _BLOCK + LANES


@lru_cache(8)
def _turns(length: int, keep: int, size: int, rotary: bool) -> Tensor:
    """The cosines and then the sines of the last steps, (feature, time)."""
    if not rotary:
        return torch.empty(0, 0)
    turned = angles(length, size, torch.empty(0, dtype=torch.float32))[-keep:].T
    return pad(torch.cat([turned.cos(), turned.sin()]), (0, _pitch(keep) - keep)).contiguous()


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *operands: Any) -> Tensor:
        query, key, _, scale, window, rotary = operands
        (trials, keep, batch, heads, size), length = query.shape, key.shape[1]
        sequences = tuple(map(to_lanes, operands[:3]))
        outputs = torch.empty_like(sequences[0])
        levels = key.new_empty(trials, heads, batch, _pitch(keep))
        turns = tuple(_turns(length, steps, size, rotary) for steps in (keep, length))
        ctx.options = turns, torch.arange(_BLOCK, dtype=key.dtype), float(scale), window
        heads_room = key.new_empty(4, min(batch, LANES), size, _pitch(length))
        scores = key.new_empty(_pitch(length) + 1, _BLOCK)
        _forward(sequences, *ctx.options, outputs, levels, heads_room, scores)
        ctx.save_for_backward(*sequences, outputs, levels)
        return shaped_like(outputs, query)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        *sequences, levels = ctx.saved_tensors
        (_, _, batch, _, size), length = d_outputs.shape, sequences[1].shape[1]
        gradients = tuple(map(torch.empty_like, sequences[:3]))
        heads_room = levels.new_empty(8, min(batch, LANES), size, _pitch(length))
        operands, tiles = (*sequences, to_lanes(d_outputs)), levels.new_zeros(4, _TILE)
        _backward(operands, *ctx.options, levels, gradients, heads_room, tiles)
        return *(shaped_like(gradient, d_outputs) for gradient in gradients), None, None, None


@inlined
def _head(room: Any, operand: int, sequence: int) -> Any:
    """A (feature, time) matrix of an (operand, sequence, feature, time) array."""
    return step_of(room, operand, sequence)


@helper
def _move(room: Any, operand: int, array: Any, place: Any, loading: bool) -> None:
    """Transpose a head of a group of sequences into `room`, with zeros after its end, or back."""
    (trial, head, group), (_, steps, features, batch) = place, array.shape
    (_, _, size, pitch), count = room.shape, min(batch - group * LANES, LANES)
    for first in range(0, -(-steps // _BLOCK) * _BLOCK, LANES):
        source = step_of(array, trial, 0) + (
            (first * features + head * size) * batch + group * LANES
        )
        for at in range(size):
            by_step = rows(source + at * batch, features * batch, count)
            by_sequence = rows(_head(room, operand, 0) + (at * pitch + first), size * pitch, LANES)
            if loading:
                transpose(by_sequence, by_step, (count, steps - first))
            elif first < steps:
                transpose(by_step, by_sequence, (steps - first, count))


@helper
def _turn(head: Any, pitch: int, turns: Any, direction: float) -> None:
    """Apply the rotary positions in place, or with a direction of −1 their inverse."""
    pairs, width = turns.shape[0] // 2, turns.shape[1]
    for pair in range(pairs):
        x, y = head + pair * pitch, head + (pairs + pair) * pitch
        cosines, sines = pointer(turns) + pair * width, pointer(turns) + (pairs + pair) * width
        for at in range(0, width - LANES, LANES):
            cos, sin = load(cosines + at), load(sines + at) * direction
            first, second = load(x + at), load(y + at)
            store(x + at, first * cos - second * sin)
            store(y + at, first * sin + second * cos)


@inlined
def _seen(first: int, keep: int, length: int, window: int) -> tuple[int, int, int]:
    """For the block of queries from `first`: its first one's step, and the keys that it sees."""
    step = length - keep + first
    return step, max(step - window + 1, 0) // _BLOCK * _BLOCK, min(step + _BLOCK, length)


@inlined
def _masked(score: Any, lag: int, numbers: Any, window: int) -> Any:
    """−∞ for the queries that cannot see a key, which is `lag` steps before that of number 0."""
    if lag >= 0 and lag + _BLOCK <= window:
        return score
    return where((numbers >= -lag) * (numbers < window - lag), score, -math.inf)


@kernel
def _forward(
    operands: Any,
    turns: Any,
    numbers: Any,
    scale: float,
    window: int,
    outputs: Any,
    levels: Any,
    room: Any,
    scores: Any,
) -> None:
    """`levels` takes each query's log₂ Σ exp(score). `numbers` counts the queries of a block."""
    (trials, heads, batch, _), (_, _, size, pitch) = levels.shape, room.shape
    keep, length, rate = outputs.shape[1], operands[1].shape[1], scale * LOG2_E
    zeros, shares = (pointer(scores), 0), pointer(scores) + _BLOCK
    clear(pointer(scores), _BLOCK)
    for part in range(trials * heads * groups_of(outputs)):
        trial, head = divmod(part // groups_of(outputs), heads)
        group = part % groups_of(outputs)
        for operand in range(3):
            _move(room, operand, operands[operand], (trial, head, group), True)
        for lane in range(min(batch - group * LANES, LANES)):
            q, k, v, o = (
                _head(room, 0, lane),
                _head(room, 1, lane),
                _head(room, 2, lane),
                _head(room, 3, lane),
            )
            level = step_of(levels, trial, head) + (group * LANES + lane) * levels.shape[3]
            _turn(q, pitch, turns[0], 1.0)
            _turn(k, pitch, turns[1], 1.0)
            for first in range(0, keep, _BLOCK):
                step, low, high = _seen(first, keep, length, window)
                width = LANES if keep - first <= LANES else _BLOCK
                shape = high - low, width, size
                multiply_transposed(
                    (shares, _BLOCK), zeros, (k + low, pitch), (q + first, pitch), shape
                )
                for half in range(0, width, LANES):
                    column, own = shares + half, load(pointer(numbers) + half)
                    top, total = vector_of(-math.inf), vector_of(0.0)
                    for at in range(high - low):
                        score = _masked(
                            load(column + at * _BLOCK) * rate, step - low - at, own, window
                        )
                        store(column + at * _BLOCK, score)
                        top = at_least(score, top)
                    for at in range(high - low):
                        share = exp2(load(column + at * _BLOCK) - top)
                        store(column + at * _BLOCK, share)
                        total += share
                    store(level + (first + half), top + log(total) * LOG2_E)
                    total = 1.0 / total
                    for at in range(high - low):
                        store(column + at * _BLOCK, load(column + at * _BLOCK) * total)
                shape = size, width, high - low
                multiply((o + first, pitch), zeros, (v + low, pitch), (shares, _BLOCK), shape)
        _move(room, 3, outputs, (trial, head, group), False)


@kernel
def _backward(
    operands: Any,
    turns: Any,
    numbers: Any,
    scale: float,
    window: int,
    levels: Any,
    gradients: Any,
    room: Any,
    tiles: Any,
) -> None:
    """`operands` are Q, K, V, O and dO. `tiles` starts as zeros."""
    (trials, heads, batch, _), (_, _, size, pitch) = levels.shape, room.shape
    keep, length, rate = operands[0].shape[1], operands[1].shape[1], scale * LOG2_E
    zeros, along = (pointer(tiles), 0), pointer(tiles) + _BLOCK
    p, d_s, turned = pointer(tiles) + _TILE, pointer(tiles) + 2 * _TILE, pointer(tiles) + 3 * _TILE
    for part in range(trials * heads * groups_of(operands[0])):
        trial, head = divmod(part // groups_of(operands[0]), heads)
        group = part % groups_of(operands[0])
        for operand in range(5):
            _move(room, operand, operands[operand], (trial, head, group), True)
        for lane in range(min(batch - group * LANES, LANES)):
            q, k, v = _head(room, 0, lane), _head(room, 1, lane), _head(room, 2, lane)
            o, d_o = _head(room, 3, lane), _head(room, 4, lane)
            d_q, d_k, d_v = _head(room, 5, lane), _head(room, 6, lane), _head(room, 7, lane)
            level = step_of(levels, trial, head) + (group * LANES + lane) * levels.shape[3]
            _turn(q, pitch, turns[0], 1.0)
            _turn(k, pitch, turns[1], 1.0)
            for gradient in (d_q, d_k, d_v):
                clear(gradient, size * pitch)
            for first in range(0, keep, _BLOCK):
                step, low, high = _seen(first, keep, length, window)
                queries = min(keep - first, _BLOCK)
                width = LANES if queries <= LANES else _BLOCK
                for half in range(0, width, LANES):
                    total = vector_of(0.0)
                    for at in range(first + half, size * pitch, pitch):
                        total += load(o + at) * load(d_o + at)
                    store(along + half, total)
                for key in range(low, high, _BLOCK):
                    shape = _BLOCK, width, size
                    multiply_transposed(
                        (p, _BLOCK), zeros, (k + key, pitch), (q + first, pitch), shape
                    )
                    multiply_transposed(
                        (d_s, _BLOCK), zeros, (v + key, pitch), (d_o + first, pitch), shape
                    )
                    for half in range(0, width, LANES):
                        own, top = load(pointer(numbers) + half), load(level + (first + half))
                        for row in range(_BLOCK):
                            at = row * _BLOCK + half
                            share = exp2(
                                _masked(load(p + at) * rate, step - key - row, own, window) - top
                            )
                            store(p + at, share)
                            store(d_s + at, share * (load(d_s + at) - load(along + half)) * scale)
                    out, shape = (d_q + first, pitch), (size, width, _BLOCK)
                    multiply(out, out, (k + key, pitch), (d_s, _BLOCK), shape)
                    for tile, factor, target in ((p, d_o, d_v), (d_s, q, d_k)):
                        transpose_matrix((turned, _BLOCK), (tile, _BLOCK), (_BLOCK, queries))
                        out, shape = (target + key, pitch), (size, _BLOCK, queries)
                        multiply(out, out, (factor + first, pitch), (turned, _BLOCK), shape)
            _turn(d_q, pitch, turns[0], -1.0)
            _turn(d_k, pitch, turns[1], -1.0)
        for operand in range(3):
            _move(room, 5 + operand, gradients[operand], (trial, head, group), False)
