"""The scans of the minGRU and the RG-LRU, with their gates. A lane is one unit of one sequence.

One pair of loops serves both: the minGRU's has None for the inputs and the rate. They add the
bias, which in torch would take a pass over the logits each way.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels import STEEPEST_ROOT
from explorer.kernels.cuda.cells import tanh
from explorer.kernels.cuda.launching import for_each_trial, launch_lanes, learns
from explorer.kernels.cuda.tiles import load_gates, locate_lanes, store_gates, when
from explorer.kernels.stepwise import linear

SMALLEST_ROOT = tl.constexpr(0.5 / STEEPEST_ROOT)


def min_gru(inputs: Tensor, weight: Tensor, bias: Tensor, keep: int) -> Tensor:
    """See `reference.min_gru`."""
    return _scan(keep, linear(inputs, weight), bias, None, None)


def rg_lru(inputs: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, keep: int) -> Tensor:
    """See `reference.rg_lru`."""
    return _scan(keep, linear(inputs, weight), bias, inputs, rate)


def _scan(keep: int, logits: Tensor, *others: Tensor | None) -> Tensor:
    operands = for_each_trial(len(logits), logits, *others)
    return _GatedScan.apply(min(keep, logits.shape[1]), learns(*operands), *operands)


class _GatedScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keep: int, saving: bool, *operands: Tensor) -> Tensor:
        trials, steps, batch, stacked = operands[0].shape
        stored, hidden = steps if saving else keep, stacked // 2
        states = operands[0].new_empty(trials, stored, batch, hidden)
        arguments = *operands, states, steps, batch, stored
        launch_lanes(_forward, trials, batch * hidden, *arguments, HIDDEN=hidden)
        ctx.save_for_backward(*operands, states)
        return states[:, -keep:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        logits, _, inputs, rate, states = saved = ctx.saved_tensors
        trials, steps, batch, hidden = states.shape
        d_logits = torch.empty_like(logits)
        d_inputs = None if inputs is None else torch.empty_like(inputs)
        shares = logits.new_empty(trials, batch, 3 * hidden)
        buffers = *saved, d_states.contiguous(), d_logits, d_inputs, shares
        sizes = steps, batch, d_states.shape[1]
        launch_lanes(_backward, trials, batch * hidden, *buffers, *sizes, HIDDEN=hidden)
        d_bias, d_rate = shares.sum(1).split(2 * hidden, 1)
        return None, None, d_logits, d_bias, d_inputs, None if rate is None else d_rate


@triton.jit
def _rg_gates(logits: tl.tuple, rate: tl.tensor, step: tl.tensor) -> tl.tuple:
    """Return r, i, a and √(1 − a²). Since 1 − a² = (1 + a²)·tanh(−ln a), nothing cancels."""
    fading, writing = tl.sigmoid(logits[0]), tl.sigmoid(logits[1])
    decay = tl.exp(-rate * fading)
    root = tl.sqrt((1 + decay * decay) * tanh(rate * fading))
    return fading, writing, decay, tl.where(step > 0, root, 1.0)


@triton.jit(do_not_specialize=["steps", "batch", "stored"])
def _forward(
    logits: tl.tensor,
    biases: tl.tensor,
    inputs: tl.tensor,
    rates: tl.tensor,
    states: tl.tensor,  # of the last `stored` steps
    steps: tl.tensor,
    batch: tl.tensor,
    stored: tl.tensor,
    HIDDEN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    trial, sequence, unit, inside = locate_lanes(batch, HIDDEN, LANES)
    bias = load_gates(biases + trial * 2 * HIDDEN + unit, inside, 2, HIDDEN)
    if rates is not None:
        rate = tl.load(rates + trial * HIDDEN + unit, inside, other=0.0)
    state = tl.zeros((LANES,), tl.float32)
    for step in range(steps):
        row = (trial * steps + step) * batch + sequence
        pair = load_gates(logits + row * 2 * HIDDEN + unit, inside, 2, HIDDEN)
        pair = pair[0] + bias[0], pair[1] + bias[1]
        if rates is None:
            write = tl.sigmoid(pair[0])
            state = (1 - write) * state + write * pair[1]
        else:
            x = tl.load(inputs + row * HIDDEN + unit, inside, other=0.0)
            _, writing, decay, root = _rg_gates(pair, rate, step)
            state = decay * state + root * writing * x
        kept = (trial * stored + stored - steps + step) * batch + sequence
        tl.store(states + kept * HIDDEN + unit, state, when(step >= steps - stored, inside))


@triton.jit(do_not_specialize=["steps", "batch", "keep"])
def _backward(
    logits: tl.tensor,
    biases: tl.tensor,
    inputs: tl.tensor,
    rates: tl.tensor,
    states: tl.tensor,
    d_states: tl.tensor,  # of the last `keep` steps
    d_logits: tl.tensor,
    d_inputs: tl.tensor,
    shares: tl.tensor,  # (trial, batch, 3·HIDDEN): the biases' and the rates' gradients, unsummed
    steps: tl.tensor,
    batch: tl.tensor,
    keep: tl.tensor,
    HIDDEN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    trial, sequence, unit, inside = locate_lanes(batch, HIDDEN, LANES)
    bias = load_gates(biases + trial * 2 * HIDDEN + unit, inside, 2, HIDDEN)
    if rates is not None:
        rate = tl.load(rates + trial * HIDDEN + unit, inside, other=0.0)
    zero = tl.zeros((LANES,), tl.float32)
    d_state, d_bias, d_rate = zero, (zero, zero), zero
    for done in range(steps):
        step = steps - 1 - done
        row = (trial * steps + step) * batch + sequence
        kept = (trial * keep + keep - 1 - done) * batch + sequence
        pair = load_gates(logits + row * 2 * HIDDEN + unit, inside, 2, HIDDEN)
        pair = pair[0] + bias[0], pair[1] + bias[1]
        previous = tl.load(states + (row - batch) * HIDDEN + unit, when(step > 0, inside), 0.0)
        d_state += tl.load(d_states + kept * HIDDEN + unit, when(done < keep, inside), 0.0)
        if rates is None:
            write = tl.sigmoid(pair[0])
            decay = 1 - write
            d_pair = d_state * (pair[1] - previous) * write * decay, d_state * write
        else:
            x = tl.load(inputs + row * HIDDEN + unit, inside, other=0.0)
            fading, writing, decay, root = _rg_gates(pair, rate, step)
            # The root's derivative by −ln a.
            slope = tl.where(step > 0, decay * decay / tl.maximum(root, SMALLEST_ROOT), 0.0)
            d_exponent = d_state * (slope * writing * x - decay * previous)
            d_rate += d_exponent * fading
            d_x = d_state * root * writing
            tl.store(d_inputs + row * HIDDEN + unit, d_x, inside)
            d_pair = d_exponent * rate * fading * (1 - fading), d_x * x * (1 - writing)
        store_gates(d_logits + row * 2 * HIDDEN + unit, d_pair, inside, HIDDEN)
        d_bias = d_bias[0] + d_pair[0], d_bias[1] + d_pair[1]
        d_state *= decay
    shares += (trial * batch + sequence) * 3 * HIDDEN + unit
    store_gates(shares, (d_bias[0], d_bias[1], d_rate), inside, HIDDEN)
