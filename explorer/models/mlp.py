"""A perceptron at each step: the control with no memory, and the model for depth studies."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from explorer.catalog import architectures
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, orthogonal, uniform
from explorer.models.parameters import matrix, vector
from explorer.tasks.logits import FEW_CLASSES, Logits

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "selu": functional.selu,
    "linear": lambda values: values,
}


class Dense(Layer):
    """W x + b, with the perceptron's initialisation. It is also the perceptron's readout."""

    def __init__(self, options: architectures.Mlp, input_size: int, output_size: int) -> None:
        self.options, self.output_width = options, output_size
        self.activations = output_size if output_size <= FEW_CLASSES else input_size
        self.parameters = {"weight": matrix(output_size, input_size)}
        if options.bias:
            self.parameters["bias"] = vector(output_size, scaled=True)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        init, (rows, columns) = self.options.init, self.shapes["weight"]
        if init == "torch":
            return uniform(rng, self.shapes, columns)
        if init == "orthogonal":
            weight = orthogonal(rng, rows, columns)
        else:
            weight = rng.normal(0, ((2 if init == "he" else 1) / columns) ** 0.5, (rows, columns))
        return {"weight": weight, "bias": np.zeros(rows)}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.kernels.linear(call.last(inputs), weights["weight"], weights.get("bias"))

    def logits(self, weights: Weights, inputs: Tensor, call: Call) -> Logits:
        return Logits.of(call.last(inputs), weights["weight"], weights.get("bias"))


class Mlp(Dense):
    """activation(norm(W x + b)). As in Philipp et al. (arXiv:1712.05577), the norm has no gain."""

    input_matrices = ("weight",)

    def __init__(self, options: architectures.Mlp, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, options.hidden)
        self.state_width, self.activations = options.hidden, 4 * options.hidden
        self.working = options.hidden

    def state_size(self, length: int) -> int:
        return 0

    def readout(self, hidden: int, output_size: int) -> Layer:
        return Dense(self.options, hidden, output_size)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        values = super().__call__(weights, inputs, call)
        if self.options.norm != "none":
            values = call.normalize(self.options.norm, values)
        return call.read(_ACTIVATIONS[self.options.activation](values))
