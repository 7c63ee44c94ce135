"""The short causal convolution. A lane is one feature of one sequence.

It walks through time with a window of the last WIDTH inputs, newest first, so it reads each once.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cuda.cells import silu_slope
from explorer.kernels.cuda.launching import for_each_trial, launch_lanes, require_fit
from explorer.kernels.cuda.tiles import load_gates, locate_lanes, store_gates, when

# The backward pass holds four windows in registers.
MOST_TAPS = 16


def convolve(
    inputs: Tensor, taps: Tensor, bias: Tensor | None = None, activate: bool = False
) -> Tensor:
    """See `stepwise.convolve`."""
    require_fit(taps.shape[2], MOST_TAPS, "taps of a convolution")
    operands = for_each_trial(max(len(inputs), len(taps)), inputs, taps, bias)
    return _Convolve.apply(bool(activate), *operands)


def _launch(kernel: Any, activate: bool, inputs: Tensor, taps: Tensor, *buffers: Any) -> None:
    trials, steps, batch, hidden = inputs.shape
    constants = {"ACTIVATE": activate, "WIDTH": taps.shape[2], "HIDDEN": hidden}
    launch_lanes(kernel, trials, batch * hidden, inputs, taps, *buffers, steps, batch, **constants)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, activate: bool, *operands: Tensor) -> Tensor:
        outputs, ctx.activate = torch.empty_like(operands[0]), activate
        _launch(_forward, activate, *operands, outputs)
        ctx.save_for_backward(*operands)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, taps, bias = operands = ctx.saved_tensors
        trials, _, batch, hidden = inputs.shape
        d_inputs = torch.empty_like(inputs)
        shares = inputs.new_empty(trials, batch, taps.shape[2] + 1, hidden)
        _launch(_backward, ctx.activate, *operands, d_outputs.contiguous(), d_inputs, shares)
        sums = shares.sum(1)
        return None, d_inputs, sums[:, :-1].mT, None if bias is None else sums[:, -1]


@triton.jit
def _push(newest: tl.tensor, window: tl.tuple) -> tl.tuple:
    pushed: tl.tuple = (newest,)
    for lag in tl.static_range(len(window) - 1):
        pushed += (window[lag],)
    return pushed


@triton.jit
def _filter(window: tl.tuple, weights: tl.tuple, total: tl.tensor) -> tl.tensor:
    for lag in tl.static_range(len(window)):
        total += window[lag] * weights[lag]
    return total


@triton.jit
def _add_scaled(sums: tl.tuple, window: tl.tuple, scale: tl.tensor) -> tl.tuple:
    added: tl.tuple = ()
    for lag in tl.static_range(len(window)):
        added += (sums[lag] + window[lag] * scale,)
    return added


@triton.jit(do_not_specialize=["steps", "batch"])
def _forward(
    inputs: tl.tensor,
    taps: tl.tensor,
    biases: tl.tensor,  # or None
    outputs: tl.tensor,
    steps: tl.tensor,
    batch: tl.tensor,
    ACTIVATE: tl.constexpr,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    trial, sequence, unit, inside = locate_lanes(batch, HIDDEN, LANES)
    zero = tl.zeros((LANES,), tl.float32)
    weights = load_gates(taps + (trial * HIDDEN + unit) * WIDTH, inside, WIDTH, 1)
    bias = zero if biases is None else tl.load(biases + trial * HIDDEN + unit, inside, other=0.0)
    window = (zero,) * WIDTH
    for step in range(steps):
        at = ((trial * steps + step) * batch + sequence) * HIDDEN + unit
        window = _push(tl.load(inputs + at, inside, other=0.0), window)
        total = _filter(window, weights, bias)
        tl.store(outputs + at, total * tl.sigmoid(total) if ACTIVATE else total, inside)


@triton.jit(do_not_specialize=["steps", "batch"])
def _backward(
    inputs: tl.tensor,
    taps: tl.tensor,
    biases: tl.tensor,
    d_outputs: tl.tensor,
    d_inputs: tl.tensor,
    shares: tl.tensor,  # (trial, batch, WIDTH + 1, HIDDEN): the taps' and the bias's, unsummed
    steps: tl.tensor,
    batch: tl.tensor,
    ACTIVATE: tl.constexpr,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Also forward in time: an input's gradient is whole once it is the oldest in the window."""
    trial, sequence, unit, inside = locate_lanes(batch, HIDDEN, LANES)
    zero = tl.zeros((LANES,), tl.float32)
    weights = load_gates(taps + (trial * HIDDEN + unit) * WIDTH, inside, WIDTH, 1)
    bias = zero if biases is None else tl.load(biases + trial * HIDDEN + unit, inside, other=0.0)
    window, d_window, d_weights, d_bias = (zero,) * WIDTH, (zero,) * WIDTH, (zero,) * WIDTH, zero
    for step in range(steps + WIDTH - 1):
        at = ((trial * steps + step) * batch + sequence) * HIDDEN + unit
        present = when(step < steps, inside)
        window = _push(tl.load(inputs + at, present, other=0.0), window)
        delta = tl.load(d_outputs + at, present, other=0.0)
        if ACTIVATE:
            delta *= silu_slope(_filter(window, weights, bias))
        d_window = _add_scaled(_push(zero, d_window), weights, delta)
        d_weights = _add_scaled(d_weights, window, delta)
        d_bias += delta
        oldest = ((trial * steps + step - (WIDTH - 1)) * batch + sequence) * HIDDEN + unit
        tl.store(d_inputs + oldest, d_window[WIDTH - 1], when(step >= WIDTH - 1, inside))
    shares += (trial * batch + sequence) * (WIDTH + 1) * HIDDEN + unit
    store_gates(shares, d_weights, inside, HIDDEN)
    tl.store(shares + WIDTH * HIDDEN, d_bias, inside)
