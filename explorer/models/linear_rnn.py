"""The dense linear recurrence: the first rung of Zucchet & Orvieto 2024 (arXiv:2405.21064)."""

import numpy as np
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels import Cell
from explorer.kernels.linear import linear
from explorer.models.layer import Arrays, Call, Layer, Weights
from explorer.tasks.teacher_student import shape_spectrum


class LinearRnn(Layer):
    """h_t = A h_{t−1} + B x_t and y_t = C h_t + D x_t.

    A is drawn as a teacher with ν = 0, whatever the task's memory, which the authors found best.
    B, C and D have variance 1/fan-in.
    """

    maps_to_output = True

    def __init__(self, options: architectures.LinearRnn, input_size: int, output_size: int) -> None:
        self.activations = hidden = options.hidden
        self.shapes = {
            "A": (hidden, hidden),
            "B": (hidden, input_size),
            "C": (output_size, hidden),
            "D": (output_size, input_size),
        }

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = {
            name: rng.normal(0, shape[-1] ** -0.5, shape) for name, shape in self.shapes.items()
        }
        return weights | {"A": shape_spectrum(weights["A"], 0, np.pi)}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        no_bias = inputs.new_zeros(weights["B"].shape[:2])
        states = call.kernels.dense(
            Cell.LINEAR, inputs, weights["B"], weights["A"], no_bias, no_bias, call.keep
        )
        return linear(states, weights["C"]) + linear(inputs[:, -call.keep :], weights["D"])
