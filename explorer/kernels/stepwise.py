"""The operations around the recurrences, in plain torch. Each reads one step, or the last few."""

import torch
from torch import Tensor
from torch.nn.functional import pad, silu


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return y = W x + b for x (trial or 1, ..., in), W (trial, out, in) and b (trial, out)."""
    trials, width, depth = weight.shape
    rows = inputs.reshape(len(inputs), -1, depth).expand(trials, -1, -1)
    if depth == 1:  # an outer product, at which bmm is slow
        outputs = rows * weight.mT
        outputs = outputs if bias is None else outputs + bias[:, None]
    elif bias is None:
        outputs = torch.bmm(rows, weight.mT)
    else:
        outputs = torch.baddbmm(bias[:, None], rows, weight.mT)
    return outputs.reshape(trials, *inputs.shape[1:-1], width)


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


def normalize(
    inputs: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    gates: Tensor | None = None,
    centre: bool = False,
    epsilon: float = 1e-5,
) -> Tensor:
    """Return (gain ⊙ x/√(mean x² + ε) + shift) ⊙ SiLU(gates), for (trial, ..., feature) inputs.

    `gain` and `shift` are (trial, feature). `centre` first subtracts x's mean, as layer norm does.
    """
    shape = len(gain), *[1] * (inputs.dim() - 2), -1
    if centre:
        inputs = inputs - inputs.mean(-1, keepdim=True)
    outputs = inputs * (inputs.square().mean(-1, keepdim=True) + epsilon).rsqrt() * gain.view(shape)
    outputs = outputs if shift is None else outputs + shift.view(shape)
    return outputs if gates is None else gate(outputs, gates)


def gate(values: Tensor, gates: Tensor) -> Tensor:
    """Return values ⊙ SiLU(gates), for two tensors of one shape."""
    return values * silu(gates)
