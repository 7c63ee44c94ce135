"""Causal softmax attention on torch's own kernels."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

# On a GPU, torch's fused float32 kernel takes only heads whose size is a multiple of this.
# Features that are zero change no score.
_ALIGNMENT = 4


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    window: int,
    rotary: bool,
    fused: bool = False,
) -> Tensor:
    """Return softmax(scale·QKᵀ)·V, where a query sees the latest `window` steps, its own included.

    Each operand is (trial, time, batch, head, size), and `query` covers the last steps. With
    `rotary`, features j and j + size/2 of queries and keys first turn together by `angles`.
    Torch's `fused` kernels have no second derivative.
    """
    (_, keep, batch, _, size), length = query.shape, key.shape[1]
    if rotary:
        turned = angles(length, size, key)[:, None, None]
        turns = torch.complex(turned.cos(), turned.sin())
        query, key = _rotated(query, turns[-keep:]), _rotated(key, turns)
    # Each is (trial, batch·head, time, feature), which needs no copy.
    query, key, value = (heads.flatten(2, 3).transpose(1, 2) for heads in (query, key, value))
    if fused and (spare := -size % _ALIGNMENT):
        query, key, value = (pad(heads, (0, spare)) for heads in (query, key, value))
    seen = None
    if window < length:
        steps = torch.arange(length, device=key.device)
        lags = steps[-keep:, None] - steps
        seen = (lags >= 0) & (lags < window)
    elif 1 < keep < length:  # a mask would take torch's slower path, so queries of zeros fill in
        query = pad(query, (0, 0, length - keep, 0))
    with nullcontext() if fused else sdpa_kernel(SDPBackend.MATH):
        mixed = scaled_dot_product_attention(
            query, key, value, attn_mask=seen, is_causal=seen is None and keep > 1, scale=scale
        )
    mixed = mixed if mixed.shape[2:] == (keep, size) else mixed[:, :, -keep:, :size]
    return mixed.transpose(1, 2).unflatten(2, (batch, -1))


def angles(length: int, size: int, like: Tensor) -> Tensor:
    """(time, pair): pair j of d features turns at step t by t·10000^(−2j/d) (Su et al. 2021)."""
    place: dict[str, Any] = {"dtype": like.dtype, "device": like.device}
    speeds = (torch.arange(size // 2, **place) * (-math.log(10_000) / (size // 2))).exp()
    return torch.arange(length, **place)[:, None] * speeds


def _rotated(values: Tensor, turns: Tensor) -> Tensor:
    """Each pair ends up side by side, which changes no score."""
    return torch.view_as_real(torch.complex(*values.chunk(2, -1)) * turns).flatten(-2)
