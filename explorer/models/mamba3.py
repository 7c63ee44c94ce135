"""Mamba-3 in its single-input form (arXiv:2603.15569)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from explorer.catalog import mixers
from explorer.kernels.stepwise import Activation, Projection
from explorer.models.call import Call
from explorer.models.layer import Arrays, Weights, per_unit, step_biases
from explorer.models.matrix_state import MatrixState
from explorer.models.parameters import matrix, vector

_SMALLEST_RATE = 1e-4


class Mamba3(MatrixState):
    """S_t = a·S_{t−1} + (1 − λ)·Δ·a·k_{t−1}v_{t−1}ᵀ + λ·Δ·k_t v_tᵀ, and y = (Sᵀq + D·v) ⊙ SiLU(z).

    For each head, Δ = softplus(W_Δ x + b), λ = σ(W_λ x) and a = exp(−Δ·f(W_A x)), where f(u) is
    1 + u above zero and 1/(1 − u) below. q and k are normalised projections that a group of heads
    shares, plus a bias for each head. Pairs in the first half of their channels turn by the
    running sum of Δ·π·tanh(W_φ x).
    """

    has_output_gate = shares_keys = True
    options: mixers.Mamba3

    def __init__(self, options: mixers.Mamba3, input_size: int, output_size: int) -> None:
        super().__init__(options, input_size, output_size)
        heads, self._angles = options.heads, options.states // 4 * options.rotation
        del self.parameters["gain"]
        self._widths |= dict.fromkeys(("query", "key"), options.groups * options.states)
        self.parameters |= {
            **{name: matrix(self._widths[name], options.hidden) for name in ("query", "key")},
            "step_rate_share": matrix(3 * heads, options.hidden),
            **dict.fromkeys(("step_bias", "D"), vector(heads, recurrent=True)),
            **dict.fromkeys(("query_gain", "key_gain"), vector(options.states)),
            **dict.fromkeys(("query_bias", "key_bias"), vector(heads * options.states)),
        }
        if self._angles:
            self.parameters["angle"] = matrix(self._angles, options.hidden)
        self.activations += 6 * self.state_width + 8 * heads * options.states
        self.working += 2 * self.state_width

    def state_size(self, length: int) -> int:
        """It also carries its angles, and the last step's key and value."""
        carried = self.options.heads * (self._angles + self.key_size) + self.state_width
        return super().state_size(length) + carried

    def initialize(self, rng: np.random.Generator) -> Arrays:
        options, ones = self.options, ("D", "query_gain", "key_gain", "query_bias", "key_bias")
        drawn = super().initialize(rng) | {name: np.ones(self.shapes[name]) for name in ones}
        biases = step_biases(rng, options.min_step, options.max_step, options.heads)
        return drawn | {"step_bias": biases}

    def gate_projections(self, weights: Weights) -> dict[str, Projection]:
        names = "step_rate_share", *["angle"] * bool(self._angles)
        return {name: Projection(weights[name]) for name in names}

    def mix(
        self, weights: Weights, logits: Weights, q: Tensor, k: Tensor, v: Tensor, call: Call
    ) -> Tensor:
        """The kernel runs U = S − λ·Δ·kvᵀ, into which each step writes the step before it."""
        step, rate, share = logits["step_rate_share"][..., None].chunk(3, -2)
        step, share = softplus(step + per_unit(weights["step_bias"])[..., None]), share.sigmoid()
        rate = (rate.clamp(min=0) + 1 / (1 - rate.clamp(max=0))).clamp(min=_SMALLEST_RATE)
        decay, now = (-rate * step).exp(), share * step
        q, k = (self._keyed(name, weights, each, call) for name, each in (("query", q), ("key", k)))
        if self._angles:
            speeds = math.pi * logits["angle"].tanh()[..., None, :]
            # In float32, a long sum would leave too few digits for the angle.
            angles = ((step * speeds).double().cumsum(1) % (2 * math.pi)).to(k.dtype)
            q, k = _turned(q, call.last(angles)), _turned(k, angles)
        write = decay * (_delayed(now) + step - now)
        earlier = call.kernels.delta_rule(q, _delayed(k), _delayed(v), decay, write)
        own = call.last(now) * (q * call.last(k)).sum(-1, keepdim=True)
        return earlier.addcmul(call.last(v), own + per_unit(weights["D"])[..., None])

    def finish(self, weights: Weights, mixed: Tensor, gates: Tensor | None, call: Call) -> Tensor:
        return call.kernels.activate(Activation.SILU, gates, mixed)

    def _keyed(self, name: str, weights: Weights, values: Tensor, call: Call) -> Tensor:
        by_group = self.options.groups, -1, self.key_size
        bias = per_unit(weights[f"{name}_bias"]).unflatten(-1, by_group)
        shared = call.kernels.normalize(values, weights[f"{name}_gain"])
        return (shared[..., None, :] + bias).flatten(-3, -2)


def _delayed(sequences: Tensor) -> Tensor:
    """Each step's values at the next step. The batch stays innermost, as a CPU's kernels like."""
    return pad(sequences.movedim(2, -1), (0, 0, 0, 0, 0, 0, 1, -1)).movedim(-1, 2)


def _turned(values: Tensor, angles: Tensor) -> Tensor:
    """Turn the first adjacent pairs of features, one for each angle."""
    pairs, rest = values.tensor_split([2 * angles.shape[-1]], -1)
    (x, y), cos, sin = pairs.unflatten(-1, (-1, 2)).unbind(-1), angles.cos(), angles.sin()
    return torch.cat(
        [torch.stack([x * cos - y * sin, x * sin + y * cos], -1).flatten(-2), rest], -1
    )
