"""Cells whose gates see only the input, so that the recurrence is an element-wise scan."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from explorer.catalog import architectures
from explorer.kernels.limits import MOST_WEIGHTS
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, block_diagonal, log_time_scales, uniform
from explorer.models.parameters import matrix, vector


class MinGru(Layer):
    """h_t = (1 − z) ⊙ h_{t−1} + z ⊙ (W_h x_t + b_h), with z = σ(W_z x_t + b_z).

    From Feng et al. 2024, in its plain form and not its log-space one.
    """

    input_matrices = "gate", "weight"

    def __init__(self, options: architectures.MinGru, input_size: int, output_size: int) -> None:
        self.options, self.state_width = options, options.hidden
        hidden, is_chrono = options.hidden, options.init == "chrono"
        self.parameters = {
            "gate": matrix(hidden, input_size, recurrent=True),
            "gate_bias": vector(hidden, recurrent=True, scaled=not is_chrono),
            "weight": matrix(hidden, input_size),
            "bias": vector(hidden, scaled=True),
        }
        self.activations, self.working = _floats(hidden, input_size, fused=1, plain=7)
        self.extra_on_gpu = 8 * hidden - self.activations

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = uniform(rng, self.shapes, self.shapes["gate"][1])
        if self.options.init == "chrono":
            weights["gate_bias"] = -log_time_scales(rng, self.options.chrono_max, self.state_width)
        return weights

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        weight = torch.cat([weights["gate"], weights["weight"]], 1)
        bias = torch.cat([weights["gate_bias"], weights["bias"]], 1)
        return call.read(call.kernels.min_gru(inputs, weight, bias, call.keep))


class RgLru(Layer):
    """h_t = a ⊙ h_{t−1} + √(1 − a²) ⊙ i ⊙ x_t, with a = exp(−8·r·softplus Λ).

    From De et al. 2024, as their code has it. The gates r and i are σ of
    block-diagonal maps of x_t. exp(−softplus Λ) starts on the ring from 0.9 to 0.999, and the
    first step's factor is 1.
    """

    needs_encoder = True

    def __init__(self, options: architectures.RgLru, input_size: int, output_size: int) -> None:
        self.options, self.state_width = options, options.hidden
        hidden, width = options.hidden, options.hidden // options.heads
        gate = matrix(options.heads, width, width) if options.heads > 1 else matrix(width, width)
        self.parameters = {
            "rate": vector(hidden, recurrent=True),
            "rate_gate": gate,
            "rate_bias": vector(hidden),
            "input_gate": gate,
            "input_bias": vector(hidden),
        }
        self.activations, self.working = _floats(hidden, hidden, fused=4, plain=13)
        self.extra_on_gpu = 14 * hidden - self.activations

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = {
            name: rng.normal(0, shape[-1] ** -0.5, shape) if len(shape) > 1 else np.zeros(shape)
            for name, shape in self.shapes.items()
        }
        rate = -np.log(rng.uniform(0.9**2, 0.999**2, self.state_width)) / 2
        if self.options.init == "chrono":  # so that a = u/(1 + u) while r = ½
            rate = (
                np.log1p(np.exp(-log_time_scales(rng, self.options.chrono_max, self.state_width)))
                / 4
            )
        return weights | {"rate": np.log(np.expm1(rate))}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        gates = [block_diagonal(weights[name]) for name in ("rate_gate", "input_gate")]
        weight = torch.cat(gates, 1)
        bias = torch.cat([weights["rate_bias"], weights["input_bias"]], 1)
        rate = 8 * softplus(weights["rate"])
        return call.read(call.kernels.rg_lru(inputs, weight, bias, rate, call.keep))


def _floats(hidden: int, input_size: int, fused: int, plain: int) -> tuple[int, int]:
    """A layer's `activations` and `working`. Gates too large for the fused kernel run in torch."""
    is_fused = 2 * hidden * input_size <= MOST_WEIGHTS
    return (fused * hidden, 0) if is_fused else (plain * hidden, plain * hidden)
