"""Real linear recurrences: the simplest models of Zucchet & Orvieto 2024 (arXiv:2405.21064)."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels.limits import FUSED_DEPTH
from explorer.kernels.reference import Cell
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, block_diagonal
from explorer.models.parameters import matrix
from explorer.models.responses import by_response
from explorer.tasks.logits import Logits
from explorer.tasks.teacher_student import shape_spectrum


class LinearRnn(Layer):
    """h_t = A h_{t−1} + B x_t and y_t = C h_t + D x_t.

    A is drawn as a teacher with ν = 0, whatever the task's memory, which the authors found best.
    B, C and D have variance 1/fan-in.
    """

    maps_to_output = True
    input_matrices = "B", "D"

    def __init__(
        self, options: architectures.Architecture, input_size: int, output_size: int
    ) -> None:
        self.activations = self.state_width = hidden = options.hidden
        self.output_width = output_size
        self.extra_on_gpu = hidden * (3 if input_size > FUSED_DEPTH else 1)
        self.parameters = {
            "A": matrix(hidden, hidden, recurrent=True),
            "B": matrix(hidden, input_size),
            "C": matrix(output_size, hidden),
            "D": matrix(output_size, input_size),
        }

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = {
            name: rng.normal(0, shape[-1] ** -0.5, shape) for name, shape in self.shapes.items()
        }
        return weights | {"A": shape_spectrum(weights["A"], 0, np.pi)}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        work = self.state_width**2
        return by_response(partial(self._recur, weights), inputs, call, self.shapes["D"], work)

    def logits(self, weights: Weights, inputs: Tensor, call: Call) -> Logits:
        both = torch.cat([self._states(weights, inputs, call), call.last(inputs)], -1)
        return Logits.of(both, torch.cat([weights["C"], weights["D"]], -1))

    def _recur(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        states = self._states(weights, inputs, call)
        skipped = call.kernels.linear(call.last(inputs), weights["D"])
        return call.kernels.linear(states, weights["C"]) + skipped

    def _states(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        no_bias = inputs.new_zeros(weights["B"].shape[:2])
        transition = block_diagonal(weights["A"])
        states = call.kernels.dense(
            Cell.LINEAR, inputs, weights["B"], transition, no_bias, no_bias, call.keep
        )
        return call.read(states)


class BlockDiagonal(LinearRnn):
    """The same, with A made of free blocks along its diagonal, each drawn as a small teacher."""

    def __init__(
        self, options: architectures.BlockDiagonal, input_size: int, output_size: int
    ) -> None:
        super().__init__(options, input_size, output_size)
        size = options.block_size
        self.parameters["A"] = matrix(options.hidden // size, size, size, recurrent=True)
