"""torch.nn's RNN, GRU and LSTM: the same equations, weights and initialisation."""

from typing import ClassVar

import numpy as np
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels.limits import FUSED_DEPTH
from explorer.kernels.reference import Cell
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights, log_time_scales, uniform
from explorer.models.parameters import matrix, vector


class Rnn(Layer):
    """h_t = tanh(W_ih x_t + b_ih + W_hh h_{t−1} + b_hh)."""

    cell: ClassVar[Cell] = Cell.TANH
    input_matrices = ("weight_ih",)

    def __init__(
        self, options: architectures.Architecture, input_size: int, output_size: int
    ) -> None:
        self.options, self.state_width = options, options.hidden
        hidden, stacked = options.hidden, self.cell.gates * options.hidden
        bias = vector(stacked, scaled=True)
        self.parameters = {
            "weight_ih": matrix(stacked, input_size),
            "weight_hh": matrix(stacked, hidden, recurrent=True),
            "bias_ih": bias,
            "bias_hh": bias,
        }
        self.activations = hidden if self.cell == Cell.TANH else 6 * hidden
        self.extra_on_gpu = 2 * hidden + stacked * (input_size > FUSED_DEPTH)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return uniform(rng, self.shapes, self.state_width)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        matrices = weights["weight_ih"], weights["weight_hh"]
        biases = weights["bias_ih"], weights["bias_hh"]
        mask = call.mask("recurrent")
        return call.read(call.kernels.dense(self.cell, inputs, *matrices, *biases, call.keep, mask))


class Gated(Rnn):
    """Adds recurrent dropout and chrono initialisation.

    With chrono, the gate that keeps the old state gets the bias ln u, the gate that writes gets
    −ln u, and the other biases are 0.
    """

    chrono_signs: ClassVar[tuple[int, ...]]
    options: architectures.DenseGated

    def __init__(
        self, options: architectures.DenseGated, input_size: int, output_size: int
    ) -> None:
        super().__init__(options, input_size, output_size)
        bias = vector(self.cell.gates * options.hidden, scaled=options.init != "chrono")
        self.parameters |= {"bias_ih": bias, "bias_hh": bias}
        # The generated loop takes the mask as a part of each step's input.
        self.extra_on_gpu += 2 * (input_size + options.hidden) * bool(options.recurrent_dropout)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = super().initialize(rng)
        if self.options.init == "chrono":
            weights["bias_ih"], weights["bias_hh"] = self.starting_bias(rng), 0 * weights["bias_hh"]
        return weights

    def starting_bias(self, rng: np.random.Generator) -> np.ndarray:
        """Chrono's biases if they are asked for, and otherwise zeros."""
        if self.options.init != "chrono":
            return np.zeros(self.cell.gates * self.state_width)
        times = log_time_scales(rng, self.options.chrono_max, self.state_width)
        return np.outer(self.chrono_signs, times).ravel()

    def dropouts(self, rate: float) -> dict[str, tuple[int, float]]:
        return super().dropouts(rate) | {
            "recurrent": (self.state_width, self.options.recurrent_dropout)
        }


class Gru(Gated):
    """h_t = (1 − z) ⊙ n + z ⊙ h_{t−1}; n = tanh(W_in x_t + b_in + r ⊙ (W_hn h_{t−1} + b_hn))."""

    cell = Cell.GRU
    chrono_signs = (0, 1, 0)


class Lstm(Gated):
    """c_t = f ⊙ c_{t−1} + i ⊙ g and h_t = o ⊙ tanh c_t."""

    cell = Cell.LSTM
    chrono_signs = (-1, 1, 0, 0)

    def state_size(self, length: int) -> int:
        return 2 * self.state_width
