"""Causal self-attention, the control that needs no state to remember (Vaswani et al. 2017)."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

from explorer.catalog import architectures
from explorer.kernels.stepwise import standardize
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, per_unit, uniform_matrices
from explorer.models.parameters import matrix, vector

# On a GPU, torch's fused float32 kernel takes only heads whose size is a multiple of this.
# Features that are zero change no score.
_ALIGNMENT = 4
_GAINS = "query_gain", "key_gain"


class Attention(Layer):
    """y = W_o·softmax(QKᵀ/√d + causal mask)·V for each head, with rotary positions.

    With `qk_norm`, queries and keys first pass an RMS norm over the head, each with a gain that all
    heads share (Dehghani et al. 2023, arXiv:2302.05442).
    """

    needs_encoder = True

    def __init__(self, options: architectures.Attention, input_size: int, output_size: int) -> None:
        self.options, self.state_width = options, options.hidden
        hidden = options.hidden
        self.parameters = {
            "query_key_value": matrix(3 * hidden, hidden),
            "output": matrix(hidden, hidden),
        }
        if options.convolution:
            self.parameters["taps"] = matrix(3 * hidden, 1, options.convolution)
        if options.qk_norm:
            self.parameters |= dict.fromkeys(_GAINS, vector(hidden // options.heads))
        self.activations = self.working = (8 + 4 * options.qk_norm) * hidden
        self.extra_on_gpu = 3 * hidden * bool(options.convolution)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        drawn = uniform_matrices(rng, self.shapes)
        return drawn | {name: np.ones_like(drawn[name]) for name in _GAINS if name in drawn}

    def state_size(self, length: int) -> int:
        hidden, length = self.state_width, min(length, self.options.window or length)
        return 2 * hidden * length + 3 * hidden * max(self.options.convolution - 1, 0)

    def recomputed_at(self, length: int) -> int:
        """Only the reference keeps the scores. Torch's fused kernels hold a tile of them."""
        return 2 * self.options.heads * length

    def multiplications(self, length: int, keep: int) -> int:
        # A query meets half of the keys on average, and then as many values.
        return super().multiplications(length, keep) + (keep > 1) * length * self.state_width

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        # A single last query sees every key. Several would need a mask, and torch's slower path.
        inputs = inputs.contiguous()  # fused attention needs each head's features side by side
        is_causal, (_, length, batch, _) = call.keep > 1, inputs.shape
        asking = inputs if is_causal else call.last(inputs, max(self.options.convolution - 1, 0))
        query = self._project(0, weights, asking, call)
        query = query if is_causal else call.last(query)
        key, value = (self._project(part, weights, inputs, call) for part in (1, 2))
        if self.options.position == "rotary":
            turns = _turns(length, key.shape[-1], key)
            query, key = _rotated(query, turns[-query.shape[1] :]), _rotated(key, turns)
        # Each is (trial, batch·head, time, feature), which needs no copy.
        query, key, value = (heads.transpose(1, 2) for heads in (query, key, value))
        # Torch's fused attention has no second derivative, which the reference must have.
        plain = call.kernels.chosen == "reference"
        # Trained queries and keys are correlated, so under muP their product is divided by d.
        options, size = self.options, key.shape[-1]
        scale = size**-0.5
        if options.is_mup and options.hidden != options.base_hidden:
            scale = (size * options.hidden / options.base_hidden) ** -0.5
        if call.kernels.chosen == "cuda" and (spare := -size % _ALIGNMENT):
            query, key, value = (pad(heads, (0, spare)) for heads in (query, key, value))
        seen = None
        if options.window and options.window < length:
            steps = torch.arange(length, device=key.device)
            lags = steps[-query.shape[2] :, None] - steps
            seen, is_causal = (lags >= 0) & (lags < options.window), False
        with sdpa_kernel(SDPBackend.MATH) if plain else nullcontext():
            mixed = scaled_dot_product_attention(
                query, key, value, attn_mask=seen, is_causal=is_causal, scale=scale
            )
        mixed = mixed if mixed.shape[-1] == size else mixed[..., :size]
        mixed = call.last(mixed.transpose(1, 2)).unflatten(2, (batch, -1)).flatten(-2)
        return call.kernels.linear(call.read(mixed), weights["output"])

    def _project(self, part: int, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        """Return the queries, keys or values, (trial, time, batch·head, feature)."""

        def rows_of(name: str) -> Tensor:
            rows = weights[name].chunk(3, 1)[part]
            if part == 2 or self.options.position == "none":
                return rows
            # Features j and j + d/2 turn together. Side by side, they are one complex number.
            return rows.unflatten(1, (self.options.heads, 2, -1)).transpose(2, 3).flatten(1, 3)

        values = call.kernels.linear(inputs, rows_of("query_key_value"))
        if "taps" in weights:
            values = call.kernels.convolve(values, rows_of("taps")[:, :, 0]).contiguous()
        values = values.unflatten(-1, (self.options.heads, -1)).flatten(2, 3)
        if self.options.qk_norm and part < 2:
            gain = weights[_GAINS[part]]
            if self.options.position == "rotary":  # as the rows were reordered
                gain = gain.unflatten(1, (2, -1)).mT.flatten(1)
            values = standardize(values, centre=False) * per_unit(gain)
        return values


def _turns(length: int, size: int, like: Tensor) -> Tensor:
    """Pair j of d features turns at step t by t·10000^(−2j/d) (Su et al. 2021)."""
    place: dict[str, Any] = {"dtype": like.dtype, "device": like.device}
    speeds = (torch.arange(size // 2, **place) * (-np.log(10_000) / (size // 2))).exp()
    angles = torch.arange(length, **place)[:, None, None] * speeds
    return torch.complex(angles.cos(), angles.sin())


def _rotated(values: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(values.contiguous().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)
