"""The peer: JAX with Optax, every lr under `vmap`, and all steps in one compiled call."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from jax import Array, lax

from benchmarks.jax_forms import Form
from benchmarks.jax_models import network
from benchmarks.jax_parts import Weights
from explorer.kernels import Kernels
from explorer.space import Curve, Trial
from explorer.training.feed import BLOCK
from explorer.training.pack import Pack


def compile_peer(
    curve: Curve, lrs: Sequence[float], form: Form, model: Callable = network
) -> Callable[[], np.ndarray]:
    """Return a call that trains on seed 0's weights and data, and gives the (step, lr) losses."""
    pack = Pack([Trial(curve, lrs[0], 0)], {}, Kernels(), torch.device("cpu"))
    start = pack.network.layout.unpack(pack.learner.parameters)
    start = {name: jnp.asarray(values[0].detach().numpy()) for name, values in start.items()}
    steps, task = curve.training.steps, pack.task
    batches = [it for index in range(-(-steps // BLOCK)) for it in pack.feed.block(index)]
    data = [jnp.asarray(np.stack([it[key][0] for it in batches])) for key in ("inputs", "targets")]

    def loss_of(weights: Weights, inputs: Array, targets: Array) -> Array:
        outputs = model(curve.architecture.name, weights, inputs, task.scored, form)
        return task.objective.factor * jnp.square(outputs - targets).mean()

    def train(lr: Array, weights: Weights, data: list[Array]) -> Array:
        cosine = optax.cosine_decay_schedule(1.0, steps)
        adam = optax.flatten(optax.adam(lambda count: lr * cosine(count)))

        def step(carried: tuple, batch: list[Array]) -> tuple[tuple, Array]:
            weights, state = carried
            loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
            updates, state = adam.update(gradients, state)
            return (optax.apply_updates(weights, updates), state), loss

        return lax.scan(step, (weights, adam.init(weights)), data)[1]

    several = len(lrs) > 1
    given = jnp.asarray(lrs if several else lrs[0]), start, data
    program = jax.jit(jax.vmap(train, (0, None, None), 1) if several else train)
    compiled = program.lower(*given).compile()
    return lambda: np.asarray(compiled(*given)).reshape(steps, -1) / task.loss_unit
