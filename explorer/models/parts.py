"""The layers that go around an architecture's own: encoders, readouts, norms and gates."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, glu, pad

from explorer.kernels.linear import linear
from explorer.models.call import Call
from explorer.models.layer import (
    Arrays,
    Layer,
    Weights,
    orthogonal,
    per_unit,
    uniform,
    uniform_matrices,
)
from explorer.models.parameters import Parameter, matrix, vector


class Linear(Layer):
    """y = W x + b at each step, as torch.nn.Linear."""

    def __init__(self, input_size: int, output_size: int) -> None:
        self.parameters = {
            "weight": matrix(output_size, input_size),
            "bias": vector(output_size, scaled=True),
        }
        self.activations = output_size

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return uniform(rng, self.shapes, self.shapes["weight"][1])

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return linear(inputs[:, -call.keep :], weights["weight"], weights["bias"])


class Rotation(Layer):
    """A fixed orthogonal matrix, scaled so that a one-hot vector becomes one of unit variance."""

    def __init__(self, size: int) -> None:
        self.parameters = {"matrix": Parameter((size, size), is_trained=False)}
        self.activations = size

    def initialize(self, rng: np.random.Generator) -> Arrays:
        size = self.activations
        return {"matrix": orthogonal(rng, size, size) * size**0.5}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return linear(inputs[:, -call.keep :], weights["matrix"])


class Norm(Layer):
    """Layer, RMS or batch normalisation, with a learned gain and, except for RMS, a shift."""

    def __init__(self, kind: str, size: int) -> None:
        self.kind, self.activations = kind, 3 * size
        self.parameters = dict.fromkeys(
            ["gain"] if kind == "rms" else ["gain", "shift"], vector(size)
        )

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {name: np.full(shape, float(name == "gain")) for name, shape in self.shapes.items()}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        outputs = call.normalize(self.kind, inputs[:, -call.keep :]) * per_unit(weights["gain"])
        return outputs + per_unit(weights["shift"]) if "shift" in weights else outputs


class Gelu(Layer):
    def __init__(self, size: int) -> None:
        self.parameters, self.activations = {}, size

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return gelu(inputs[:, -call.keep :])


class Glu(Linear):
    """(W₁ x + b₁) ⊙ σ(W₂ x + b₂)."""

    def __init__(self, size: int) -> None:
        super().__init__(size, 2 * size)
        self.activations = 3 * size

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return glu(super().__call__(weights, inputs, call))


class FeedForward(Layer):
    """A transformer's W₂·GELU(W₁ x + b₁) + b₂, four times as wide inside."""

    def __init__(self, size: int) -> None:
        wide = 4 * size
        self.parameters = {
            "up": matrix(wide, size),
            "up_bias": vector(wide),
            "down": matrix(size, wide),
            "down_bias": vector(size),
        }
        self.activations = 2 * wide + size

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return uniform_matrices(rng, self.shapes)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        inner = gelu(linear(inputs[:, -call.keep :], weights["up"], weights["up_bias"]))
        return linear(inner, weights["down"], weights["down_bias"])


def short_convolution(inputs: Tensor, taps: Tensor) -> Tensor:
    """y_t = Σ_j w_j ⊙ x_{t−j}, for each feature alone. `taps` is (trial, feature, 1, width)."""
    width, length = taps.shape[-1], inputs.shape[1]
    padded = pad(inputs, (0, 0, 0, 0, width - 1, 0))
    outputs = inputs * per_unit(taps[..., 0, 0])
    for lag in range(1, width):
        earlier = padded[:, width - 1 - lag :][:, :length]
        outputs = torch.addcmul(outputs, earlier, per_unit(taps[..., 0, lag]))
    return outputs
