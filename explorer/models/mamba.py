"""Mamba: a short convolution and a selective recurrence (Gu & Dao 2023)."""

import math

import numpy as np
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels.stepwise import Activation, Projection
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, step_biases, uniform_matrices
from explorer.models.parameters import matrix, vector


class Mamba(Layer):
    """For channel d and state n, with Δ_t = softplus(W_Δ u_t + b_Δ), B_t = W_B u_t, C_t = W_C u_t:

        h_t[d,n] = exp(Δ_t[d]·A[d,n])·h_{t−1}[d,n] + Δ_t[d]·B_t[n]·u_t[d]
        y_t[d] = Σ_n C_t[n]·h_t[d,n] + D[d]·u_t[d]

    u is SiLU of a causal convolution of one projection of the input. y is multiplied by SiLU of
    another, and projected back. A starts at −1, −2, …, D at 1, and Δ log-uniform.
    With negative eigenvalues, the decay a becomes 2a − 1 (Grazzi et al. 2025, arXiv:2411.12537).
    """

    needs_encoder = True

    def __init__(self, options: architectures.Mamba, input_size: int, output_size: int) -> None:
        hidden, states = options.hidden, options.states
        self.options, self.rank = options, math.ceil(hidden / 16)
        self.state_width = inner = options.expand * hidden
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
        # The kernels keep one state in 16 for the backward pass.
        self.activations = 6 * inner + 2 * states + inner * states // 16
        self.extra_on_gpu = 2 * inner * bool(width)
        self.working = 4 * inner + 2 * states
        self.recomputed = 5 * inner * states

    def state_size(self, length: int) -> int:
        return self.state_width * (self.options.states + max(self.options.convolution - 1, 0))

    def initialize(self, rng: np.random.Generator) -> Arrays:
        options, inner = self.options, self.state_width
        step_bias = step_biases(rng, options.min_step, options.max_step, inner)
        return uniform_matrices(rng, self.shapes) | {
            "step_bias": step_bias,
            "log_rate": np.log(np.arange(1, options.states + 1)).repeat(inner),
            "D": np.ones(inner),
        }

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        kernels, signed = call.kernels, self.options.negative_eigenvalues
        projections = Projection(weights["input"]), Projection(weights["gate"], keep=call.keep)
        signal, gates = kernels.project(inputs, *projections)
        if "taps" in weights:
            taps = weights["taps"][:, :, 0]
            signal = kernels.convolve(signal, taps, weights["taps_bias"], activate=True)
        else:
            signal = kernels.activate(Activation.SILU, signal)
        selected = kernels.linear(signal, weights["selection"])
        rate = weights["log_rate"].exp().unflatten(-1, (self.options.states, -1))
        recurrent = weights["step"], weights["step_bias"], rate, weights["D"]
        outputs = call.read(kernels.selective_scan(signal, selected, *recurrent, call.keep, signed))
        return kernels.linear(kernels.activate(Activation.SILU, gates, outputs), weights["output"])
