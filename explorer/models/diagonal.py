"""Complex diagonal recurrences (Orvieto et al. 2023; Zucchet & Orvieto 2024, arXiv:2405.21064)."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels.limits import FUSED_DEPTH
from explorer.models.call import Call
from explorer.models.layer import Arrays, Layer, Weights
from explorer.models.parameters import matrix, vector
from explorer.models.responses import by_response
from explorer.tasks.logits import Logits

# The LRU takes logarithms of −ln|λ| and of the angle, so neither may be zero.
_MARGIN = 1e-9


class ComplexDiagonal(Layer):
    """h_t = λ ⊙ h_{t−1} + γ ⊙ B x_t and y_t = Re(C h_t) + D x_t, learning Re λ and Im λ.

    |λ|² starts uniform between the squares of the modulus range. γ is 1 unless `normalize`, when
    it is learned from √(1−|λ|²). The parts of B have variance 1/(2·in), those of C 1/hidden, and
    D is zero. Complex weights are real parts followed by imaginary ones, and C is held conjugated.
    """

    maps_to_output = True
    complex_state = True
    input_matrices = "B", "D"
    decay_parts: ClassVar[tuple[str, str]] = "decay_re", "decay_im"

    def __init__(
        self, options: architectures.ComplexDiagonal, input_size: int, output_size: int
    ) -> None:
        self.options = options
        self.activations = self.state_width = stacked = 2 * options.hidden
        self.output_width = output_size
        self.is_lean = not options.dropout
        self.extra_on_gpu = -stacked * (input_size <= FUSED_DEPTH)
        self.parameters = {
            **dict.fromkeys(self.decay_parts, vector(options.hidden, recurrent=True)),
            "B": matrix(stacked, input_size),
            "C": matrix(output_size, stacked),
            "D": matrix(output_size, input_size),
        }
        if options.normalize:
            self.parameters["gamma"] = vector(options.hidden, recurrent=True)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        options, shapes = self.options, self.shapes
        squared = rng.uniform(options.min_modulus**2, options.max_modulus**2, options.hidden)
        modulus = np.sqrt(squared).clip(_MARGIN, 1 - _MARGIN)
        angle = rng.uniform(options.min_angle, options.max_angle, options.hidden) % (2 * np.pi)
        weights = {
            **self._encode(modulus, angle.clip(_MARGIN), np.sqrt(1 - modulus**2)),
            "B": rng.normal(0, (2 * shapes["B"][1]) ** -0.5, shapes["B"]),
            "C": rng.normal(0, options.hidden**-0.5, shapes["C"]),
            "D": np.zeros(shapes["D"]),
        }
        if options.init == "published":  # each has variance 1/outputs
            rows = {"B": options.hidden, "C": shapes["C"][0], "D": shapes["D"][0]}
            weights |= {
                name: rng.normal(0, count**-0.5, shapes[name]) for name, count in rows.items()
            }
        return {name: weights[name] for name in shapes}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        work = 4 * self.state_width
        return by_response(partial(self._recur, weights), inputs, call, self.shapes["D"], work)

    def logits(self, weights: Weights, inputs: Tensor, call: Call) -> Logits:
        both = torch.cat([self._states(weights, inputs, call), call.last(inputs)], -1)
        return Logits.of(both, torch.cat([weights["C"], weights["D"]], -1))

    def _recur(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        if call.needs_states:
            outputs = call.kernels.linear(self._states(weights, inputs, call), weights["C"])
        else:
            outputs = self._read(weights, inputs, call, weights["C"])
        return outputs + call.kernels.linear(call.last(inputs), weights["D"])

    def _states(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        identity = torch.eye(self.state_width, dtype=inputs.dtype, device=inputs.device)
        each = identity.expand(len(weights["B"]), -1, -1)
        return call.read(self._read(weights, inputs, call, each))

    def _read(self, weights: Weights, inputs: Tensor, call: Call, reading: Tensor) -> Tensor:
        driving = weights["B"]
        if self.options.normalize:
            driving = driving * self._gamma(weights["gamma"]).repeat(1, 2)[..., None]
        decay = self._decay(*(weights[name] for name in self.decay_parts))
        return call.kernels.diagonal(inputs, decay, driving, reading, call.keep)

    def _encode(self, modulus: np.ndarray, angle: np.ndarray, gamma: np.ndarray) -> Arrays:
        decay = modulus * np.exp(1j * angle)
        return {"decay_re": decay.real, "decay_im": decay.imag, "gamma": gamma}

    def _decay(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], -1)

    def _gamma(self, learned: Tensor) -> Tensor:
        return learned


class Lru(ComplexDiagonal):
    """The same layer, learning logarithms: λ = exp(−exp ν + i·exp θ) and γ = exp g."""

    decay_parts = "log_rate", "log_angle"

    def _encode(self, modulus: np.ndarray, angle: np.ndarray, gamma: np.ndarray) -> Arrays:
        rate = -np.log(modulus)
        return {"log_rate": np.log(rate), "log_angle": np.log(angle), "gamma": np.log(gamma)}

    def _decay(self, first: Tensor, second: Tensor) -> Tensor:
        modulus, angle = (-first.exp()).exp(), second.exp()
        return torch.cat([modulus * angle.cos(), modulus * angle.sin()], -1)

    def _gamma(self, learned: Tensor) -> Tensor:
        return learned.exp()
