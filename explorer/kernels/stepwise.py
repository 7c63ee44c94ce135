"""The operations around the recurrences, in plain torch. Each reads one step, or the last few."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import elu, gelu, logsigmoid, pad, silu

# The root that SOFT_SIGMOID takes.
SOFTENING = 16
# What a norm adds to the variance, as in torch.nn.
EPSILON = 1e-5


class Activation(IntEnum):
    GELU = 0
    # elu + 1
    POSITIVE_ELU = 1
    SILU = 2
    SIGMOID = 3
    # σ(x)^(1/SOFTENING), GLA's decay
    SOFT_SIGMOID = 4


_ACTIVATIONS = (
    gelu,
    lambda x: elu(x) + 1,
    silu,
    torch.sigmoid,
    lambda x: (logsigmoid(x) / SOFTENING).exp(),
)


class Projection(NamedTuple):
    """The operands of `linear`, and how many of the last steps it is wanted for; 0 is all."""

    weight: Tensor
    bias: Tensor | None = None
    keep: int = 0


def linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, of_gelu: bool = False
) -> Tensor:
    """Return y = W x + b, or W·GELU(x) + b.

    x is (trial or 1, ..., in), W (trial, out, in) and b (trial, out).
    """
    (trials, width, depth), inputs = weight.shape, gelu(inputs) if of_gelu else inputs
    rows = inputs.reshape(len(inputs), -1, depth).expand(trials, -1, -1)
    if depth == 1:  # an outer product, at which bmm is slow
        outputs = rows * weight.mT
        outputs = outputs if bias is None else outputs + bias[:, None]
    elif bias is None:
        outputs = torch.bmm(rows, weight.mT)
    else:
        outputs = torch.baddbmm(bias[:, None], rows, weight.mT)
    return outputs.reshape(trials, *inputs.shape[1:-1], width)


def project(inputs: Tensor, *projections: Projection) -> tuple[Tensor, ...]:
    """Return several linear maps of the same sequences."""
    return tuple(
        linear(inputs[:, -keep:] if 0 < keep < inputs.shape[1] else inputs, weight, bias)
        for weight, bias, keep in projections
    )


def convolve(
    inputs: Tensor, taps: Tensor, bias: Tensor | None = None, activate: bool = False
) -> Tensor:
    """Return y_t = Σ_j w_j ⊙ x_{t−j} + b, or its SiLU. `taps` is (trial, feature, width)."""
    width, length = taps.shape[-1], inputs.shape[1]
    padded, taps = pad(inputs, (0, 0, 0, 0, width - 1, 0)), taps[:, None, None]
    outputs = inputs * taps[..., 0]
    for lag in range(1, width):
        outputs = torch.addcmul(outputs, padded[:, width - 1 - lag :][:, :length], taps[..., lag])
    outputs = outputs if bias is None else outputs + bias[:, None, None]
    return silu(outputs) if activate else outputs


def standardize(inputs: Tensor, centre: bool, epsilon: float = EPSILON) -> Tensor:
    """Return x/√(mean x² + ε) over the last axis. `centre` first subtracts x's mean."""
    if centre:
        inputs = inputs - inputs.mean(-1, keepdim=True)
    return inputs * (inputs.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def normalize(
    inputs: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    gates: Tensor | None = None,
    centre: bool = False,
    epsilon: float = EPSILON,
) -> Tensor:
    """Return (gain ⊙ x/√(mean x² + ε) + shift) ⊙ SiLU(gates), for (trial, ..., feature) inputs.

    `gain` and `shift` are (trial, feature). `centre` first subtracts x's mean, as layer norm does.
    """
    shape = len(gain), *[1] * (inputs.dim() - 2), -1
    outputs = standardize(inputs, centre, epsilon) * gain.view(shape)
    outputs = outputs if shift is None else outputs + shift.view(shape)
    return outputs if gates is None else activate(Activation.SILU, gates, outputs)


def activate(kind: Activation, inputs: Tensor, factor: Tensor | None = None) -> Tensor:
    """Return f(x), or for a gate f(x) ⊙ factor."""
    values = _ACTIVATIONS[kind](inputs)
    return values if factor is None else values * factor
