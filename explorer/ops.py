"""Recurrences for your own layers. Tensors are batch-first: (batch, time, ...).

In your own program, these are plain torch loops that autograd can differentiate. In a sweep, they
run on Explorer's compiled kernels. Every state starts at zero.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from explorer.kernels import Kernels
from explorer.kernels.one_trial import on_kernels

__all__ = ["delta_rule", "scan", "short_convolution"]


def scan(decay: Tensor | complex, drive: Tensor) -> Tensor:
    """Return every h_t = decay_t ⊙ h_{t−1} + drive_t.

    `drive` is (batch, time, ...), and `decay`, or a number, broadcasts to it. Both may be
    complex, and then the loop is not compiled.
    """
    decay = decay if isinstance(decay, Tensor) else torch.full((), decay, device=drive.device)
    _require(drive.dim() >= 2, "scan", "drive of (batch, time, ...)", drive=drive)
    _require(
        _broadcasts(decay, drive.shape),
        "scan",
        "decay that broadcasts to drive",
        decay=decay,
        drive=drive,
    )
    return _scan(decay.expand_as(drive), drive)


def delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor | None = None,
    write: Tensor | None = None,
    erase: Tensor | None = None,
) -> Tensor:
    """Run a K×V state S for each head, and return o_t = S_tᵀ·query_t, (batch, time, head, V).

        P = Diag(decay_t)·S_{t−1}        S_t = P + key_t·(write_t·value_t − erase_t·Pᵀkey_t)ᵀ

    `value` is (batch, time, head, V), and `query` and `key` (batch, time, head or 1, K). The gates
    are (batch, time, head), and `decay` may also be (batch, time, head, K). Nothing is scaled or
    normalised here. With no gates this is linear attention, with `decay` gated linear attention,
    and with write = erase = β the delta rule (Yang et al. 2024, arXiv:2412.06464).
    """
    _require(value.dim() == 4, "delta_rule", "value of (batch, time, head, V)", value=value)
    heads, size = value.shape[:3], key.shape[-1]
    fits = all(tensor.dim() == 4 and _broadcasts(tensor, (*heads, size)) for tensor in (query, key))
    wanted = "query and key of (batch, time, head, K)"
    _require(
        fits and query.shape[-1] == size, "delta_rule", wanted, query=query, key=key, value=value
    )

    def gate(name: str, given: Tensor | None, widest: int) -> Tensor | None:
        if given is None:
            return None
        full = given[..., None] if given.dim() == 3 else given
        wanted = f"{name} of (batch, time, head)" + ", or with K more" * (name == "decay")
        fits = full.dim() == 4 and _broadcasts(full, (*heads, widest))
        _require(fits, "delta_rule", wanted, **{name: given}, key=key, value=value)
        return full.expand(*heads, -1)

    gates = gate("decay", decay, size), gate("write", write, 1), gate("erase", erase, 1)
    return _delta_rule(query.expand(*heads, -1), key.expand(*heads, -1), value, *gates)


def short_convolution(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: Literal["silu"] | None = None,
) -> Tensor:
    """Filter each feature of (batch, time, feature) causally, and then apply the `activation`.

    `weight` is (feature, width), or (feature, 1, width) as in a depthwise torch.nn.Conv1d. As
    there, its last tap multiplies the current step.
    """
    taps = weight[:, 0] if weight.dim() == 3 and weight.shape[1] == 1 else weight
    fits = inputs.dim() == 3 and taps.dim() == 2 and len(taps) == inputs.shape[2]
    wanted = "inputs of (batch, time, feature) and weight of (feature, width)"
    _require(fits, "short_convolution", wanted, inputs=inputs, weight=weight)
    if bias is not None:
        _require(bias.shape == taps.shape[:1], "short_convolution", "bias of (feature,)", bias=bias)
    if activation not in (None, "silu"):
        raise ValueError(f"short_convolution: activation is 'silu' or None, not {activation!r}.")
    return _convolve(inputs, taps.flip(-1), bias, activation == "silu")


def _broadcasts(tensor: Tensor, shape: Any) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    return tensor.dim() <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def _require(holds: bool, name: str, wanted: str, **given: Tensor) -> None:
    if not holds:
        shapes = ", ".join(f"{key} is {tuple(tensor.shape)}" for key, tensor in given.items())
        raise ValueError(f"{name} needs {wanted}, but {shapes}.")


@on_kernels(sequences=2)
def _scan(kernels: Kernels, decay: Tensor, drive: Tensor) -> Tensor:
    return kernels.scan(decay, drive)


@on_kernels(sequences=6)
def _delta_rule(kernels: Kernels, *operands: Any) -> Tensor:
    return kernels.delta_rule(*operands)


@on_kernels(sequences=1)
def _convolve(kernels: Kernels, *operands: Any) -> Tensor:
    return kernels.convolve(*operands)
