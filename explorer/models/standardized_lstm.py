"""LSTMs whose activations are normalised: over features (Ba et al. 2016) or over the batch
(Cooijmans et al. 2016). No compiled kernel fits them, so they run as a torch loop."""

import numpy as np
import torch
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels.stepwise import linear
from explorer.models.call import Call
from explorer.models.cells import Lstm
from explorer.models.layer import Arrays, Weights, per_unit, uniform
from explorer.models.parameters import vector


class StandardizedLstm(Lstm):
    """Gates are γx ⊙ N(Wx x_t) + γh ⊙ N(Wh h_{t−1}) + b, and h_t = o ⊙ tanh(γc ⊙ N(c_t) + β).

    Layer norm takes all four gates at once, and γ starts at 1. Batch norm keeps statistics for
    each step, and γ starts at 0.1.
    """

    options: architectures.Lstm

    def __init__(self, options: architectures.Lstm, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        hidden, stacked = options.hidden, 4 * options.hidden
        del self.parameters["bias_ih"], self.parameters["bias_hh"]
        self.parameters |= {
            **dict.fromkeys(("bias", "gamma_x"), vector(stacked)),
            "gamma_h": vector(stacked, recurrent=True),
            **dict.fromkeys(("gamma_c", "shift_c"), vector(hidden)),
        }
        self.activations = 36 * options.hidden

    def initialize(self, rng: np.random.Generator) -> Arrays:
        gain = 0.1 if self.options.norm == "batch" else 1.0
        vectors = {
            name: np.full(shape, gain * ("gamma" in name)) for name, shape in self.shapes.items()
        }
        matrices = uniform(
            rng, {name: self.shapes[name] for name in ("weight_ih", "weight_hh")}, self.state_width
        )
        return vectors | matrices | {"bias": self.starting_bias(rng)}

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        call.kernels.note_reference("Layer and batch norm act inside the LSTM's time loop")
        kind, mask = self.options.norm, call.mask("recurrent")
        driving = call.normalize(kind, linear(inputs, weights["weight_ih"]), "x")
        driving = driving * per_unit(weights["gamma_x"]) + per_unit(weights["bias"])
        gamma_h, gamma_c, shift = (
            weights[name][:, None] for name in ("gamma_h", "gamma_c", "shift_c")
        )
        state = memory = inputs.new_zeros(len(driving), inputs.shape[2], self.state_width)
        states = []
        for step, driven in enumerate(driving.unbind(1)):
            recurrent = linear(state if mask is None else state * mask, weights["weight_hh"])
            gates = driven + gamma_h * call.normalize(kind, recurrent, f"h{step}")
            write, forget, candidate, read = gates.chunk(4, -1)
            memory = forget.sigmoid() * memory + write.sigmoid() * candidate.tanh()
            shown = gamma_c * call.normalize(kind, memory, f"c{step}") + shift
            state = read.sigmoid() * shown.tanh()
            states.append(state)
        return call.read(torch.stack(states[-call.keep :], 1))
