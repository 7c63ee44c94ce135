"""minGRU and the RG-LRU, from the product that makes their gates to their states, in one loop.

The states are kept for the backward pass, and so are the RG-LRU's gates. minGRU's are computed
again, which takes less time than reading them back. Wide layers leave the product to BLAS.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels import reference
from explorer.kernels.cpu.activations import LOG2_E, exp2m1, sigmoid
from explorer.kernels.cpu.affine import (
    STEPS_AT_ONCE,
    affine,
    affine_backward,
    gradient_buffers,
    spread_bias,
    write_affine_sums,
)
from explorer.kernels.cpu.compiling import kernel, plain
from explorer.kernels.cpu.lanes import (
    fill_zeros,
    from_lanes,
    to_whole_lanes,
    vectors_at,
    write_sums,
)
from explorer.kernels.cpu.scan import scan
from explorer.kernels.cpu.simd import LANES, at_least, pointer, sqrt, vector_of, vectors
from explorer.kernels.limits import MOST_WEIGHTS
from explorer.kernels.reference import STEEPEST_ROOT

# Below this root, its derivative is held at STEEPEST_ROOT.
_FLATTEST = 0.5 / STEEPEST_ROOT


def min_gru(inputs: Tensor, weight: Tensor, bias: Tensor, keep: int) -> Tensor:
    """See `reference.min_gru`."""
    if weight[0].numel() > MOST_WEIGHTS:
        return reference.min_gru(inputs, weight, bias, keep, scan)
    return _GatedScan.apply(
        inputs, weight, bias, bias.new_empty(len(bias), 0), keep, torch.is_grad_enabled()
    )


def rg_lru(inputs: Tensor, weight: Tensor, bias: Tensor, rate: Tensor, keep: int) -> Tensor:
    """See `reference.rg_lru`."""
    if weight[0].numel() > MOST_WEIGHTS:
        return reference.rg_lru(inputs, weight, bias, rate, keep, scan)
    return _GatedScan.apply(inputs, weight, bias, rate, keep, torch.is_grad_enabled())


class _GatedScan(torch.autograd.Function):
    """With an empty `rate` this is minGRU."""

    @staticmethod
    def forward(
        ctx: Any,
        sequences: Tensor,
        weight: Tensor,
        bias: Tensor,
        rate: Tensor,
        keep: int,
        saving: bool,
    ) -> Tensor:
        inputs, (weight, bias, rate) = to_whole_lanes(sequences), plain(weight, bias, rate)
        (trials, stacked, _), (_, steps, _, batch) = weight.shape, inputs.shape
        states = inputs.new_empty(trials, steps if saving else keep, stacked // 2, batch)
        saved = (trials, steps) if saving and rate.numel() else (1, 1)
        gates = inputs.new_empty(*saved, stacked, batch)
        operands = inputs, weight, spread_bias(bias, inputs), rate, states, gates
        _forward(*operands, torch.zeros_like(states[0, 0]))
        ctx.save_for_backward(*operands)
        return from_lanes(states[:, -keep:], sequences.shape[2])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, _, rate, *_ = ctx.saved_tensors
        wanted = ctx.needs_input_grad[0] or bool(rate.numel())
        d_inputs = inputs.new_empty(len(weight) * wanted, *inputs.shape[1:])
        (d_weight, d_bias, sums), d_rate = gradient_buffers(inputs, weight), torch.empty_like(rate)
        gradients = d_inputs, d_weight, d_bias, d_rate
        scratch = inputs.new_zeros(1, STEPS_AT_ONCE + 2, weight.shape[1], inputs.shape[3])
        _backward(*ctx.saved_tensors, to_whole_lanes(d_states), *gradients, sums, scratch)
        d_sequences = from_lanes(d_inputs, d_states.shape[2]) if wanted else None
        return d_sequences, d_weight, d_bias, d_rate, None, None


@kernel
def _forward(
    inputs: Any, weight: Any, bias: Any, rate: Any, states: Any, saved: Any, zeros: Any
) -> None:
    """`states` ends with the last step. `saved` takes the gates, and may hold only one step's."""
    (trials, kept, hidden, batch), steps = states.shape, inputs.shape[1]
    groups = batch // LANES
    size = hidden * groups
    for trial in range(trials):
        previous = vectors(zeros)
        for step in range(steps):
            state = vectors_at(states, trial, max(step + kept - steps, 0))
            gates = vectors_at(saved, trial, step)
            affine(pointer(gates), inputs, weight, bias, trial, step)
            if rate.size:
                for at in range(2 * size):
                    gates[at] = sigmoid(gates[at])
                x = vectors_at(inputs, trial, step)
                for unit in range(hidden):
                    speed = vector_of(rate[trial, unit] * -LOG2_E)
                    for at in range(unit * groups, (unit + 1) * groups):
                        lost = exp2m1(speed * gates[at])
                        factor = sqrt(lost * (-2.0 - lost)) if step else vector_of(1.0)
                        kept_part = previous[at] + lost * previous[at]
                        state[at] = kept_part + factor * (gates[size + at] * x[at])
            else:
                for at in range(size):
                    change = gates[size + at] - previous[at]
                    state[at] = previous[at] + sigmoid(gates[at]) * change
            previous = state


@kernel
def _backward(
    inputs: Any,
    weight: Any,
    bias: Any,
    rate: Any,
    states: Any,
    saved: Any,
    d_states: Any,
    d_inputs: Any,
    d_weight: Any,
    d_bias: Any,
    d_rate: Any,
    sums: Any,
    scratch: Any,
) -> None:
    """`scratch` is zeros. Its first steps take the gradients of the gates' inputs."""
    trials, steps, hidden, batch = states.shape
    groups, unscored = batch // LANES, steps - d_states.shape[1]
    size, carried = hidden * groups, vectors_at(scratch, 0, STEPS_AT_ONCE)
    zeros, rate_sums = carried + size, carried + 2 * size
    for trial in range(trials):
        fill_zeros(carried, size)
        for step in range(steps - 1, -1, -1):
            gates = vectors_at(scratch, 0, step % STEPS_AT_ONCE)
            previous = vectors_at(states, trial, step - 1) if step else zeros
            given = vectors_at(d_states, trial, step - unscored) if step >= unscored else zeros
            if rate.size:
                squashed = vectors_at(saved, trial, step)
                x, d_x = vectors_at(inputs, trial, step), vectors_at(d_inputs, trial, step)
                for unit in range(hidden):
                    slope, total = vector_of(-rate[trial, unit]), rate_sums[unit]
                    for at in range(unit * groups, (unit + 1) * groups):
                        fading, writing = squashed[at], squashed[size + at]
                        lost, gradient = exp2m1(slope * LOG2_E * fading), carried[at] + given[at]
                        decay, factor, d_decay = lost + 1.0, vector_of(1.0), previous[at]
                        if step:
                            factor = sqrt(lost * (-2.0 - lost))
                            d_decay -= decay * writing * x[at] / at_least(factor, _FLATTEST)
                        carried[at] = gradient * decay
                        d_log_decay = gradient * decay * d_decay * fading
                        total -= d_log_decay
                        gates[at] = d_log_decay * slope * (1.0 - fading)
                        d_x[at] = through = gradient * factor * writing
                        gates[size + at] = through * x[at] * (1.0 - writing)
                    rate_sums[unit] = total
            else:
                affine(pointer(gates), inputs, weight, bias, trial, step)
                for at in range(size):
                    write, gradient = sigmoid(gates[at]), carried[at] + given[at]
                    carried[at] = remaining = gradient * (1.0 - write)
                    gates[at] = remaining * write * (gates[size + at] - previous[at])
                    gates[size + at] = gradient * write
            if step % STEPS_AT_ONCE == 0:
                place = trial, step, min(STEPS_AT_ONCE, steps - step)
                operands = inputs, weight, d_inputs, sums
                affine_backward(pointer(gates), operands, place, rate.size > 0)
        write_affine_sums(d_weight, d_bias, trial, sums)
        write_sums(d_rate, trial, rate_sums)
