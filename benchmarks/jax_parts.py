"""What the JAX models share. Sequences are (time, batch, feature)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.jax_forms import Form

Weights = dict[str, Array]


def linear(values: Array, weight: Array) -> Array:
    flat = values.reshape(-1, values.shape[-1]) @ weight.T
    return flat.reshape(*values.shape[:-1], -1)


def norm(w: Weights, values: Array) -> Array:
    """Layer norm if it has a shift, RMS norm if it has only a gain, and otherwise nothing."""
    if "shift" in w:
        return rms(values - values.mean(-1, keepdims=True)) * w["gain"] + w["shift"]
    return rms(values) * w["gain"] if w else values


def rms(values: Array) -> Array:
    return values * lax.rsqrt((values * values).mean(-1, keepdims=True) + 1e-5)


def short_convolution(values: Array, taps: Array) -> Array:
    width = taps.shape[-1]
    padded = jnp.pad(values, ((width - 1, 0), (0, 0), (0, 0)))
    return sum(padded[width - 1 - lag :][: len(values)] * taps[:, 0, lag] for lag in range(width))


def recur(
    step: Callable, read: Callable, state: Any, driving: Any, reading: Any, keep: int, form: Form
) -> Array:
    """Scan `step(state, driving[t])`, and return `read(state, reading[t])` for the kept steps."""

    def body(state: Any, given: Any) -> tuple[Any, Array | None]:
        state = step(state, given[0])
        return state, read(state, given[1]) if keep > 1 else None

    body = jax.checkpoint(body, prevent_cse=False) if form.checkpoint else body
    given = driving, reading if keep > 1 else None
    state, outputs = lax.scan(body, state, given, unroll=form.unroll)
    return outputs if keep > 1 else read(state, jax.tree.map(lambda it: it[0], reading))[None]
