"""The cells of `tests.support.cells` in JAX, with the inputs' products moved out of the scan.

Each takes the weights by their PyTorch names, and (time, batch, in) inputs. It returns what drives
each step, the step, and how many states it has.
"""

import jax.numpy as jnp
from jax import Array
from jax.nn import relu, sigmoid

from benchmarks.jax_forms import Form
from benchmarks.jax_models import gru_cell
from benchmarks.jax_parts import Weights, linear, recur


def network(name: str, weights: Weights, inputs: Array, keep: int, form: Form) -> Array:
    driven, step, count = CELLS[name](
        {k.rpartition("cell.")[2]: v for k, v in weights.items()}, inputs
    )
    start = (jnp.zeros((inputs.shape[1], weights["readout.weight"].shape[1])),) * count
    outputs = recur(step, lambda state, _: state[0], start, driven, None, keep, form)
    return linear(outputs, weights["readout.weight"]) + weights["readout.bias"]


def gru(w: Weights, x: Array) -> tuple:
    def step(state: tuple, driven: Array) -> tuple:
        return gru_cell(state, driven, state[0] @ recurrent + w["h2h.bias"])

    recurrent = w["h2h.weight"].T
    return linear(x, w["x2h.weight"]) + w["x2h.bias"], step, 1


def peephole_lstm(w: Weights, x: Array) -> tuple:
    def step(state: tuple, driven: Array) -> tuple:
        i, f, g, o = jnp.split(driven + state[0] @ recurrent, 4, 1)
        c = sigmoid(f + peep[1] * state[1]) * state[1] + sigmoid(i + peep[0] * state[1]) * jnp.tanh(
            g
        )
        return sigmoid(o + peep[2] * c) * jnp.tanh(c), c

    depth, peep = x.shape[-1], list(w["peep"])
    recurrent = w["gates.weight"][:, depth:].T
    return linear(x, w["gates.weight"][:, :depth]) + w["gates.bias"], step, 2


def mgu(w: Weights, x: Array) -> tuple:
    def step(state: tuple, driven: list) -> tuple:
        f = sigmoid(driven[0] + state[0] @ recurrent[0])
        return ((1 - f) * state[0] + f * jnp.tanh(driven[1] + (f * state[0]) @ recurrent[1]),)

    depth, names = x.shape[-1], ("forget", "candidate")
    recurrent = [w[f"{it}.weight"][:, :-depth].T for it in names]
    return [linear(x, w[f"{it}.weight"][:, -depth:]) + w[f"{it}.bias"] for it in names], step, 1


def ind_rnn(w: Weights, x: Array) -> tuple:
    recurrent = w["weight_hh"].clip(-1, 1)
    driven = linear(x, w["weight_ih"]) + w["bias"]
    return driven, lambda state, given: (relu(given + recurrent * state[0]),), 1


def co_rnn(w: Weights, x: Array) -> tuple:
    def step(state: tuple, driven: Array) -> tuple:
        y, z = state
        z = z + 0.05 * (jnp.tanh(driven + jnp.concatenate([z, y], 1) @ recurrent) - 2 * y - z)
        return y + 0.05 * z, z

    recurrent = w["drive.weight"][:, x.shape[-1] :].T
    return linear(x, w["drive.weight"][:, : x.shape[-1]]) + w["drive.bias"], step, 2


def multiplicative_lstm(w: Weights, x: Array) -> tuple:
    def step(state: tuple, driven: tuple) -> tuple:
        i, f, o, g = jnp.split(driven[1] + (driven[0] * (state[0] @ inner)) @ outer, 4, 1)
        c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
        return sigmoid(o) * jnp.tanh(c), c

    inner, outer = w["wmh.weight"].T, w["wm.weight"].T
    return (linear(x, w["wmx.weight"]), linear(x, w["wx.weight"]) + w["wm.bias"]), step, 2


CELLS = {
    "Gru": gru,
    "PeepholeLstm": peephole_lstm,
    "Mgu": mgu,
    "IndRnn": ind_rnn,
    "CoRnn": co_rnn,
    "MultiplicativeLstm": multiplicative_lstm,
}
