"""Cells whose gates see only the input, so that the recurrence is an element-wise scan."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from explorer.catalog import architectures
from explorer.kernels.linear import linear
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, log_time_scales, per_unit, uniform
from explorer.models.parameters import matrix, vector


class MinGru(Layer):
    """h_t = (1 − z) ⊙ h_{t−1} + z ⊙ (W_h x_t + b_h), with z = σ(W_z x_t + b_z).

    From Feng et al. 2024, in its plain form and not its log-space one.
    """

    def __init__(self, options: architectures.MinGru, input_size: int, output_size: int) -> None:
        self.options, self.state_size = options, options.hidden
        hidden, is_chrono = options.hidden, options.init == "chrono"
        self.parameters = {
            "gate": matrix(hidden, input_size, recurrent=True),
            "gate_bias": vector(hidden, recurrent=True, scaled=not is_chrono),
            "weight": matrix(hidden, input_size),
            "bias": vector(hidden, scaled=True),
        }
        self.activations = 6 * options.hidden

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = uniform(rng, self.shapes, self.shapes["gate"][1])
        if self.options.init == "chrono":
            weights["gate_bias"] = -log_time_scales(rng, self.options.chrono_max, self.state_size)
        return weights

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        write = linear(inputs, weights["gate"], weights["gate_bias"]).sigmoid()
        candidate = linear(inputs, weights["weight"], weights["bias"])
        return call.read(call.kernels.scan(1 - write, write * candidate)[:, -call.keep :])


class RgLru(Layer):
    """h_t = a ⊙ h_{t−1} + √(1 − a²) ⊙ i ⊙ x_t, with a = exp(−8·r·softplus Λ).

    From De et al. 2024, as their code has it. The gates r and i are σ of
    block-diagonal maps of x_t. exp(−softplus Λ) starts on the ring from 0.9 to 0.999, and the
    first step's factor is 1.
    """

    needs_encoder = True

    def __init__(self, options: architectures.RgLru, input_size: int, output_size: int) -> None:
        self.options, self.state_size = options, options.hidden
        hidden, width = options.hidden, options.hidden // options.heads
        gate = matrix(options.heads, width, width) if options.heads > 1 else matrix(width, width)
        self.parameters = {
            "rate": vector(hidden, recurrent=True),
            "rate_gate": gate,
            "rate_bias": vector(hidden),
            "input_gate": gate,
            "input_bias": vector(hidden),
        }
        self.activations = 14 * options.hidden

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = {
            name: rng.normal(0, shape[-1] ** -0.5, shape) if len(shape) > 1 else np.zeros(shape)
            for name, shape in self.shapes.items()
        }
        rate = -np.log(rng.uniform(0.9**2, 0.999**2, self.state_size)) / 2
        if self.options.init == "chrono":  # so that a = u/(1 + u) while r = ½
            rate = (
                np.log1p(np.exp(-log_time_scales(rng, self.options.chrono_max, self.state_size)))
                / 4
            )
        return weights | {"rate": np.log(np.expm1(rate))}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        fading = self._gate(inputs, weights["rate_gate"], weights["rate_bias"])
        written = inputs * self._gate(inputs, weights["input_gate"], weights["input_bias"])
        log_decay = fading * per_unit(-8 * softplus(weights["rate"]))
        factor = _bounded_root(-(2 * log_decay[:, 1:]).expm1())
        drive = torch.cat([written[:, :1], written[:, 1:] * factor], 1)
        return call.read(call.kernels.scan(log_decay.exp(), drive)[:, -call.keep :])

    def _gate(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if weight.dim() == 3:
            return linear(inputs, weight, bias).sigmoid()
        heads = inputs.unflatten(-1, (self.options.heads, -1))
        mixed = torch.einsum("ptbhi,phoi->ptbho", heads, weight).flatten(-2)
        return (mixed + per_unit(bias)).sigmoid()


def _bounded_root(values: Tensor, slope: float = 1000.0) -> Tensor:
    """√x, with a derivative of at most `slope`."""
    knee = 1 / (2 * slope) ** 2
    surrogate = torch.where(values > knee, values.clamp(min=knee).sqrt(), slope * values)
    return values.detach().sqrt() + (surrogate - surrogate.detach())
