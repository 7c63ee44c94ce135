"""LSTMs whose weights are normalised (Laurent, Ballas & Vincent 2017)."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from explorer.catalog import architectures
from explorer.models.call import Call
from explorer.models.cells import Lstm
from explorer.models.layer import Arrays, Weights, orthogonal, per_unit
from explorer.models.parameters import Parameter, vector


class WeightNormLstm(Lstm):
    """(i, f, g, o) = γx ⊙ Ŵx x_t + γh ⊙ Ŵh h_{t−1} + b, where each row of Ŵ has unit length.

    Each gate's matrices start orthogonal. Rows are put back to unit length after every update,
    since their length would otherwise change the effective lr.
    """

    def __init__(
        self, options: architectures.DenseGated, input_size: int, output_size: int
    ) -> None:
        super().__init__(options, input_size, output_size)
        hidden, stacked = options.hidden, 4 * options.hidden
        # The rows have unit length, so `init_scale` acts on the gains.
        self.parameters = {
            "weight_ih": Parameter((stacked, input_size)),
            "weight_hh": Parameter((stacked, hidden), is_recurrent=True),
            "bias": vector(stacked),
            "gamma_x": vector(stacked, scaled=True),
            "gamma_h": vector(stacked, recurrent=True, scaled=True),
        }

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights = {}
        for name in ("weight_ih", "weight_hh"):
            gates = [orthogonal(rng, self.state_width, self.shapes[name][1]) for _ in range(4)]
            weights[name] = np.vstack(gates) / np.linalg.norm(
                np.vstack(gates), axis=1, keepdims=True
            )
        ones = np.ones(self.shapes["bias"])
        return weights | {"bias": self.starting_bias(rng), "gamma_x": ones, "gamma_h": ones}

    def constrain(self, weights: Weights) -> None:
        for name in ("weight_ih", "weight_hh"):
            weights[name].copy_(_unit_rows(weights[name]))

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        return call.read(self._states(weights, inputs, call))

    def from_ids(self, weights: Weights, ids: Tensor, call: Call) -> Tensor:
        whole_rows = {"weight_ih": _unit_rows(weights["weight_ih"])}
        return super().from_ids({**weights, **whole_rows}, ids, call)

    def _states(
        self,
        weights: Weights,
        inputs: Tensor,
        call: Call,
        gain: Tensor | None = None,
        state_scale: Tensor | None = None,
    ) -> Tensor:
        driving = _unit_rows(weights["weight_ih"]) * weights["gamma_x"][..., None]
        driving = driving if self.input_scale == 1 else driving * self.input_scale
        recurrent = _unit_rows(weights["weight_hh"]) * weights["gamma_h"][..., None]
        if state_scale is not None:
            recurrent = recurrent * state_scale[:, None]
        biases = weights["bias"], torch.zeros_like(weights["bias"])
        mask = call.mask("recurrent")
        return call.kernels.dense(
            self.cell, inputs, driving, recurrent, *biases, call.keep, mask, gain
        )


class NormalizedLstm(WeightNormLstm):
    """The same gates, with h_t = o ⊙ tanh(γc ⊙ c_t/√Vc)/√Vh, so that h has about unit variance.

    Vc and Vh follow from the initial γ and biases, and are then frozen. The kernel runs on the
    unscaled h, with 1/√Vh folded into the recurrent matrix.
    """

    needs_standard_inputs = True
    options: architectures.NormalizedLstm

    def __init__(
        self, options: architectures.NormalizedLstm, input_size: int, output_size: int
    ) -> None:
        super().__init__(options, input_size, output_size)
        fixed = Parameter((options.hidden,), is_trained=False)
        self.parameters["gamma_c"] = vector(options.hidden)
        self.parameters |= {"cell_scale": fixed, "state_scale": fixed}

    def initialize(self, rng: np.random.Generator) -> Arrays:
        weights, options = super().initialize(rng), self.options
        spread = np.hypot(options.gamma_x, options.gamma_h)
        if options.gate_spread == "sum":
            spread = options.gamma_x + options.gamma_h
        spread *= options.init_scale or 1  # at 0 the constants would be infinite
        cell, state = variances(spread, options.gamma_c, weights["bias"].reshape(4, -1))
        return weights | {
            "gamma_x": weights["gamma_x"] * options.gamma_x,
            "gamma_h": weights["gamma_h"] * options.gamma_h,
            "gamma_c": np.full(options.hidden, options.gamma_c),
            "cell_scale": cell**-0.5,
            "state_scale": state**-0.5,
        }

    def __call__(self, weights: Weights, inputs: Tensor, call: Call) -> Tensor:
        gain, scale = weights["gamma_c"] * weights["cell_scale"], weights["state_scale"]
        return call.read(self._states(weights, inputs, call, gain, scale) * per_unit(scale))


def variances(spread: float, gamma_c: float, biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Vc and Vh of each unit, given the gates' standard deviation s and (4, unit) biases.

    With z ~ N(0, 1): Vc = E[tanh²(sz)]·E[σ²(sz + b_i)] / (1 − E[σ²(sz + b_f)]), and
    Vh = E[tanh²(γc·z)]·E[σ²(sz + b_o)].
    """
    z, mass = _normal_grid()
    write, forget, _, read = ((1 + np.tanh((spread * z + biases[..., None]) / 2)) / 2) ** 2 @ mass
    candidate, shown = np.tanh(spread * z) ** 2 @ mass, np.tanh(gamma_c * z) ** 2 @ mass
    return candidate * write / (1 - forget), shown * read


@cache
def _normal_grid() -> tuple[np.ndarray, np.ndarray]:
    """An even grid, which unlike Gauss–Hermite stays exact when a large γ makes gates steep."""
    z = np.linspace(-9, 9, 1801)
    density = np.exp(-(z**2) / 2)
    return z, density / density.sum()


def _unit_rows(weight: Tensor) -> Tensor:
    return weight * weight.square().sum(-1, keepdim=True).rsqrt()
