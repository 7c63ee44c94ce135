"""torch.nn's RNN, GRU and LSTM: the same equations, weights and initialisation."""

from typing import ClassVar

import numpy as np
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels import Cell
from explorer.models.layer import Arrays, Call, Layer, Weights, uniform


class Rnn(Layer):
    """h_t = tanh(W_ih x_t + b_ih + W_hh h_{t−1} + b_hh)."""

    cell: ClassVar[Cell] = Cell.TANH

    def __init__(self, options: architectures.Architecture, input_size: int, _: int) -> None:
        self.hidden, stacked = options.hidden, self.cell.gates * options.hidden
        self.shapes = {
            "weight_ih": (stacked, input_size),
            "weight_hh": (stacked, self.hidden),
            "bias_ih": (stacked,),
            "bias_hh": (stacked,),
        }
        self.activations = self.hidden if self.cell == Cell.TANH else stacked + 2 * self.hidden

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return uniform(rng, self.shapes, self.hidden)

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        matrices = weights["weight_ih"], weights["weight_hh"]
        biases = weights["bias_ih"], weights["bias_hh"]
        return call.kernels.dense(self.cell, inputs, *matrices, *biases, call.keep)


class _Gated(Rnn):
    """Adds chrono initialisation (Tallec & Ollivier 2018, arXiv:1804.11188).

    Each unit draws u from U(1, chrono_max − 1). The gate that keeps the old state gets the bias
    ln u, a memory of 1 + u steps; the gate that writes gets −ln u, and the other biases are 0.
    """

    chrono_signs: ClassVar[tuple[int, ...]]

    def __init__(self, options: architectures.Gated, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        self.options = options

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = super().initialize(rng)
        if self.options.init == "chrono":
            log_time = np.log(rng.uniform(1, self.options.chrono_max - 1, self.hidden))
            weights["bias_ih"] = np.outer(self.chrono_signs, log_time).ravel()
            weights["bias_hh"] = np.zeros(self.shapes["bias_hh"])
        return weights


class Gru(_Gated):
    """h_t = (1 − z) ⊙ n + z ⊙ h_{t−1}; n = tanh(W_in x_t + b_in + r ⊙ (W_hn h_{t−1} + b_hn))."""

    cell = Cell.GRU
    chrono_signs = (0, 1, 0)


class Lstm(_Gated):
    """c_t = f ⊙ c_{t−1} + i ⊙ g and h_t = o ⊙ tanh c_t."""

    cell = Cell.LSTM
    chrono_signs = (-1, 1, 0, 0)
