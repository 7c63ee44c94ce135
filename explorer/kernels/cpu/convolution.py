"""The causal depthwise convolution with its SiLU, on sequences in lanes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from explorer.kernels.cpu.activations import sigmoid, silu_slope
from explorer.kernels.cpu.compiling import inlined, kernel, plain
from explorer.kernels.cpu.lanes import from_lanes, groups_of, rows_at, to_lanes, write_sums
from explorer.kernels.cpu.rows import fetch, rows
from explorer.kernels.cpu.simd import LANES, padded, pointer, vector_of, vectors

# Taps are taken this many at a time, so that they stay in registers.
_TAPS = 4


def convolve(
    inputs: Tensor, taps: Tensor, bias: Tensor | None = None, activate: bool = False, keep: int = 0
) -> Tensor:
    """See `stepwise.convolve`. With `keep`, only that many of the last steps are computed."""
    bias = taps.new_zeros(taps.shape[:2]) if bias is None else bias
    if spare := -taps.shape[2] % _TAPS:
        taps = pad(taps, (0, spare))
    return _Convolve.apply(inputs, taps, bias, activate, keep or inputs.shape[1])


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, sequences: Tensor, taps: Tensor, bias: Tensor, activate: bool, keep: int
    ) -> Tensor:
        operands = inputs, *_ = to_lanes(sequences), *plain(taps, bias)
        outputs = inputs.new_empty(len(taps), keep, *inputs.shape[2:])
        _forward(*operands, activate, outputs, inputs.new_empty(inputs.shape[2], LANES))
        ctx.activate = activate
        ctx.save_for_backward(*operands)
        return from_lanes(outputs, sequences.shape[2])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, taps, bias = ctx.saved_tensors
        given = to_lanes(d_outputs)
        d_inputs = inputs.new_empty(len(taps), *inputs.shape[1:])
        d_taps, d_bias = torch.empty_like(taps), torch.empty_like(bias)
        scratch = (
            inputs.new_empty(inputs.shape[2], LANES),
            inputs.new_empty(
                1, taps.shape[2] * ctx.activate, taps.shape[1], padded(inputs.shape[3])
            ),
            inputs.new_zeros(taps[0].numel() + bias.shape[1], LANES),
        )
        _backward(inputs, taps, bias, ctx.activate, given, d_inputs, d_taps, d_bias, *scratch)
        return from_lanes(d_inputs, d_outputs.shape[2]), d_taps, d_bias, None, None


@inlined
def _steps(array: Any, place: Any, direction: int, end: int) -> Any:
    """Four steps of an array, going forwards or backwards. Those outside 0 to `end` are zeros."""
    trial, step, group = place

    def at(step: int) -> Any:
        return rows_at(array, trial, step, group) if 0 <= step < end else rows(pointer(array), 0, 0)

    return at(step), at(step + direction), at(step + 2 * direction), at(step + 3 * direction)


@inlined
def _filter(out: Any, inputs: Any, taps: Any, bias: Any, place: Any) -> None:
    """Write Σ_j w_j ⊙ x_{t−j} + b for one (trial, step, group)."""
    (trial, step, group), (_, features, width) = place, taps.shape
    weights, offsets = pointer(taps) + trial * features * width, pointer(bias) + trial * features
    for lag in range(0, min(width, step + 1), _TAPS):
        x0, x1, x2, x3 = _steps(inputs, (trial, step - lag, group), -1, step + 1)
        for at in range(features):
            w, start = weights + (at * width + lag), out[at] if lag else vector_of(offsets[at])
            out[at] = start + w[0] * x0[at] + w[1] * x1[at] + w[2] * x2[at] + w[3] * x3[at]


@kernel
def _forward(inputs: Any, taps: Any, bias: Any, activate: int, outputs: Any, room: Any) -> None:
    (trials, keep, features, _), filtered = outputs.shape, vectors(room)
    for trial in range(trials):
        for kept in range(keep):
            for group in range(groups_of(inputs)):
                _filter(filtered, inputs, taps, bias, (trial, inputs.shape[1] - keep + kept, group))
                out, following = (
                    rows_at(outputs, trial, kept, group),
                    rows_at(inputs, trial, kept, group),
                )
                for at in range(features):
                    fetch(following, at + 2 * features)
                    fetch(out, at + 2 * features)
                    out[at] = filtered[at] * sigmoid(filtered[at]) if activate else filtered[at]


@kernel
def _backward(
    inputs: Any,
    taps: Any,
    bias: Any,
    activate: int,
    d_outputs: Any,
    d_inputs: Any,
    d_taps: Any,
    d_bias: Any,
    room: Any,
    deltas: Any,
    sums: Any,
) -> None:
    """`deltas` is a ring of the latest gradients before the SiLU. `sums` starts as zeros."""
    (trials, features, width), steps, held = taps.shape, inputs.shape[1], vectors(room)
    tap_sums, bias_sums, keep = vectors(sums), vectors(sums) + features * width, d_outputs.shape[1]
    later = deltas if activate else d_outputs
    for trial in range(trials):
        weights = pointer(taps) + trial * features * width
        for step in range(steps - 1, -1, -1):
            for group in range(groups_of(inputs)):
                x, d_x = rows_at(inputs, trial, step, group), rows_at(d_inputs, trial, step, group)
                kept = step - (steps - keep)
                if activate and kept >= 0:
                    delta, given = (
                        rows_at(deltas, 0, kept, group),
                        rows_at(d_outputs, trial, kept, group),
                    )
                    _filter(held, inputs, taps, bias, (trial, step, group))
                    for at in range(features):
                        fetch(given, at - 2 * features)
                        fetch(x, at - (_TAPS + 1) * features)
                        delta[at] = given[at] * silu_slope(held[at], sigmoid(held[at]))
                nearest, farthest = max(-kept, 0) // _TAPS * _TAPS, min(width, steps - step)
                for lag in range(nearest, farthest, _TAPS):
                    g0, g1, g2, g3 = _steps(later, (trial, kept + lag, group), 1, keep)
                    for at in range(features):
                        w, d_w = weights + (at * width + lag), tap_sums + (at * width + lag)
                        fetch(d_x, at - 2 * features)
                        a, b, c, d, value = g0[at], g1[at], g2[at], g3[at], x[at]
                        d_w[0], d_w[1] = d_w[0] + a * value, d_w[1] + b * value
                        d_w[2], d_w[3] = d_w[2] + c * value, d_w[3] + d * value
                        gradient = w[0] * a + w[1] * b + w[2] * c + w[3] * d
                        held[at] = held[at] + gradient if lag > nearest else gradient
                        if not lag:
                            bias_sums[at] += a
                for at in range(features):
                    d_x[at] = held[at] if nearest < farthest else vector_of(0.0)
        write_sums(d_taps, trial, tap_sums)
        write_sums(d_bias, trial, bias_sums)
