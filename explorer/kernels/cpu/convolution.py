"""The causal depthwise convolution with its SiLU, on sequences in lanes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from explorer.kernels.cpu.activations import sigmoid, silu_slope
from explorer.kernels.cpu.compiling import helper, inlined, kernel, plain
from explorer.kernels.cpu.lanes import fill_zeros, from_lanes, to_lanes, vectors_at, write_sums
from explorer.kernels.cpu.simd import LANES, pointer, vector_of, vectors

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
        _forward(*operands, activate, outputs, torch.zeros_like(inputs[0, 0]))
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
            torch.zeros_like(inputs[0, 0]),
            inputs.new_empty(1, taps.shape[2] * ctx.activate, *inputs.shape[2:]),
            inputs.new_zeros(taps[0].numel() + bias.shape[1], LANES),
        )
        _backward(inputs, taps, bias, ctx.activate, given, d_inputs, d_taps, d_bias, *scratch)
        return from_lanes(d_inputs, d_outputs.shape[2]), d_taps, d_bias, None, None


@inlined
def _steps(array: Any, trial: int, step: int, direction: int, end: int, zeros: Any) -> Any:
    """Four steps of an array, going forwards or backwards. Those outside 0 to `end` are zeros."""

    def at(step: int) -> Any:
        return vectors_at(array, trial, step) if 0 <= step < end else vectors(zeros)

    return at(step), at(step + direction), at(step + 2 * direction), at(step + 3 * direction)


@inlined
def _four(taps: Any) -> Any:
    return vector_of(taps[0]), vector_of(taps[1]), vector_of(taps[2]), vector_of(taps[3])


@helper
def _filter(out: Any, inputs: Any, taps: Any, bias: Any, place: Any, zeros: Any) -> None:
    """Write Σ_j w_j ⊙ x_{t−j} + b for one (trial, step)."""
    (trial, step), (_, features, width), groups = place, taps.shape, inputs.shape[3] // LANES
    weights, offsets = pointer(taps) + trial * features * width, pointer(bias) + trial * features
    for lag in range(0, min(width, step + 1), _TAPS):
        x0, x1, x2, x3 = _steps(inputs, trial, step - lag, -1, step + 1, zeros)
        for feature in range(features):
            w0, w1, w2, w3 = _four(weights + (feature * width + lag))
            offset = vector_of(offsets[feature])
            for at in range(feature * groups, (feature + 1) * groups):
                start = out[at] if lag else offset
                out[at] = start + w0 * x0[at] + w1 * x1[at] + w2 * x2[at] + w3 * x3[at]


@kernel
def _forward(inputs: Any, taps: Any, bias: Any, activate: int, outputs: Any, zeros: Any) -> None:
    for trial in range(len(taps)):
        for kept in range(outputs.shape[1]):
            out, step = vectors_at(outputs, trial, kept), inputs.shape[1] - outputs.shape[1] + kept
            _filter(out, inputs, taps, bias, (trial, step), zeros)
            for at in range(zeros.size // LANES * activate):
                out[at] *= sigmoid(out[at])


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
    zeros: Any,
    deltas: Any,
    sums: Any,
) -> None:
    """`deltas` is a ring of the latest gradients before the SiLU. `sums` starts as zeros."""
    (trials, features, width), steps = taps.shape, inputs.shape[1]
    groups, size = inputs.shape[3] // LANES, zeros.size // LANES
    tap_sums, bias_sums, keep = vectors(sums), vectors(sums) + features * width, d_outputs.shape[1]
    for trial in range(trials):
        weights = pointer(taps) + trial * features * width
        for step in range(steps - 1, -1, -1):
            x, d_x = vectors_at(inputs, trial, step), vectors_at(d_inputs, trial, step)
            kept = step - (steps - keep)
            if activate and kept >= 0:
                delta, given = vectors_at(deltas, 0, kept), vectors_at(d_outputs, trial, kept)
                _filter(delta, inputs, taps, bias, (trial, step), zeros)
                for at in range(size):
                    delta[at] = given[at] * silu_slope(delta[at], sigmoid(delta[at]))
            nearest = max(-kept, 0) // _TAPS * _TAPS
            if nearest >= width:
                fill_zeros(d_x, size)
            for lag in range(nearest, min(width, steps - step), _TAPS):
                later = deltas if activate else d_outputs
                g0, g1, g2, g3 = _steps(later, trial, kept + lag, 1, keep, zeros)
                for feature in range(features):
                    w0, w1, w2, w3 = _four(weights + (feature * width + lag))
                    d_w = tap_sums + (feature * width + lag)
                    s0, s1, s2, s3, total = d_w[0], d_w[1], d_w[2], d_w[3], bias_sums[feature]
                    for at in range(feature * groups, (feature + 1) * groups):
                        a, b, c, d, value = g0[at], g1[at], g2[at], g3[at], x[at]
                        s0, s1 = s0 + a * value, s1 + b * value
                        s2, s3, total = s2 + c * value, s3 + d * value, total + a
                        gradient = w0 * a + w1 * b + w2 * c + w3 * d
                        d_x[at] = d_x[at] + gradient if lag > nearest else gradient
                    d_w[0], d_w[1], d_w[2], d_w[3] = s0, s1, s2, s3
                    if not lag:
                        bias_sums[feature] = total
        write_sums(d_taps, trial, tap_sums)
        write_sums(d_bias, trial, bias_sums)
