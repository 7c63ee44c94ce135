"""Mamba's recurrence. A program carries all N states of some of the D channels of one sequence.

A tile is (ROWS, COLUMNS), where ROWS is N padded to a power of two. `at` and `asked` count
sequences, through the trials and steps of the inputs and of the outputs.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cuda.checkpoints import INTERVAL, Tiling, keep_if_due, summed
from explorer.kernels.cuda.launching import for_each_trial, learns, require_fit
from explorer.kernels.cuda.tiles import load_gates, locate_columns, when
from explorer.kernels.stepwise import linear

# With more, the backward pass runs out of registers.
MOST_STATES = 128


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
    trials, states, _ = rate.shape
    require_fit(states, MOST_STATES, "states for each of Mamba's channels")
    step, selection = selected.split([step_weight.shape[2], 2 * states], -1)
    logits = linear(step, step_weight, step_bias)
    operands = for_each_trial(trials, signal, logits, selection, rate, skip)
    return _SelectiveScan.apply(min(keep, signal.shape[1]), signed, learns(*operands), *operands)


class _SelectiveScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keep: int, signed: bool, saving: bool, *operands: Tensor) -> Tensor:
        signal, _, _, rate, _ = operands
        trials, steps, batch, channels = signal.shape
        ctx.tiling = tiling = Tiling(trials * batch, *rate.shape[1:])
        ctx.sizes = steps, batch, keep
        ctx.constants = {"N": rate.shape[1], "D": channels, "SIGNED": bool(signed)}
        outputs = signal.new_empty(trials, keep, batch, channels)
        checkpoints = tiling.checkpoints(signal) if saving else None
        tiling.forward(_forward, *operands, checkpoints, outputs, *ctx.sizes, **ctx.constants)
        ctx.save_for_backward(*operands, checkpoints)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        signal, logits, selection, rate, _, _ = saved = ctx.saved_tensors
        trials, _, batch, channels = signal.shape
        d_inputs = torch.empty_like(signal), torch.empty_like(logits)
        d_selection = ctx.tiling.shares(selection)
        d_weights = rate.new_empty(trials, batch, rate.shape[1] + 1, channels)
        buffers = *saved, d_outputs.contiguous(), *d_inputs, d_selection, d_weights
        ctx.tiling.backward(_backward, *buffers, *ctx.sizes, **ctx.constants)
        d_weights = d_weights.sum(1)
        return None, None, None, *d_inputs, summed(d_selection), d_weights[:, :-1], d_weights[:, -1]


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    """The last term puts back what rounding 1 + e^−|x| took, which is all of a tiny result."""
    small = tl.exp(-tl.abs(x))
    rounded = 1 + small
    return tl.maximum(x, 0.0) + tl.log(rounded) + (small - (rounded - 1)) / rounded


@triton.jit
def _step(
    state: tl.tensor,
    sequences: tl.tuple,
    rates: tl.tensor,
    at: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    N: tl.constexpr,
    D: tl.constexpr,
    SIGNED: tl.constexpr,
) -> tl.tuple:
    """Return h_t, and the u, Δ's logit, Δ, B, C, a and ∂a/∂(−Δ·rate) that belong to it."""
    signal, logits, selection = sequences
    u = tl.load(signal + at * D + columns, columns < D, other=0.0)
    logit = tl.load(logits + at * D + columns, columns < D, other=0.0)
    b, c = load_gates(selection + at * 2 * N + rows, rows < N, 2, N)
    delta = _softplus(logit)
    slope = tl.exp(-delta * rates) * (2 if SIGNED else 1)
    a = slope - 1 if SIGNED else slope
    return a * state + b * (delta * u), (u, logit, delta, b, c, a, slope)


@triton.jit(do_not_specialize=["steps", "batch", "keep"])
def _forward(
    signal: tl.tensor,
    logits: tl.tensor,  # Δ before its softplus
    selection: tl.tensor,  # B and C, side by side
    rate: tl.tensor,
    skip: tl.tensor,
    checkpoints: tl.tensor,  # or None
    outputs: tl.tensor,
    steps: tl.tensor,
    batch: tl.tensor,
    keep: tl.tensor,
    N: tl.constexpr,
    D: tl.constexpr,
    SIGNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    trial, sequence, _, rows, columns, tile = locate_columns(program, batch, D, ROWS, COLUMNS)
    real, sequences = columns < D, (signal, logits, selection)
    rates = tl.load(rate + (trial * N + rows) * D + columns, (rows < N) & real, other=0.0)
    skips = tl.load(skip + trial * D + columns, real, other=0.0)
    state = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(steps):
        if checkpoints is not None:
            keep_if_due(checkpoints, program, step, steps, tile, state)
        at = (trial * steps + step) * batch + sequence
        state, parts = _step(state, sequences, rates, at, rows, columns, N, D, SIGNED)
        if step >= steps - keep:
            asked = (trial * keep + keep - steps + step) * batch + sequence
            output = tl.sum(parts[4] * state, 0, keep_dims=True) + skips * parts[0]
            tl.store(outputs + asked * D + columns, output, real)


@triton.jit(do_not_specialize=["first", "steps", "batch", "keep"])
def _backward(
    scratch: tl.tensor,
    first: tl.tensor,
    signal: tl.tensor,
    logits: tl.tensor,
    selection: tl.tensor,
    rate: tl.tensor,
    skip: tl.tensor,
    checkpoints: tl.tensor,
    d_outputs: tl.tensor,
    d_signal: tl.tensor,
    d_logits: tl.tensor,
    d_selection: tl.tensor,
    d_weights: tl.tensor,  # (trial, batch, N + 1, D): each sequence's share of ∂rate and ∂skip
    steps: tl.tensor,
    batch: tl.tensor,
    keep: tl.tensor,
    N: tl.constexpr,
    D: tl.constexpr,
    SIGNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    TILE: tl.constexpr = ROWS * COLUMNS
    BLOCKS: tl.constexpr = (D + COLUMNS - 1) // COLUMNS
    program = tl.program_id(0).to(tl.int64) + first
    trial, sequence, block, rows, columns, tile = locate_columns(program, batch, D, ROWS, COLUMNS)
    real, sequences = columns < D, (signal, logits, selection)
    rates = tl.load(rate + (trial * N + rows) * D + columns, (rows < N) & real, other=0.0)
    skips = tl.load(skip + trial * D + columns, real, other=0.0)
    scratch += (program - first) * INTERVAL * TILE
    spans = tl.cdiv(steps, INTERVAL)
    d_state = tl.zeros((ROWS, COLUMNS), tl.float32)
    d_rates = tl.zeros((ROWS, COLUMNS), tl.float32)
    d_skips = tl.zeros((1, COLUMNS), tl.float32)
    for done in range(spans):
        span = spans - 1 - done
        start = span * INTERVAL
        length = tl.minimum(steps - start, INTERVAL)
        state = tl.load(checkpoints + (program * spans + span) * TILE + tile)
        tl.store(scratch + tile, state)
        for ahead in range(1, length):
            at = (trial * steps + start + ahead - 1) * batch + sequence
            state = _step(state, sequences, rates, at, rows, columns, N, D, SIGNED)[0]
            tl.store(scratch + ahead * TILE + tile, state)
        tl.debug_barrier()
        for back in range(length):
            step = start + length - 1 - back
            at = (trial * steps + step) * batch + sequence
            before = tl.load(scratch + (step - start) * TILE + tile)
            after, parts = _step(before, sequences, rates, at, rows, columns, N, D, SIGNED)
            u, logit, delta, b, c, a, slope = parts
            asked = (trial * keep + keep - steps + step) * batch + sequence
            given = tl.load(d_outputs + asked * D + columns, when(step >= steps - keep, real), 0.0)
            d_state += c * given
            d_skips += u * given

            share = d_selection + (at * BLOCKS + block) * 2 * N + rows
            tl.store(share, tl.sum(d_state * (delta * u), 1, keep_dims=True), rows < N)
            tl.store(share + N, tl.sum(after * given, 1, keep_dims=True), rows < N)
            d_exponent = d_state * before * slope
            d_rates -= d_exponent * delta
            d_drive = tl.sum(d_state * b, 0, keep_dims=True)
            d_delta = d_drive * u - tl.sum(d_exponent * rates, 0, keep_dims=True)
            tl.store(d_signal + at * D + columns, d_drive * delta + skips * given, real)
            tl.store(d_logits + at * D + columns, d_delta * tl.sigmoid(logit), real)
            d_state *= a
        tl.debug_barrier()
    d_weights += (trial * batch + sequence) * (N + 1) * D
    tl.store(d_weights + rows * D + columns, d_rates, (rows < N) & real)
    tl.store(d_weights + N * D + columns, d_skips, real)
