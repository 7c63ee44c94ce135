"""Activations and gates on sequences in lanes, each in one pass. Torch takes several."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels import stepwise
from explorer.kernels.cpu.activations import LOG2_E, exp2, sigmoid, silu_slope, softplus
from explorer.kernels.cpu.compiling import inlined, kernel
from explorer.kernels.cpu.lanes import in_lanes, shaped_like, to_lanes
from explorer.kernels.cpu.rows import rows
from explorer.kernels.cpu.simd import LANES, at_least, at_most, pointer
from explorer.kernels.stepwise import SOFTENING, Activation

_GELU, _POSITIVE_ELU, _SILU, _SIGMOID, _SOFT_SIGMOID = map(int, Activation)


def activate(kind: Activation, inputs: Tensor, factor: Tensor | None = None) -> Tensor:
    """See `stepwise.activate`, which also takes the inputs that are not in lanes."""
    if not in_lanes(inputs):
        return stepwise.activate(kind, inputs, factor)
    operands = (inputs, None) if factor is None else torch.broadcast_tensors(inputs, factor)
    return _Activate.apply(kind, *operands)


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kind: Activation, sequences: Tensor, factor: Tensor | None) -> Tensor:
        inputs = to_lanes(sequences)
        factors = inputs[:0] if factor is None else to_lanes(factor)
        outputs, ctx.kind = torch.empty_like(inputs), kind
        _forward(kind, inputs, factors, outputs)
        ctx.save_for_backward(inputs, factors)
        return shaped_like(outputs, sequences)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(operand) for operand in ctx.saved_tensors]
        _backward(ctx.kind, *ctx.saved_tensors, to_lanes(d_outputs), *gradients)
        return None, *(
            shaped_like(gradient, d_outputs) if len(gradient) else None for gradient in gradients
        )


@inlined
def value_and_slope(kind: int, x: Any) -> tuple[Any, Any]:
    if kind == _GELU:
        # The normal distribution's tail, to 7.5e-8 (Abramowitz & Stegun, 26.2.17).
        size = at_most(at_least(x, 0.0 - x), 12.0)
        density = exp2(size * size * (-LOG2_E / 2)) * (2 * math.pi) ** -0.5
        t = 1.0 / (1.0 + 0.2316419 * size)
        series = -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
        tail = density * t * (0.319381530 + t * series)
        sign = at_most(at_least(x * 1e30, -1.0), 1.0)
        return at_least(x, 0.0) - size * tail, 0.5 + sign * (0.5 - tail + size * density)
    if kind == _POSITIVE_ELU:
        slope = exp2(at_most(x, 0.0) * LOG2_E)
        return slope + at_least(x, 0.0), slope
    if kind == _SOFT_SIGMOID:
        value = exp2(softplus(0.0 - x) * (-LOG2_E / SOFTENING))
        return value, value * sigmoid(0.0 - x) * (1 / SOFTENING)
    logistic = sigmoid(x)
    if kind == _SILU:
        return x * logistic, silu_slope(x, logistic)
    return logistic, logistic * (1.0 - logistic)


@inlined
def _from(array: Any, first: int) -> Any:
    return rows(pointer(array) + first, 0, min(array.size - first, LANES))


@kernel
def _forward(kind: int, inputs: Any, factors: Any, outputs: Any) -> None:
    for at in range(0, inputs.size, LANES):
        value, _ = value_and_slope(kind, _from(inputs, at)[0])
        _from(outputs, at)[0] = value * _from(factors, at)[0] if factors.size else value


@kernel
def _backward(
    kind: int, inputs: Any, factors: Any, d_outputs: Any, d_inputs: Any, d_factors: Any
) -> None:
    for at in range(0, inputs.size, LANES):
        (value, slope), given = value_and_slope(kind, _from(inputs, at)[0]), _from(d_outputs, at)[0]
        if factors.size:
            _from(d_factors, at)[0] = given * value
            slope *= _from(factors, at)[0]
        _from(d_inputs, at)[0] = given * slope
