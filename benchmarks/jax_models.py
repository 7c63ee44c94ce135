"""Explorer's architectures in JAX, with their default options.

A model maps one trial's weights, by Explorer's names, and (time, batch, in) inputs to the outputs
of the last `keep` steps. What follows the last recurrence is computed only for those steps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid, silu, softplus

from benchmarks.jax_forms import Form
from benchmarks.jax_matrix_states import gated_deltanet, gla, kda, mamba3
from benchmarks.jax_parts import Weights, linear, norm, recur, short_convolution

gelu = partial(jax.nn.gelu, approximate=False)


def network(name: str, weights: Weights, inputs: Array, keep: int, form: Form) -> Array:
    def of(prefix: str) -> Weights:
        return {
            k.rpartition(".")[2]: v for k, v in weights.items() if k.rpartition(".")[0] == prefix
        }

    def affine(prefix: str, values: Array) -> Array:
        return linear(values, of(prefix)["weight"]) + of(prefix)["bias"]

    layers = [it for it in ("layer1", "layer2") if of(it)]
    values = affine("encoder", inputs) if of("encoder") else inputs
    for layer in layers:
        kept = keep if layer == layers[-1] else len(inputs)
        branch = LAYERS[name](of(layer), norm(of(f"{layer}.norm"), values), kept, form)
        if of(f"{layer}.glu"):
            branch = jax.nn.glu(affine(f"{layer}.glu", gelu(branch)))
        # By default, the architectures that have norms are those with residual connections.
        values = values[-kept:] + branch if of(f"{layer}.norm") else branch
        if mlp := of(f"{layer}.mlp"):
            inner = linear(norm(of(f"{layer}.mlp.norm"), values), mlp["up"]) + mlp["up_bias"]
            values += linear(gelu(inner), mlp["down"]) + mlp["down_bias"]
    return affine("readout", norm(of("readout.norm"), values)) if of("readout") else values


def tanh_cell(state: tuple, driven: Array, recurrent: Array) -> tuple:
    return (jnp.tanh(driven + recurrent),)


def gru_cell(state: tuple, driven: Array, recurrent: Array) -> tuple:
    x, h = jnp.split(driven, 3, 1), jnp.split(recurrent, 3, 1)
    candidate = jnp.tanh(x[2] + sigmoid(x[0] + h[0]) * h[2])
    return (candidate + sigmoid(x[1] + h[1]) * (state[0] - candidate),)


def lstm_cell(state: tuple, driven: Array, recurrent: Array) -> tuple:
    write, forget, candidate, read = jnp.split(driven + recurrent, 4, 1)
    memory = sigmoid(forget) * state[1] + sigmoid(write) * jnp.tanh(candidate)
    return sigmoid(read) * jnp.tanh(memory), memory


def dense(cell: Callable, w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    """The input's projection leaves the scan, and so does every bias but the GRU's second."""
    weight, bias = w["weight_hh"].T, w["bias_hh"] if cell is gru_cell else 0
    driven = linear(inputs, w["weight_ih"]) + (w["bias_ih"] + w["bias_hh"] - bias)
    start = (jnp.zeros((inputs.shape[1], len(weight))),) * (2 if cell is lstm_cell else 1)

    def step(state: tuple, driven: Array) -> tuple:
        return cell(state, driven, state[0] @ weight + bias)

    return recur(step, lambda state, _: state[0], start, driven, None, keep, form)


def powers(rate: Array, angle: Array, exponents: np.ndarray) -> tuple[Array, Array]:
    """The real and imaginary parts of exp(rate + i·angle) to each power, on a new last axis."""
    modulus, turned = jnp.exp(rate[..., None] * exponents), angle[..., None] * exponents
    return modulus * jnp.cos(turned), modulus * jnp.sin(turned)


def response(re: Array, im: Array, rate: Array, angle: Array, length: int) -> Array:
    """k_t = Re Σ_n c_n λ_nᵗ over the last axis, for c = re + i·im and λ = exp(rate + i·angle).

    With t = 8j + l, this is a matrix product of c·λ^(8j) and λˡ, which needs few sines.
    """
    near = jnp.concatenate(powers(rate, angle, np.arange(8.0)), -2)
    far_re, far_im = powers(rate, angle, np.arange(0.0, length, 8))
    re, im = re[..., None], im[..., None]
    far = jnp.concatenate([re * far_re - im * far_im, -re * far_im - im * far_re], -2)
    return (far.mT @ near).reshape(*far.shape[:-2], -1)[..., :length]


def convolve(kernel: Array, inputs: Array, keep: int) -> Array:
    """Filter each channel of the inputs by its own row of a (channel, time) kernel."""
    length = len(inputs)
    if keep == 1:
        return (kernel.T[::-1, None] * inputs).sum(0, keepdims=True)
    size = 2 * length
    spectrum = jnp.fft.rfft(inputs.transpose(1, 2, 0), size) * jnp.fft.rfft(kernel, size)
    return jnp.fft.irfft(spectrum, size)[..., :length].transpose(2, 0, 1)


def rotate(state: tuple, decay: tuple, drive: tuple) -> tuple:
    (re, im), (cos, sin) = state, decay
    return cos * re - sin * im + drive[0], cos * im + sin * re + drive[1]


def lru(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    """The tasks here have one output."""
    rate, angle = -jnp.exp(w["log_rate"]), jnp.exp(w["log_angle"])
    b_re, b_im = (it.T * jnp.exp(w["gamma"]) for it in jnp.split(w["B"], 2))
    c_re, c_im = jnp.split(w["C"][0], 2)
    direct = linear(inputs[-keep:], w["D"])
    if form.method == "response":
        re, im = c_re * b_re + c_im * b_im, c_re * b_im - c_im * b_re
        kernel = response(re, im, rate, angle, len(inputs))
        return convolve(kernel, inputs, keep).sum(-1, keepdims=True) + direct
    decay = jnp.exp(rate) * jnp.cos(angle), jnp.exp(rate) * jnp.sin(angle)
    start = (jnp.zeros((inputs.shape[1], len(rate))),) * 2
    driven = linear(inputs, b_re.T), linear(inputs, b_im.T)

    def read(state: tuple, _: None) -> Array:
        return (state[0] * c_re + state[1] * c_im).sum(-1, keepdims=True)

    return recur(lambda h, u: rotate(h, decay, u), read, start, driven, None, keep, form) + direct


def s4d(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    """As its authors train it: by convolution with the impulse response."""
    log_rate, frequency, c_re, c_im = (
        w[name].reshape(len(w["D"]), -1) for name in ("log_rate", "frequency", "C_re", "C_im")
    )
    real, step = -jnp.exp(log_rate), jnp.exp(w["log_step"])[:, None]
    rate, angle = step * real, step * frequency
    moved = jnp.expm1(lax.complex(rate, angle))
    gain = 2 * lax.complex(c_re, c_im) * moved / lax.complex(real, frequency)
    kernel = response(gain.real, gain.imag, rate, angle, len(inputs))
    return convolve(kernel, inputs, keep) + inputs[-keep:] * w["D"]


def gated_scan(gates: Callable, given: Any, hidden: int, keep: int, form: Form) -> Array:
    """h_t = a_t ⊙ h_{t−1} + u_t for a, u = gates(given). `fused` finds them inside the scan."""
    start = jnp.zeros((jax.tree.leaves(given)[0].shape[1], hidden))
    inner, given = (gates, given) if form.method == "fused" else (lambda it: it, gates(given))

    def step(state: Array, given: Any) -> Array:
        decay, drive = inner(given)
        return decay * state + drive

    return recur(step, lambda state, _: state, start, given, None, keep, form)


def min_gru(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    def gates(inputs: Array) -> tuple[Array, Array]:
        write = sigmoid(linear(inputs, w["gate"]) + w["gate_bias"])
        return 1 - write, write * (linear(inputs, w["weight"]) + w["bias"])

    return gated_scan(gates, inputs, len(w["bias"]), keep, form)


@jax.custom_jvp
def bounded_root(values: Array) -> Array:
    return jnp.sqrt(values)


bounded_root.defjvps(lambda tangent, root, _: tangent * (0.5 / jnp.maximum(root, 0.5e-3)))


def rg_lru(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    rate = -8 * softplus(w["rate"])

    def gates(given: tuple) -> tuple[Array, Array]:
        inputs, is_first = given
        decay = jnp.exp(rate * sigmoid(linear(inputs, w["rate_gate"]) + w["rate_bias"]))
        written = inputs * sigmoid(linear(inputs, w["input_gate"]) + w["input_bias"])
        return decay, written * jnp.where(is_first, 1, bounded_root(1 - decay * decay))

    is_first = (np.arange(len(inputs)) == 0)[:, None, None]
    return gated_scan(gates, (inputs, is_first), len(rate), keep, form)


def mamba(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    signal = silu(short_convolution(linear(inputs, w["input"]), w["taps"]) + w["taps_bias"])
    rank, rate = w["step"].shape[1], -jnp.exp(w["log_rate"]).reshape(-1, len(w["D"]))
    to_step, to_writing, to_reading = jnp.split(w["selection"], [rank, rank + len(rate)])
    steps = softplus(linear(linear(signal, to_step), w["step"]) + w["step_bias"])
    driving = steps, steps * signal, linear(signal, to_writing)

    def step(state: Array, given: tuple) -> Array:
        step, written, writing = given
        return jnp.exp(step[:, None] * rate) * state + written[:, None] * writing[..., None]

    def read(state: Array, reading: Array) -> Array:
        return (state * reading[..., None]).sum(1)

    start, kept = jnp.zeros((inputs.shape[1], *rate.shape)), signal[-keep:]
    outputs = recur(step, read, start, driving, linear(kept, to_reading), keep, form)
    return linear((outputs + kept * w["D"]) * silu(linear(inputs[-keep:], w["gate"])), w["output"])


def attention(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    """One head. A chunk of queries skips the keys that it cannot see."""
    length, _, hidden = inputs.shape
    angles = np.arange(length)[:, None] * 10_000 ** (-np.arange(hidden // 2) / (hidden // 2))
    cos, sin = np.tile(np.cos(angles), 2), np.concatenate([-np.sin(angles), np.sin(angles)], 1)
    inputs = inputs.swapaxes(0, 1)

    def rotated(weight: Array, count: int) -> Array:
        plain = linear(inputs[:, -count:], weight)
        swapped = jnp.roll(plain, hidden // 2, -1)
        return plain * cos[-count:] + swapped * sin[-count:]

    to_query, to_key, to_value = jnp.split(w["query_key_value"], 3)
    query, key = rotated(to_query * hidden**-0.5, keep), rotated(to_key, length)
    value, size, mixed = linear(inputs, to_value), min(form.chunk or keep, keep), []
    for first in range(0, keep, size):
        seen = length - keep + first + size
        scores = query[:, first : first + size] @ key[:, :seen].mT
        scores += np.where(np.tri(size, seen, seen - size), 0, -np.inf)
        shares = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
        mixed.append(shares @ value[:, :seen] / shares.sum(-1, keepdims=True))
    return linear(jnp.concatenate(mixed, 1), w["output"]).swapaxes(0, 1)


LAYERS: dict[str, Callable[[Weights, Array, int, Form], Array]] = {
    "rnn": partial(dense, tanh_cell),
    "gru": partial(dense, gru_cell),
    "lstm": partial(dense, lstm_cell),
    "lru": lru,
    "min_gru": min_gru,
    "rg_lru": rg_lru,
    "s4d": s4d,
    "mamba": mamba,
    "gla": gla,
    "gated_deltanet": gated_deltanet,
    "kda": kda,
    "delta_product": gated_deltanet,
    "mamba3": mamba3,
    "attention": attention,
}
