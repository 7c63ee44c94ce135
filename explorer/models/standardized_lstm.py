"""LSTMs whose activations are normalised: over features (Ba et al. 2016) or over the batch
(Cooijmans et al. 2016)."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from explorer.catalog import architectures
from explorer.kernels.compiler.cell import append_mask
from explorer.kernels.stepwise import linear, standardize
from explorer.models.call import Call
from explorer.models.cells import Lstm
from explorer.models.layer import Arrays, Weights, per_unit, uniform
from explorer.models.parameters import vector
from explorer.models.stepping import Stepping

State = tuple[Tensor, Tensor]


class _StandardizedLstm(Lstm):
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

    def initialize(self, rng: np.random.Generator) -> Arrays:
        gain = 0.1 if self.options.norm == "batch" else 1.0
        vectors = {
            name: np.full(shape, gain * ("gamma" in name)) for name, shape in self.shapes.items()
        }
        matrices = uniform(
            rng, {name: self.shapes[name] for name in ("weight_ih", "weight_hh")}, self.state_width
        )
        return vectors | matrices | {"bias": self.starting_bias(rng)}

    @staticmethod
    def _next(
        weights: Weights,
        driven: Tensor,
        recurrent: Tensor,
        memory: Tensor,
        norm: Callable[..., Tensor],
    ) -> State:
        """One step, from γx ⊙ N(Wx x_t) + b and Wh h_{t−1}. Weights broadcast over the batch."""
        gates = driven + weights["gamma_h"] * norm(recurrent, "h")
        write, forget, candidate, read = gates.chunk(4, -1)
        memory = forget.sigmoid() * memory + write.sigmoid() * candidate.tanh()
        shown = weights["gamma_c"] * norm(memory, "c") + weights["shift_c"]
        return read.sigmoid() * shown.tanh(), memory


class LayerNormLstm(Stepping, _StandardizedLstm):
    def __init__(self, options: architectures.Lstm, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        self.activations, self.recomputed = 16 * options.hidden, 20 * options.hidden
        self.extra_on_gpu = 12 * options.hidden

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return super().__call__(weights, append_mask(inputs, call.mask("recurrent")), call)

    def step(self, weights: Weights, x: Tensor, state: State | None) -> State:
        output, memory = state or (x.new_zeros(len(x), self.state_width),) * 2
        if x.shape[1] > (depth := weights["weight_ih"].shape[1]):
            x, output = x[:, :depth], output * x[:, depth:]
        driven = _layer_norm(x @ weights["weight_ih"].T, "x") * weights["gamma_x"] + weights["bias"]
        return self._next(weights, driven, output @ weights["weight_hh"].T, memory, _layer_norm)


class BatchNormLstm(_StandardizedLstm):
    def __init__(self, options: architectures.Lstm, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        self.activations = 36 * options.hidden

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        call.kernels.note_reference("Batch norm acts inside the LSTM's time loop")
        driving = call.normalize("batch", linear(inputs, weights["weight_ih"]), "x")
        driving = driving * per_unit(weights["gamma_x"]) + per_unit(weights["bias"])
        own = {name: weight[:, None] for name, weight in weights.items()}
        output = memory = inputs.new_zeros(len(driving), inputs.shape[2], self.state_width)
        mask, outputs = call.mask("recurrent"), []
        for step, driven in enumerate(driving.unbind(1)):
            recurrent = linear(output if mask is None else output * mask, weights["weight_hh"])
            norm = partial(_batch_norm, call, step)
            output, memory = self._next(own, driven, recurrent, memory, norm)
            outputs.append(output)
        return call.read(torch.stack(outputs[-call.keep :], 1))


def _layer_norm(values: Tensor, name: str) -> Tensor:
    return standardize(values, centre=True)


def _batch_norm(call: Call, step: int, values: Tensor, name: str) -> Tensor:
    return call.normalize("batch", values, f"{name}{step}")
