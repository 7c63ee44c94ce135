"""The layers that go around an architecture's own: encoders, readouts, norms and gates."""

import numpy as np
from torch import Tensor

from explorer.kernels.stepwise import Activation, Projection
from explorer.models.call import Call
from explorer.models.layer import (
    FEW_SYMBOLS,
    Arrays,
    Layer,
    Weights,
    orthogonal,
    per_unit,
    uniform,
    uniform_matrices,
)
from explorer.models.parameters import Parameter, matrix, vector
from explorer.tasks.logits import FEW_CLASSES, Logits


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
        return call.kernels.linear(call.last(inputs), weights["weight"], weights["bias"])


class Readout(Linear):
    """The last layer. With `classes`, its matrix has a row for each symbol, and it reads those."""

    def __init__(self, input_size: int, rows: int, classes: slice | None = None) -> None:
        super().__init__(input_size, rows)
        self.classes, size = classes, classes.stop - classes.start if classes else rows
        self.parameters["bias"] = vector(size, scaled=True)
        self.output_width = size
        self.activations = size if size <= FEW_CLASSES else input_size

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.kernels.linear(*self.logits(weights, inputs, call))

    def logits(self, weights: Weights, inputs: Tensor, call: Call) -> Logits:
        weight = weights["weight"][:, self.classes] if self.classes else weights["weight"]
        return Logits(call.last(inputs), weight, weights["bias"])


class _Table(Layer):
    """A layer that is only a product with its inputs, so that a lookup replaces all of it."""

    def gains_from_ids(self, symbols: int) -> bool:
        return symbols > FEW_SYMBOLS

    def multiplications(self, length: int, keep: int) -> int:
        if self.takes_ids:
            return FEW_SYMBOLS * self.activations
        return super().multiplications(length, keep)


class Encoder(_Table, Linear):
    """The first layer of a stack of blocks. They all keep the memory layout that it chooses."""

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        inputs = call.last(call.kernels.arrange(inputs))
        return call.kernels.linear(inputs, self._matrix(weights), weights["bias"])

    def from_ids(self, weights: Weights, ids: Tensor, call: Call) -> Tensor:
        columns = call.kernels.arrange(call.look_up(self._matrix(weights), ids))
        return call.last(columns) + per_unit(weights["bias"])

    def _matrix(self, weights: Weights) -> Tensor:
        weight = weights["weight"].mT if self.borrowed else weights["weight"]
        return weight if self.input_scale == 1 else weight * self.input_scale


class TiedEncoder(Encoder):
    """An encoder whose matrix is the readout's (Press & Wolf 2017, arXiv:1608.05859)."""

    def __init__(self, input_size: int, output_size: int, scale: float) -> None:
        super().__init__(input_size, output_size)
        del self.parameters["weight"]
        self.borrowed, self.input_scale = {"weight": "readout.weight"}, scale

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {"bias": np.zeros(self.shapes["bias"])}


class Rotation(_Table):
    """A fixed orthogonal matrix, scaled so that a one-hot vector becomes one of unit variance."""

    def __init__(self, size: int) -> None:
        self.parameters = {"matrix": Parameter((size, size), is_trained=False)}
        self.activations = size

    def initialize(self, rng: np.random.Generator) -> Arrays:
        size = self.activations
        return {"matrix": orthogonal(rng, size, size) * size**0.5}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.kernels.linear(call.last(inputs), weights["matrix"])

    def from_ids(self, weights: Weights, ids: Tensor, call: Call) -> Tensor:
        return call.last(call.look_up(weights["matrix"], ids).contiguous())


class Norm(Layer):
    """Layer, RMS or batch normalisation, with a learned gain and, except for RMS, a shift."""

    def __init__(self, kind: str, size: int) -> None:
        self.kind, self.activations = kind, size * (3 if kind == "batch" else 1)
        self.extra_on_gpu = 0 if kind == "batch" else size
        self.parameters = dict.fromkeys(
            ["gain"] if kind == "rms" else ["gain", "shift"], vector(size)
        )

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {name: np.full(shape, float(name == "gain")) for name, shape in self.shapes.items()}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        inputs, gain = call.last(inputs), weights["gain"]
        if self.kind == "batch":
            return call.normalize(self.kind, inputs) * per_unit(gain) + per_unit(weights["shift"])
        centre = self.kind == "layer"
        return call.kernels.normalize(inputs, gain, weights.get("shift"), centre=centre)


class Gelu(Layer):
    def __init__(self, size: int) -> None:
        self.parameters, self.activations = {}, size

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.kernels.activate(Activation.GELU, call.last(inputs))


class Glu(Linear):
    """(W₁ x + b₁) ⊙ σ(W₂ x + b₂)."""

    def __init__(self, size: int) -> None:
        super().__init__(size, 2 * size)
        self.activations, self.working = 3 * size, 5 * size

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        halves = map(Projection, weights["weight"].chunk(2, 1), weights["bias"].chunk(2, 1))
        values, gates = call.kernels.project(call.last(inputs), *halves)
        return call.kernels.activate(Activation.SIGMOID, gates, values)


class FeedForward(Layer):
    """A transformer's W₂·GELU(W₁ x + b₁) + b₂."""

    def __init__(self, size: int, wide: int) -> None:
        self.parameters = {
            "up": matrix(wide, size),
            "up_bias": vector(wide),
            "down": matrix(size, wide),
            "down_bias": vector(size),
        }
        # A CPU's kernel finds the GELU again for the backward pass.
        self.activations, self.extra_on_gpu, self.working = wide + size, wide, 2 * wide + size

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return uniform_matrices(rng, self.shapes)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        inner = call.kernels.linear(call.last(inputs), weights["up"], weights["up_bias"])
        return call.kernels.linear(inner, weights["down"], weights["down_bias"], of_gelu=True)


class Convolution(Layer):
    """y_t = Σ_j w_j ⊙ x_{t−j}: a causal filter for each feature, with no bias or activation."""

    def __init__(self, size: int, width: int) -> None:
        self.parameters, self.activations = {"taps": matrix(size, 1, width)}, size
        self.extra_on_gpu = size

    def state_size(self, length: int) -> int:
        size, _, width = self.shapes["taps"]
        return size * (width - 1)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return uniform_matrices(rng, self.shapes)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.last(call.kernels.convolve(inputs, weights["taps"][:, :, 0]))
