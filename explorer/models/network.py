"""A stack of layers whose weights, for a whole pack, are one (trial, parameter) matrix."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.nn.functional import gelu

from explorer.catalog import Architecture
from explorer.models.layer import Call, Layer, Linear
from explorer.streams import stream


class Network:
    """Cells are stacked as in torch.nn, and read out by a linear layer.

    Linear recurrences end in their own output map. They have a GELU between them, without which
    a stack would be no more than one layer.
    """

    def __init__(self, options: Architecture, input_size: int, output_size: int) -> None:
        kind = options.implementation()
        sizes = [input_size, *[options.hidden] * (options.layers - 1), output_size]
        self.layers: list[Layer] = [kind(options, *sizes[i : i + 2]) for i in range(options.layers)]
        self._depth = options.layers
        if not kind.maps_to_output:
            self.layers.append(Linear(options.hidden, output_size))
        self.shapes = {
            f"{index}.{name}": shape
            for index, layer in enumerate(self.layers)
            for name, shape in layer.shapes.items()
        }
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(self.sizes)
        self.activations = sum(layer.activations for layer in self.layers)

    def initialize(self, seed: int) -> np.ndarray:
        """Return one trial's row of parameters."""
        tensors = []
        for index, layer in enumerate(self.layers):
            drawn = layer.initialize(stream(seed, "weights", index))
            tensors += [
                drawn[name].reshape(math.prod(shape)) for name, shape in layer.shapes.items()
            ]
        return np.concatenate(tensors)

    def unpack(self, parameters: Tensor) -> dict[str, Tensor]:
        """Return views of each named tensor, with the trial axis first."""
        pieces = zip(self.shapes.items(), parameters.split_with_sizes(self.sizes, 1), strict=True)
        return {name: piece.view(-1, *shape) for (name, shape), piece in pieces}

    def __call__(self, weights: dict[str, Tensor], inputs: Tensor, call: Call) -> Tensor:
        """Map (trial or 1, time, batch, in) to (trial, call.keep, batch, out)."""
        whole = replace(call, keep=inputs.shape[1])
        for index, layer in enumerate(self.layers):
            own = {name: weights[f"{index}.{name}"] for name in layer.shapes}
            inner = index < self._depth - 1
            inputs = layer(own, inputs, whole if inner else call)
            if inner and layer.maps_to_output:
                inputs = gelu(inputs)
        return inputs
