"""RMS and layer norm, on sequences in lanes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cpu.compiling import inlined, kernel, plain
from explorer.kernels.cpu.lanes import shaped_like, to_lanes, vectors_at, write_sums
from explorer.kernels.cpu.pointwise import activate
from explorer.kernels.cpu.simd import LANES, pointer, sqrt, vector_of, vectors
from explorer.kernels.stepwise import Activation


def normalize(
    inputs: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    gates: Tensor | None = None,
    centre: bool = False,
    epsilon: float = 1e-5,
) -> Tensor:
    """See `stepwise.normalize`."""
    shift = torch.zeros_like(gain) if shift is None else shift
    outputs = _Normalize.apply(inputs, gain, shift, centre, epsilon)
    return outputs if gates is None else activate(Activation.SILU, gates, outputs)


def _by_head(sequences: Tensor, size: int) -> Tensor:
    """Sequences in lanes, with each head as a step of its own."""
    array = to_lanes(sequences)
    return array.view(len(array), -1, size, array.shape[3])


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, sequences: Tensor, gain: Tensor, shift: Tensor, centre: bool, epsilon: float
    ) -> Tensor:
        inputs, (gain, shift) = _by_head(sequences, gain.shape[1]), plain(gain, shift)
        outputs = inputs.new_empty(len(gain), *inputs.shape[1:])
        ctx.options = centre, epsilon
        _normalize(inputs, gain, shift, *ctx.options, outputs)
        ctx.save_for_backward(inputs, gain)
        return shaped_like(outputs, sequences)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, gain = ctx.saved_tensors
        given, sums = _by_head(d_outputs, gain.shape[1]), gain.new_zeros(2 * gain.shape[1], LANES)
        d_inputs, d_gain, d_shift = map(torch.empty_like, (given, gain, gain))
        _normalize_backward(inputs, gain, *ctx.options, given, d_inputs, d_gain, d_shift, sums)
        return shaped_like(d_inputs, d_outputs), d_gain, d_shift, None, None


@inlined
def _moments(x: Any, size: int, groups: int, centre: int, epsilon: float) -> tuple[Any, Any]:
    """The mean, or zero unless `centre`, and the reciprocal of the root mean square about it."""
    mean, squares = vector_of(0.0), vector_of(0.0)
    for at in range(size * centre):
        mean += x[at * groups]
    mean *= 1 / size
    for at in range(size):
        centred = x[at * groups] - mean
        squares += centred * centred
    return mean, 1.0 / sqrt(squares * (1 / size) + epsilon)


@kernel
def _normalize(
    inputs: Any, gain: Any, shift: Any, centre: int, epsilon: float, outputs: Any
) -> None:
    (trials, steps, size, _), groups = outputs.shape, outputs.shape[3] // LANES
    for trial in range(trials):
        gains, shifts = pointer(gain) + trial * size, pointer(shift) + trial * size
        for step in range(steps):
            source, target = vectors_at(inputs, trial, step), vectors_at(outputs, trial, step)
            for group in range(groups):
                x, y = source + group, target + group
                mean, scale = _moments(x, size, groups, centre, epsilon)
                for at in range(size):
                    y[at * groups] = (x[at * groups] - mean) * scale * gains[at] + shifts[at]


@kernel
def _normalize_backward(
    inputs: Any,
    gain: Any,
    centre: int,
    epsilon: float,
    d_outputs: Any,
    d_inputs: Any,
    d_gain: Any,
    d_shift: Any,
    sums: Any,
) -> None:
    """With z the normalised x and g its gradient, ∂x = scale·(g − mean g − z·mean(g ⊙ z))."""
    (trials, steps, size, _), groups = d_outputs.shape, d_outputs.shape[3] // LANES
    gain_sums, shift_sums = vectors(sums), vectors(sums) + size
    for trial in range(trials):
        gains = pointer(gain) + trial * size
        for step in range(steps):
            source, given = vectors_at(inputs, trial, step), vectors_at(d_outputs, trial, step)
            target = vectors_at(d_inputs, trial, step)
            for group in range(groups):
                x, d_y, d_x = source + group, given + group, target + group
                mean, scale = _moments(x, size, groups, centre, epsilon)
                level, along = vector_of(0.0), vector_of(0.0)
                for at in range(size):
                    product = d_y[at * groups] * ((x[at * groups] - mean) * scale)
                    level += d_y[at * groups] * gains[at]
                    along += product * gains[at]
                    gain_sums[at] += product
                    shift_sums[at] += d_y[at * groups]
                level, along = level * (centre / size), along * scale * (1 / size)
                for at in range(size):
                    across = d_y[at * groups] * gains[at] - level - (x[at * groups] - mean) * along
                    d_x[at * groups] = scale * across
        write_sums(d_gain, trial, gain_sums)
        write_sums(d_shift, trial, shift_sums)
