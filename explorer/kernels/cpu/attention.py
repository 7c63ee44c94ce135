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
_Q, _K, _V, _O, _DO, _DQ, _DK, _DV = range(8)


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
        room = key.new_empty(min(batch, LANES), _O + 1, size, _pitch(length))
        scores = key.new_zeros(length + 1, _BLOCK)
        _forward((*sequences, outputs), *ctx.options, levels, room, scores)
        ctx.save_for_backward(*sequences, outputs, levels)
        return shaped_like(outputs, query)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        *sequences, levels = ctx.saved_tensors
        (_, _, batch, _, size), length = d_outputs.shape, sequences[_K].shape[1]
        gradients = tuple(map(torch.empty_like, sequences[:_O]))
        operands = *sequences, to_lanes(d_outputs), *gradients
        room = levels.new_empty(min(batch, LANES), len(operands), size, _pitch(length))
        _backward(operands, *ctx.options, levels, room, levels.new_zeros(4, _TILE))
        return *(shaped_like(gradient, d_outputs) for gradient in gradients), None, None, None


@helper
def _move(room: Any, operands: Any, operand: int, place: Any, loading: bool) -> None:
    """Transpose a head of a group of sequences into `room`, with zeros after its end, or back."""
    (trial, head, group), (_, steps, features, batch) = place, operands[operand].shape
    (_, held, size, pitch), count = room.shape, min(batch - group * LANES, LANES)
    source = step_of(operands[operand], trial, 0) + (head * size * batch + group * LANES)
    target = step_of(room, 0, operand)
    for first in range(0, -(-steps // _BLOCK) * _BLOCK, LANES):
        for at in range(size):
            by_step = rows(source + (first * features + at) * batch, features * batch, count)
            by_sequence = rows(target + (at * pitch + first), held * size * pitch, LANES)
            if loading:
                transpose(by_sequence, by_step, (count, steps - first))
            elif first < steps:
                transpose(by_step, by_sequence, (steps - first, count))


@inlined
def _from(head: Any, operand: int, step: int) -> Any:
    """An operand's (feature, time) matrix from this step on. `head` is a sequence's room."""
    return pointer(head) + (operand * head.shape[1] * head.shape[2] + step), head.shape[2]


@helper
def _turn(matrix: Any, turns: Any, direction: float) -> None:
    """Apply the rotary positions in place, or with a direction of −1 their inverse."""
    (start, pitch), pairs, width = matrix, turns.shape[0] // 2, turns.shape[1]
    for pair in range(pairs):
        x, y = start + pair * pitch, start + (pairs + pair) * pitch
        cosines, sines = pointer(turns) + pair * width, pointer(turns) + (pairs + pair) * width
        for at in range(0, width - LANES, LANES):
            cos, sin = load(cosines + at), load(sines + at) * direction
            first, second = load(x + at), load(y + at)
            store(x + at, first * cos - second * sin)
            store(y + at, first * sin + second * cos)


@helper
def _load(room: Any, operands: Any, count: int, place: Any, turns: Any) -> None:
    """Move the first `count` operands into `room`, and give Q and K their rotary positions."""
    for operand in range(count):
        _move(room, operands, operand, place, True)
    for lane in range(min(operands[_Q].shape[3] - place[2] * LANES, LANES)):
        for operand in (_Q, _K):
            _turn(_from(room[lane], operand, 0), turns[operand], 1.0)


@inlined
def _block(first: int, keep: int, length: int, window: int) -> tuple[int, int, int, int]:
    """The block of queries from `first`: its first step, its lanes, and the keys that it sees."""
    step, width = length - keep + first, LANES if keep - first <= LANES else _BLOCK
    return step, width, max(step - window + 1, 0) // _BLOCK * _BLOCK, min(step + _BLOCK, length)


@inlined
def _masked(score: Any, lag: int, numbers: Any, window: int) -> Any:
    """−∞ for the queries that cannot see a key, which is `lag` steps before that of number 0."""
    if lag >= 0 and lag + _BLOCK <= window:
        return score
    return where((numbers >= -lag) * (numbers < window - lag), score, -math.inf)


@helper
def _attend(head: Any, levels: Any, scores: Any, numbers: Any, options: Any) -> None:
    """Write a sequence's O, and each query's log₂ Σ exp(score). `scores` starts with zeros."""
    (keep, length, scale, window), size = options, head.shape[1]
    zeros, shares = (scores, 0), (scores + _BLOCK, _BLOCK)
    for first in range(0, keep, _BLOCK):
        step, width, low, high = _block(first, keep, length, window)
        keys, queries = _from(head, _K, low), _from(head, _Q, first)
        multiply_transposed(shares, zeros, keys, queries, (high - low, width, size))
        for half in range(0, width, LANES):
            column, own = rows(shares[0] + half, _BLOCK, LANES), load(numbers + half)
            top, total = vector_of(-math.inf), vector_of(0.0)
            for at in range(high - low):
                score = _masked(column[at] * (scale * LOG2_E), step - low - at, own, window)
                column[at], top = score, at_least(score, top)
            for at in range(high - low):
                column[at] = share = exp2(column[at] - top)
                total += share
            store(levels + (first + half), top + log(total) * LOG2_E)
            for at in range(high - low):
                column[at] *= 1.0 / total
        outputs, values = _from(head, _O, first), _from(head, _V, low)
        multiply(outputs, zeros, values, shares, (size, width, high - low))


@helper
def _attend_backward(head: Any, levels: Any, tiles: Any, numbers: Any, options: Any) -> None:
    """Write a sequence's dQ, dK and dV. `tiles` starts with zeros."""
    (keep, length, scale, window), (_, size, pitch) = options, head.shape
    zeros, along, turned = (tiles, 0), tiles + _BLOCK, (tiles + _TILE, _BLOCK)
    p, d_s = (tiles + 2 * _TILE, _BLOCK), (tiles + 3 * _TILE, _BLOCK)
    clear(_from(head, _DQ, 0)[0], 3 * size * pitch)
    for first in range(0, keep, _BLOCK):
        step, width, low, high = _block(first, keep, length, window)
        q, o, count = _from(head, _Q, first), _from(head, _O, first), min(keep - first, _BLOCK)
        d_q, d_o = _from(head, _DQ, first), _from(head, _DO, first)
        for half in range(0, width, LANES):
            total = vector_of(0.0)
            for at in range(half, size * pitch, pitch):
                total += load(o[0] + at) * load(d_o[0] + at)
            store(along + half, total)
        for key in range(low, high, _BLOCK):
            k, v = _from(head, _K, key), _from(head, _V, key)
            multiply_transposed(p, zeros, k, q, (_BLOCK, width, size))
            multiply_transposed(d_s, zeros, v, d_o, (_BLOCK, width, size))
            for half in range(0, width, LANES):
                shares, slopes = (
                    rows(p[0] + half, _BLOCK, LANES),
                    rows(d_s[0] + half, _BLOCK, LANES),
                )
                own, level, mean = (
                    load(numbers + half),
                    load(levels + (first + half)),
                    load(along + half),
                )
                for at in range(_BLOCK):
                    score = _masked(shares[at] * (scale * LOG2_E), step - key - at, own, window)
                    shares[at] = share = exp2(score - level)
                    slopes[at] = share * (slopes[at] - mean) * scale
            multiply(d_q, d_q, k, d_s, (size, width, _BLOCK))
            for tile, factor, out in (
                (p, d_o, _from(head, _DV, key)),
                (d_s, q, _from(head, _DK, key)),
            ):
                transpose_matrix(turned, tile, (_BLOCK, count))
                multiply(out, out, factor, turned, (size, _BLOCK, count))


@kernel
def _forward(
    operands: Any,
    turns: Any,
    numbers: Any,
    scale: float,
    window: int,
    levels: Any,
    room: Any,
    scores: Any,
) -> None:
    """`numbers` counts the queries of a block. `room` is (sequence, operand, feature, time)."""
    (trials, heads, batch, _), groups = levels.shape, groups_of(operands[_Q])
    options = operands[_Q].shape[1], operands[_K].shape[1], scale, window
    for part in range(trials * heads * groups):
        (trial, head), group = divmod(part // groups, heads), part % groups
        _load(room, operands, _O, (trial, head, group), turns)
        for lane in range(min(batch - group * LANES, LANES)):
            own, level = room[lane], pointer(levels[trial, head, group * LANES + lane])
            _attend(own, level, pointer(scores), pointer(numbers), options)
        _move(room, operands, _O, (trial, head, group), False)


@kernel
def _backward(
    operands: Any,
    turns: Any,
    numbers: Any,
    scale: float,
    window: int,
    levels: Any,
    room: Any,
    tiles: Any,
) -> None:
    (trials, heads, batch, _), groups = levels.shape, groups_of(operands[_Q])
    options = operands[_Q].shape[1], operands[_K].shape[1], scale, window
    for part in range(trials * heads * groups):
        (trial, head), group = divmod(part // groups, heads), part % groups
        _load(room, operands, _DQ, (trial, head, group), turns)
        for lane in range(min(batch - group * LANES, LANES)):
            own, level = room[lane], pointer(levels[trial, head, group * LANES + lane])
            _attend_backward(own, level, pointer(tiles), pointer(numbers), options)
            for operand in (_Q, _K):
                _turn(_from(own, _DQ + operand, 0), turns[operand], -1.0)
        for operand in range(_DQ, len(operands)):
            _move(room, operands, operand, (trial, head, group), False)
