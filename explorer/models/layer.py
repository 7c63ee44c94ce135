"""What a network needs from a layer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from explorer.kernels import Kernels
from explorer.kernels.linear import linear

Arrays = dict[str, np.ndarray]
Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class Call:
    """How to run a layer: with which kernels, and how many of the last steps are wanted."""

    kernels: Kernels
    keep: int


class Layer(ABC):
    """A causal map of sequences, (trial, time, batch, feature). It holds shapes, not weights.

    An architecture's layer is built as `Layer(options, input_size, output_size)`.
    """

    # Whether the layer ends in a linear map to `output_size`. If not, it returns its hidden state.
    maps_to_output: ClassVar[bool] = False

    shapes: dict[str, tuple[int, ...]]
    # Floats kept for the backward pass, for each step of each sequence. Packs are sized by it.
    activations: int

    @abstractmethod
    def initialize(self, rng: np.random.Generator) -> Arrays:
        """Draw one trial's weights."""

    @abstractmethod
    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        """Return the outputs of the last `call.keep` steps. Weights have a leading trial axis."""


def uniform(rng: np.random.Generator, shapes: Mapping[str, tuple[int, ...]], fan_in: int) -> Arrays:
    """Draw every tensor from U(±1/√fan_in), as torch.nn does."""
    return {name: rng.uniform(-1, 1, shape) / fan_in**0.5 for name, shape in shapes.items()}


class Linear(Layer):
    """y = W x + b at each step, as torch.nn.Linear."""

    def __init__(self, input_size: int, output_size: int) -> None:
        self.shapes = {"weight": (output_size, input_size), "bias": (output_size,)}
        self.activations = output_size

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return uniform(rng, self.shapes, self.shapes["weight"][1])

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return linear(inputs[:, -call.keep :], weights["weight"], weights["bias"])
