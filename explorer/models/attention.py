"""Causal self-attention, the control that needs no state to remember (Vaswani et al. 2017)."""

import numpy as np
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels.stepwise import Projection
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, uniform_matrices
from explorer.models.parameters import matrix, vector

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
        """Only the reference keeps the scores. The fast kernels hold a tile of them."""
        return 2 * self.options.heads * length

    def multiplications(self, length: int, keep: int) -> int:
        # A query meets half of the keys on average, and then as many values.
        return super().multiplications(length, keep) + (keep > 1) * length * self.state_width

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        options, kernels = self.options, call.kernels
        # Only the steps that are kept need a query.
        keeps = call.keep + max(options.convolution - 1, 0), 0, 0
        maps = map(Projection, weights["query_key_value"].chunk(3, 1), [None] * 3, keeps)
        parts = list(kernels.project(inputs, *maps))
        if options.convolution:
            parts = list(map(kernels.convolve, parts, weights["taps"][:, :, 0].chunk(3, 1)))
        query, key, value = (part.unflatten(-1, (options.heads, -1)) for part in parts)
        query, size = call.last(query), key.shape[-1]
        if options.qk_norm:
            query, key = map(kernels.normalize, (query, key), (weights[name] for name in _GAINS))
        # Trained queries and keys are correlated, so under muP their product is divided by d.
        scale = (size * options.hidden / options.base_hidden if options.is_mup else size) ** -0.5
        window = min(options.window or key.shape[1], key.shape[1])
        mixed = kernels.attend(query, key, value, scale, window, options.position == "rotary")
        return kernels.linear(call.read(mixed.flatten(-2)), weights["output"])
