"""The mixers with a matrix state in JAX, each with one head. See `jax_models`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import log_sigmoid, sigmoid, silu, softplus
from jax.scipy.linalg import solve_triangular

from benchmarks.jax_forms import Form
from benchmarks.jax_parts import Weights, linear, recur, rms, short_convolution


def outer(key: Array, value: Array) -> Array:
    return key[..., None] * value[..., None, :]


def recall(state: Array, query: Array) -> Array:
    return (query[..., None, :] @ state)[..., 0, :]


def in_chunks(values: Array, size: int) -> Array:
    """(time, batch, feature) as (chunk, batch, time in the chunk, feature)."""
    return values.reshape(-1, size, *values.shape[1:]).swapaxes(1, 2)


def from_chunks(values: Array) -> Array:
    return values.swapaxes(1, 2).reshape(-1, values.shape[1], values.shape[3])


def gated_output(w: Weights, mixed: Array, inputs: Array) -> Array:
    gates = silu(linear(inputs[-len(mixed) :], w["gate"]))
    return linear(rms(mixed) * w["gain"] * gates, w["output"])


def gla(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    """One head. The chunked form is that of Yang et al. 2024 (arXiv:2312.06635)."""
    query = linear(inputs[-keep:], w["query"] * len(w["query"]) ** -0.5)
    key, value = linear(inputs, w["key"]), linear(inputs, w["value"])
    fading = log_sigmoid(linear(inputs, w["decay_up"] @ w["decay_down"]) + w["decay_bias"]) / 16
    start = jnp.zeros((*key.shape[1:], value.shape[-1]))
    if form.method != "chunked":

        def step(state: Array, given: tuple) -> Array:
            return given[0][..., None] * state + outer(*given[1:])

        mixed = recur(step, recall, start, (jnp.exp(fading), key, value), query, keep, form)
        return gated_output(w, mixed, inputs)
    key, value, fading = (in_chunks(it, form.chunk) for it in (key, value, fading))
    causal = np.tri(form.chunk, dtype=np.float32)
    faded = jnp.exp(causal @ fading)
    key /= faded

    def chunk(state: Array, given: tuple) -> tuple[Array, Array]:
        decay, key, value = given
        return decay[..., None] * (state + key.mT @ value), state

    state, before = lax.scan(chunk, start, (faded[:, :, -1], key, value), unroll=form.unroll)
    if keep == 1:
        return gated_output(w, recall(state, query), inputs)
    query = in_chunks(query, form.chunk) * faded
    return gated_output(w, from_chunks(query @ before + (query @ key.mT * causal) @ value), inputs)


@jax.custom_jvp
def unit_lower_inverse(lower: Array) -> Array:
    """(I + L)⁻¹ for a strictly lower triangular L."""
    identity = jnp.broadcast_to(jnp.eye(lower.shape[-1]), lower.shape)
    return solve_triangular(lower, identity, lower=True, unit_diagonal=True)


unit_lower_inverse.defjvps(lambda tangent, inverse, _: -inverse @ tangent @ inverse)


def delta_rule(query: Array, *operands: Array, form: Form) -> Array:
    """The chunked form is that of Yang et al. 2025 (arXiv:2412.06464).

    The operands are k, v, β and the decay's logarithm, for the head or for each key channel.
    """
    keep, (key, value, beta, fading) = len(query), operands
    start = jnp.zeros((*key.shape[1:], value.shape[-1]))
    if form.method != "chunked":

        def step(state: Array, given: tuple) -> Array:
            decay, beta, key, value = given
            return decay[..., None] * state + outer(
                key, beta * (value - recall(state, decay * key))
            )

        return recur(step, recall, start, (jnp.exp(fading), beta, key, value), query, keep, form)
    key, value, beta, fading = (in_chunks(it, form.chunk) for it in operands)
    causal, total = np.tri(form.chunk, dtype=bool), fading.cumsum(2)

    def scores(reading: Array) -> Array:
        if total.shape[-1] == 1:
            return reading @ key.mT * jnp.exp(jnp.where(causal, total - total.mT, -jnp.inf))
        centred = jnp.exp(total - lax.stop_gradient(total[:, :, -1:]) / 2)
        return jnp.where(causal, (reading * centred) @ (key / centred).mT, 0)

    faded, solved = jnp.exp(total), unit_lower_inverse(jnp.tril(beta * scores(key), -1)) * beta.mT

    def chunk(state: Array, given: tuple) -> tuple[Array, tuple]:
        solved, faded, remaining, key, value = given
        written = solved @ (value - (faded * key) @ state)
        return faded[:, -1:].mT * state + (key * remaining).mT @ written, (state, written)

    given = solved, faded, jnp.exp(total[:, :, -1:] - total), key, value
    state, (before, written) = lax.scan(chunk, start, given, unroll=form.unroll)
    if keep == 1:
        return recall(state, query)
    query = in_chunks(query, form.chunk)
    return from_chunks((query * faded) @ before + scores(query) @ written)


def filtered(w: Weights, name: str, inputs: Array) -> Array:
    return silu(short_convolution(linear(inputs, w[name]), w[f"{name}_taps"]))


def unit(values: Array) -> Array:
    return values * lax.rsqrt((values * values).sum(-1, keepdims=True) + 1e-6)


def unit_query(w: Weights, inputs: Array, keep: int) -> Array:
    asking = inputs[-(keep + w["query_taps"].shape[-1] - 1) :]
    return unit(filtered(w, "query", asking)[-keep:]) * len(w["query"]) ** -0.5


def gated_deltanet(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    """With several rows of β this is DeltaProduct, whose steps lie one after another."""
    count, query = len(w["beta"]), unit_query(w, inputs, keep)

    def in_turn(values: Array) -> Array:
        values = values.reshape(*values.shape[:2], count, -1).swapaxes(1, 2)
        return values.reshape(-1, *values.shape[2:])

    key, value = unit(in_turn(filtered(w, "key", inputs))), in_turn(filtered(w, "value", inputs))
    beta = in_turn(sigmoid(linear(inputs, w["beta"])) * min(count, 2))
    fading = -jnp.exp(w["log_rate"]) * softplus(linear(inputs, w["step"]) + w["step_bias"])
    fading = in_turn(jnp.pad(fading, ((0, 0), (0, 0), (0, count - 1))))
    query = query if keep == 1 else query.repeat(count, 0)
    mixed = delta_rule(query, key, value, beta, fading, form=form)
    return gated_output(w, mixed if keep == 1 else mixed[count - 1 :: count], inputs)


def kda(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    def low_rank(name: str, inputs: Array) -> Array:
        return linear(inputs, w[f"{name}_up"] @ w[f"{name}_down"]) + w[f"{name}_bias"]

    key, value = unit(filtered(w, "key", inputs)), filtered(w, "value", inputs)
    beta = sigmoid(linear(inputs, w["beta"]))
    fading = -jnp.exp(w["log_rate"]) * softplus(low_rank("step", inputs))
    mixed = delta_rule(unit_query(w, inputs, keep), key, value, beta, fading, form=form)
    return linear(rms(mixed) * w["gain"] * sigmoid(low_rank("gate", inputs[-keep:])), w["output"])


def mamba3(w: Weights, inputs: Array, keep: int, form: Form) -> Array:
    """Always in chunks. A step's two writes are one here, less the part that is not yet due."""
    step, rate, share = jnp.split(linear(inputs, w["step_rate_share"]), 3, -1)
    step, rate = (
        softplus(step + w["step_bias"]),
        jnp.maximum(rate, 0) + 1 / (1 - jnp.minimum(rate, 0)),
    )
    now = sigmoid(share) * step
    later = jnp.pad((step - now)[1:], ((0, 1), (0, 0), (0, 0)))
    angles = (step * np.pi * jnp.tanh(linear(inputs, w["angle"]))).cumsum(0)

    def keyed(name: str, count: int) -> Array:
        values = rms(linear(inputs[-count:], w[name])) * w[f"{name}_gain"] + w[f"{name}_bias"]
        end, cos, sin = 2 * angles.shape[-1], jnp.cos(angles[-count:]), jnp.sin(angles[-count:])
        x, y = values[..., :end:2], values[..., 1:end:2]
        return jnp.concatenate([x * cos - y * sin, x * sin + y * cos, values[..., end:]], -1)

    query, key, value = keyed("query", keep), keyed("key", len(inputs)), linear(inputs, w["value"])
    own = w["D"] - later[-keep:] * (query * key[-keep:]).sum(-1, keepdims=True)
    skipped, operands = (
        own * value[-keep:],
        (key * (now + later), value, -jnp.maximum(rate, 1e-4) * step),
    )
    key, value, fading = (in_chunks(it, form.chunk) for it in operands)
    total = fading.cumsum(2)

    def chunk(state: Array, given: tuple) -> tuple[Array, Array]:
        total, key, value = given
        return jnp.exp(total[:, -1:]) * state + (
            key * jnp.exp(total[:, -1:] - total)
        ).mT @ value, state

    start = jnp.zeros((key.shape[1], key.shape[-1], value.shape[-1]))
    state, before = lax.scan(chunk, start, (total, key, value))
    if keep == 1:
        mixed = recall(state, query)
    else:
        query = in_chunks(query, form.chunk)
        between = jnp.exp(jnp.where(np.tri(form.chunk, dtype=bool), total - total.mT, -jnp.inf))
        mixed = from_chunks((query * jnp.exp(total)) @ before + (query @ key.mT * between) @ value)
    return linear((mixed + skipped) * silu(linear(inputs[-keep:], w["gate"])), w["output"])
