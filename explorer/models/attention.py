"""Causal self-attention, the control that needs no state to remember (Vaswani et al. 2017)."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from explorer.catalog import architectures
from explorer.kernels.linear import linear
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, uniform_matrices
from explorer.models.parameters import matrix
from explorer.models.parts import short_convolution


class Attention(Layer):
    """y = W_o·softmax(QKᵀ/√d + causal mask)·V for each head, with rotary positions."""

    needs_encoder = True
    feed_forward = True

    def __init__(self, options: architectures.Attention, input_size: int, output_size: int) -> None:
        self.options, self.state_size = options, options.hidden
        hidden = options.hidden
        self.parameters = {
            "query_key_value": matrix(3 * hidden, hidden),
            "output": matrix(hidden, hidden),
        }
        if options.convolution:
            self.parameters["taps"] = matrix(3 * hidden, 1, options.convolution)
        self.activations = 14 * hidden

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return uniform_matrices(rng, self.shapes)

    def activations_at(self, length: int) -> int:
        return self.activations + self.options.heads * length

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        projected = linear(inputs, weights["query_key_value"])
        if "taps" in weights:
            projected = short_convolution(projected, weights["taps"])
        # Each is (trial·batch, head, time, feature).
        heads = projected.unflatten(-1, (3, self.options.heads, -1)).permute(3, 0, 2, 4, 1, 5)
        query, key, value = heads.flatten(1, 2)
        if self.options.position == "rotary":
            query, key = _rotated(query), _rotated(key)
        # Torch's fused attention has no second derivative, which the reference must have.
        plain = call.kernels.chosen == "reference"
        with sdpa_kernel(SDPBackend.MATH) if plain else nullcontext():
            mixed = scaled_dot_product_attention(query, key, value, is_causal=True)
        mixed = mixed.unflatten(0, (len(projected), -1)).permute(0, 3, 1, 2, 4)[:, -call.keep :]
        return linear(call.read(mixed.flatten(-2)), weights["output"])


def _rotated(values: Tensor) -> Tensor:
    """Turn pair j of d features at step t by t·10000^(−2j/d) (Su et al. 2021)."""
    length, half = values.shape[-2], values.shape[-1] // 2
    like: dict[str, Any] = {"dtype": values.dtype, "device": values.device}
    speeds = (torch.arange(half, **like) * (-np.log(10_000) / half)).exp()
    angles = torch.arange(length, **like)[:, None] * speeds
    cos, sin, (first, second) = angles.cos(), angles.sin(), values.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)
