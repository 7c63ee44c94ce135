"""Mamba: a short convolution and a selective recurrence (Gu & Dao 2023)."""

import math

import numpy as np
from torch import Tensor
from torch.nn.functional import silu, softplus

from explorer.catalog import architectures
from explorer.kernels.linear import linear
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, per_unit, uniform_matrices
from explorer.models.parameters import matrix, vector
from explorer.models.parts import short_convolution


class Mamba(Layer):
    """For channel d and state n, with Δ_t = softplus(W_Δ u_t + b_Δ), B_t = W_B u_t, C_t = W_C u_t:

        h_t[d,n] = exp(Δ_t[d]·A[d,n])·h_{t−1}[d,n] + Δ_t[d]·B_t[n]·u_t[d]
        y_t[d] = Σ_n C_t[n]·h_t[d,n] + D[d]·u_t[d]

    u is SiLU of a causal convolution of one projection of the input. y is multiplied by SiLU of
    another, and projected back. A starts at −1, −2, …, D at 1, and Δ log-uniform.
    """

    needs_encoder = True

    def __init__(self, options: architectures.Mamba, input_size: int, output_size: int) -> None:
        hidden, states = options.hidden, options.states
        self.options, self.rank = options, math.ceil(hidden / 16)
        self.state_size = inner = options.expand * hidden
        self.parameters = {
            "input": matrix(inner, hidden),
            "gate": matrix(inner, hidden),
            "selection": matrix(self.rank + 2 * states, inner),
            "step": matrix(inner, self.rank),
            "step_bias": vector(inner, recurrent=True),
            "log_rate": vector(states * inner, recurrent=True),
            "D": vector(inner, recurrent=True),
            "output": matrix(hidden, inner),
        }
        if width := options.convolution:
            self.parameters |= {"taps": matrix(inner, 1, width), "taps_bias": vector(inner)}
        self.activations = inner * (4 * states + 12)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        options, inner = self.options, self.state_size
        step = np.exp(rng.uniform(np.log(options.min_step), np.log(options.max_step), inner))
        return uniform_matrices(rng, self.shapes) | {
            "step_bias": np.log(np.expm1(step)),
            "log_rate": np.log(np.arange(1, options.states + 1)).repeat(inner),
            "D": np.ones(inner),
        }

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        states, kept = self.options.states, slice(-call.keep, None)
        signal = linear(inputs, weights["input"])
        if "taps" in weights:
            signal = short_convolution(signal, weights["taps"]) + per_unit(weights["taps_bias"])
        signal = silu(signal)
        selected = linear(signal, weights["selection"])
        step, writing, reading = selected.split([self.rank, states, states], -1)
        step = softplus(linear(step, weights["step"], weights["step_bias"]))
        # Channels are the last axis, the longer one, along which torch's loops are vectorised.
        rate = per_unit(-weights["log_rate"].exp()).unflatten(-1, (states, -1))
        decay = (step[..., None, :] * rate).exp()
        memory = call.kernels.scan(decay, (step * signal)[..., None, :] * writing[..., None])
        outputs = (memory[:, kept] * reading[:, kept, ..., None]).sum(-2)
        outputs = call.read(outputs + signal[:, kept] * per_unit(weights["D"]))
        return linear(outputs * silu(linear(inputs[:, kept], weights["gate"])), weights["output"])
