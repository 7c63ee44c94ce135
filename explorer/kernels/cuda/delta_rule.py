"""The matrix-state recurrence. A program carries some columns of one head of one sequence.

The columns of S are independent, so only gradients that sum over them need the other programs:
each writes its share. A tile is (ROWS, COLUMNS), where ROWS is K padded to a power of two. `at` and
`asked` count heads, through the trials and steps of the keys and of the queries.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cuda.checkpoints import INTERVAL, Tiling, keep_if_due, summed
from explorer.kernels.cuda.launching import learns, require_fit
from explorer.kernels.cuda.tiles import locate_columns
from explorer.kernels.limits import MOST_KEYS


def delta_rule(
    query: Tensor, key: Tensor, value: Tensor, decay: Tensor, write: Tensor, erase: Tensor | None
) -> Tensor:
    """See `reference.delta_rule`."""
    trials, _, batch, heads, size = key.shape
    require_fit(size, MOST_KEYS, "key channels in a head")
    tiling = Tiling(trials * batch * heads, size, value.shape[4])
    # A shared operand is copied for each head, as its gradient would be in any case.
    given = query, key, value, decay, write, erase
    operands = [None if operand is None else operand.contiguous() for operand in given]
    return _DeltaRule.apply(tiling, learns(*given), *operands)


class _DeltaRule(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiling: Tiling, saving: bool, *operands: Tensor) -> Tensor:
        query, key, value, decay, *_ = operands
        _, steps, batch, heads, size = key.shape
        outputs = value.new_empty(*query.shape[:-1], value.shape[4])
        checkpoints = tiling.checkpoints(value) if saving else None
        ctx.tiling, ctx.sizes = tiling, (steps, batch * heads, query.shape[1])
        ctx.constants = {"K": size, "V": value.shape[4], "DECAYS": decay.shape[4]}
        tiling.forward(_forward, *operands, checkpoints, outputs, *ctx.sizes, **ctx.constants)
        ctx.save_for_backward(*operands, checkpoints)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, *gates, _ = saved = ctx.saved_tensors
        shares, d_value = ctx.tiling.shares, torch.empty_like(value)
        wanted = zip(gates, ctx.needs_input_grad[5:], strict=True)
        d_gates = [shares(gate) if needed else None for gate, needed in wanted]
        d_query, d_key = shares(query), shares(key)
        buffers = *saved, d_outputs.contiguous(), d_query, d_key, d_value, *d_gates
        ctx.tiling.backward(_backward, *buffers, *ctx.sizes, **ctx.constants)
        return None, None, summed(d_query), summed(d_key), d_value, *map(summed, d_gates)


@triton.jit
def _step(
    state: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    decay: tl.tensor,
    write: tl.tensor,
    erase: tl.tensor,
    at: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    K: tl.constexpr,
    V: tl.constexpr,
    DECAYS: tl.constexpr,
) -> tl.tuple:
    """Return S_t, and the k, v, a, w, β, Pᵀk and u = w·v − β·Pᵀk that made it."""
    k = tl.load(key + at * K + rows, rows < K, other=0.0)
    v = tl.load(value + at * V + columns, columns < V, other=0.0)
    a = tl.load(decay + at) if DECAYS == 1 else tl.load(decay + at * K + rows, rows < K, other=0.0)
    w = tl.load(write + at)
    state *= a
    beta, held, update = 0.0, 0.0, w * v
    if erase is not None:
        beta = tl.load(erase + at)
        held = tl.sum(k * state, 0, keep_dims=True)
        update -= beta * held
    return state + k * update, (k, v, a, w, beta, held, update)


@triton.jit(do_not_specialize=["steps", "heads", "keep"])
def _forward(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    decay: tl.tensor,
    write: tl.tensor,
    erase: tl.tensor,  # or None
    checkpoints: tl.tensor,  # or None
    outputs: tl.tensor,
    steps: tl.tensor,
    heads: tl.tensor,  # of all of a trial's sequences
    keep: tl.tensor,
    K: tl.constexpr,
    V: tl.constexpr,
    DECAYS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    trial, head, _, rows, columns, tile = locate_columns(program, heads, V, ROWS, COLUMNS)
    state = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(steps):
        if checkpoints is not None:
            keep_if_due(checkpoints, program, step, steps, tile, state)
        at = (trial * steps + step) * heads + head
        state = _step(state, key, value, decay, write, erase, at, rows, columns, K, V, DECAYS)[0]
        if step >= steps - keep:
            asked = (trial * keep + keep - steps + step) * heads + head
            q = tl.load(query + asked * K + rows, rows < K, other=0.0)
            output = tl.sum(q * state, 0, keep_dims=True)
            tl.store(outputs + asked * V + columns, output, columns < V)


@triton.jit(do_not_specialize=["first", "steps", "heads", "keep"])
def _backward(
    scratch: tl.tensor,
    first: tl.tensor,
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    decay: tl.tensor,
    write: tl.tensor,
    erase: tl.tensor,
    checkpoints: tl.tensor,
    d_outputs: tl.tensor,
    d_query: tl.tensor,
    d_key: tl.tensor,
    d_value: tl.tensor,
    d_decay: tl.tensor,  # each gate's is None if it is not wanted
    d_write: tl.tensor,
    d_erase: tl.tensor,
    steps: tl.tensor,
    heads: tl.tensor,
    keep: tl.tensor,
    K: tl.constexpr,
    V: tl.constexpr,
    DECAYS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """From the last step, with G = ∂S_t:

    G += q·doᵀ     e = Gᵀk      H = G − β·k·eᵀ     da = row sums of H ⊙ S_{t−1}     G ← Diag(a)·H
    dq = S_t·do    dv = w·e     dw = e·v           dk = G·u − β·P·e                 dβ = −e·Pᵀk
    """
    TILE: tl.constexpr = ROWS * COLUMNS
    BLOCKS: tl.constexpr = (V + COLUMNS - 1) // COLUMNS
    program = tl.program_id(0).to(tl.int64) + first
    trial, head, block, rows, columns, tile = locate_columns(program, heads, V, ROWS, COLUMNS)
    scratch += (program - first) * INTERVAL * TILE
    spans = tl.cdiv(steps, INTERVAL)
    d_state = tl.zeros((ROWS, COLUMNS), tl.float32)
    for done in range(spans):
        span = spans - 1 - done
        start = span * INTERVAL
        length = tl.minimum(steps - start, INTERVAL)
        state = tl.load(checkpoints + (program * spans + span) * TILE + tile)
        tl.store(scratch + tile, state)
        for ahead in range(1, length):
            at = (trial * steps + start + ahead - 1) * heads + head
            made = _step(state, key, value, decay, write, erase, at, rows, columns, K, V, DECAYS)
            state = made[0]
            tl.store(scratch + ahead * TILE + tile, state)
        tl.debug_barrier()
        for back in range(length):
            step = start + length - 1 - back
            at = (trial * steps + step) * heads + head
            before = tl.load(scratch + (step - start) * TILE + tile)
            after, parts = _step(
                before, key, value, decay, write, erase, at, rows, columns, K, V, DECAYS
            )
            k, v, a, w, beta, held, update = parts
            if step >= steps - keep:
                asked = (trial * keep + keep - steps + step) * heads + head
                given = tl.load(d_outputs + asked * V + columns, columns < V, other=0.0)
                d_state += tl.load(query + asked * K + rows, rows < K, other=0.0) * given
                d_q = tl.sum(after * given, 1, keep_dims=True)
                tl.store(d_query + (asked * BLOCKS + block) * K + rows, d_q, rows < K)

            share = at * BLOCKS + block
            d_update = tl.sum(k * d_state, 0, keep_dims=True)
            tl.store(d_value + at * V + columns, w * d_update, columns < V)
            if d_write is not None:
                tl.store(d_write + share, tl.sum(d_update * v))
            if d_erase is not None:
                tl.store(d_erase + share, -tl.sum(d_update * held))
            d_k = d_state * update
            if erase is not None:
                d_k -= a * before * (beta * d_update)
                d_state -= k * (beta * d_update)
            tl.store(d_key + share * K + rows, tl.sum(d_k, 1, keep_dims=True), rows < K)
            if d_decay is not None:
                if DECAYS == 1:
                    tl.store(d_decay + share, tl.sum(tl.sum(d_state * before, 0)))
                else:
                    d_a = tl.sum(d_state * before, 1, keep_dims=True)
                    tl.store(d_decay + share * K + rows, d_a, rows < K)
            d_state *= a
        tl.debug_barrier()
