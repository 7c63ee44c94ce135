"""RMS and layer norm, with an optional gate, on sequences in lanes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cpu.activations import sigmoid, silu_slope
from explorer.kernels.cpu.compiling import inlined, kernel, plain
from explorer.kernels.cpu.lanes import groups_of, rows_at, shaped_like, to_lanes, write_sums
from explorer.kernels.cpu.rows import fetch
from explorer.kernels.cpu.simd import LANES, pointer, sqrt, vector_of, vectors


def normalize(
    inputs: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    gates: Tensor | None = None,
    centre: bool = False,
    epsilon: float = 1e-5,
) -> Tensor:
    """See `stepwise.normalize`."""
    gates = None if gates is None else gates.expand(len(gain), *inputs.shape[1:])
    return _Normalize.apply(inputs, gain, shift, gates, centre, epsilon)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, sequences: Tensor, gain: Tensor, shift: Any, gates: Any, *options: Any
    ) -> Tensor:
        inputs, ctx.options = to_lanes(sequences), options
        weights = plain(gain, torch.zeros_like(gain) if shift is None else shift)
        operands = inputs, *weights, inputs[:0] if gates is None else to_lanes(gates)
        outputs = inputs.new_empty(len(gain), *inputs.shape[1:])
        _forward(*operands, *options, outputs)
        ctx.save_for_backward(*operands)
        return shaped_like(outputs, sequences)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (_, gain, *_), given = ctx.saved_tensors, to_lanes(d_outputs)
        gradients = tuple(map(torch.empty_like, (given, *ctx.saved_tensors[1:])))
        d_inputs, d_gain, d_shift, d_gates = gradients
        sums = gain.new_zeros(3 * gain.shape[1], LANES)
        _backward(*ctx.saved_tensors, *ctx.options, given, *gradients, sums)
        found = shaped_like(d_inputs, d_outputs), d_gain, d_shift, shaped_like(d_gates, d_outputs)
        wanted = zip(found, ctx.needs_input_grad, strict=False)
        return *(gradient if is_wanted else None for gradient, is_wanted in wanted), None, None


@inlined
def _moments(x: Any, size: int, centre: int, epsilon: float) -> tuple[Any, Any]:
    """The mean, or zero unless `centre`, and the reciprocal of the root mean square about it."""
    mean, squares = vector_of(0.0), vector_of(0.0)
    for at in range(size * centre):
        mean += x[at]
    mean *= 1 / size
    for at in range(size):
        centred = x[at] - mean
        squares += centred * centred
    return mean, 1.0 / sqrt(squares * (1 / size) + epsilon)


@kernel
def _forward(
    inputs: Any, gain: Any, shift: Any, gates: Any, centre: int, epsilon: float, outputs: Any
) -> None:
    (trials, steps, features, _), size = outputs.shape, gain.shape[1]
    for trial in range(trials):
        gains, shifts = pointer(gain) + trial * size, pointer(shift) + trial * size
        for step in range(steps):
            for head in range(0, features, size):
                for group in range(groups_of(outputs)):
                    place = trial, step, group, head
                    x, y, g = (
                        rows_at(inputs, *place),
                        rows_at(outputs, *place),
                        rows_at(gates, *place),
                    )
                    mean, scale = _moments(x, size, centre, epsilon)
                    for at in range(size):
                        fetch(x, at + 2 * features)
                        fetch(y, at + 2 * features)
                        value = (x[at] - mean) * scale * gains[at] + shifts[at]
                        y[at] = value * g[at] * sigmoid(g[at]) if gates.size else value


@kernel
def _backward(
    inputs: Any,
    gain: Any,
    shift: Any,
    gates: Any,
    centre: int,
    epsilon: float,
    d_outputs: Any,
    d_inputs: Any,
    d_gain: Any,
    d_shift: Any,
    d_gates: Any,
    sums: Any,
) -> None:
    """With z the normalised x and g its gradient, ∂x = scale·(g − mean g − z·mean(g ⊙ z))."""
    (trials, steps, features, _), size = d_outputs.shape, gain.shape[1]
    gain_sums, shift_sums, d_z = vectors(sums), vectors(sums) + size, vectors(sums) + 2 * size
    for trial in range(trials):
        gains, shifts = pointer(gain) + trial * size, pointer(shift) + trial * size
        for step in range(steps):
            for head in range(0, features, size):
                for group in range(groups_of(d_outputs)):
                    place = trial, step, group, head
                    x, d_x = rows_at(inputs, *place), rows_at(d_inputs, *place)
                    g, d_g = rows_at(gates, *place), rows_at(d_gates, *place)
                    d_y, (mean, scale) = (
                        rows_at(d_outputs, *place),
                        _moments(x, size, centre, epsilon),
                    )
                    level, along = vector_of(0.0), vector_of(0.0)
                    for at in range(size):
                        fetch(x, at + 2 * features)
                        fetch(d_y, at + 2 * features)
                        fetch(d_x, at + 2 * features)
                        given, z = d_y[at], (x[at] - mean) * scale
                        if gates.size:
                            fetch(g, at + 2 * features)
                            fetch(d_g, at + 2 * features)
                            gate = g[at]
                            logistic, value = sigmoid(gate), z * gains[at] + shifts[at]
                            d_g[at] = given * value * silu_slope(gate, logistic)
                            given *= gate * logistic
                        d_z[at] = gradient = given * gains[at]
                        level, along = level + gradient, along + gradient * z
                        gain_sums[at] += given * z
                        shift_sums[at] += given
                    level, along = level * (centre / size), along * scale * (1 / size)
                    for at in range(size):
                        d_x[at] = scale * (d_z[at] - level - (x[at] - mean) * along)
        write_sums(d_gain, trial, gain_sums)
        write_sums(d_shift, trial, shift_sums)
