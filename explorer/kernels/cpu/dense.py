"""The dense recurrences as an autograd function: it owns the buffers that the loops fill."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from explorer.kernels.cpu import dense_loops
from explorer.kernels.cpu.compiling import plain
from explorer.kernels.cpu.matrices import steps_in_cache
from explorer.kernels.cpu.simd import padded
from explorer.kernels.reference import Cell

_NO_MASK = torch.empty(0, 1, 1, 1, dtype=torch.float32)


def dense(
    cell: Cell,
    inputs: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    input_bias: Tensor,
    state_bias: Tensor,
    keep: int,
    mask: Tensor | None = None,
    gain: Tensor | None = None,
) -> Tensor:
    """See `reference.dense`."""
    tensors = inputs, input_weight, state_weight, input_bias, state_bias
    saving = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    saving |= torch.is_grad_enabled() and gain is not None and gain.requires_grad
    width = padded(state_weight.shape[2])
    masks = _NO_MASK if mask is None else _widened(mask[:, None], width)
    gains = _unit_gain(width) if gain is None else _widened(gain[:, None, None], width)
    return _Dense.apply(cell, keep, saving, *tensors, masks, gains)


def _widened(tensor: Tensor, width: int) -> Tensor:
    return tensor if tensor.shape[-1] == width else pad(tensor, (0, width - tensor.shape[-1]))


@cache
def _unit_gain(width: int) -> Tensor:
    return torch.ones(1, 1, 1, width, dtype=torch.float32)


def _row_size(cell: Cell, width: int) -> int:
    return 4 * width if cell >= Cell.GRU else width


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: Cell, keep: int, saving: bool, *tensors: Tensor) -> Tensor:
        inputs, input_weight, state_weight, *biases, masks, gains = plain(*tensors)
        _, steps, batch, depth = inputs.shape
        trials, _, hidden = state_weight.shape
        width = padded(hidden)
        row = _row_size(cell, width)
        # With no backward pass to come, only the latest step is needed, and trials share it.
        copies, saved = (trials, steps) if saving else (1, 1)
        states = inputs.new_empty(trials, max(saved, keep) + 1, batch, width)
        memories = inputs.new_empty(copies * (cell == Cell.LSTM), saved + 1, batch, width)
        gates = inputs.new_empty(copies * (cell >= Cell.GRU), saved, batch, row)
        scratch = inputs.new_zeros(depth + hidden + 2, row), inputs.new_empty(batch, width)
        operands = inputs, input_weight, state_weight
        dense_loops.forward(
            cell, *operands, *biases, masks, gains, states, memories, gates, *scratch
        )
        ctx.cell = cell
        ctx.save_for_backward(*operands, masks, gains, states, memories, gates)
        return states[:, -keep:, :, :hidden]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        inputs, input_weight, state_weight = saved[:3]
        _, steps, batch, depth = inputs.shape
        trials, stacked, hidden = state_weight.shape
        width, wide, wanted = padded(hidden), padded(depth), ctx.needs_input_grad[3]
        row, used = _row_size(ctx.cell, width), ctx.cell.gates * width
        (d_states,), chunk = plain(_widened(d_states, width)), steps_in_cache(batch, row)
        d_gains = inputs.new_empty(trials, 1, 1, width)
        d_inputs = inputs.new_empty(trials * wanted, steps, batch, wide)
        gradients = (
            torch.empty_like(input_weight),
            torch.empty_like(state_weight),
            inputs.new_empty(trials, stacked),
            inputs.new_empty(trials, stacked),
        )
        scratch = (
            inputs.new_zeros(used, wide),
            inputs.new_zeros(used, width),
            inputs.new_empty(depth + hidden + 2, row),
            inputs.new_empty(2, batch, width),
            inputs.new_empty(1, chunk, batch, row),
            inputs.new_empty(1, chunk, batch, width),
        )
        dense_loops.backward(ctx.cell, *saved, d_states, d_inputs, *gradients, d_gains, *scratch)
        return (
            None,
            None,
            None,
            d_inputs[..., :depth] if wanted else None,
            *gradients,
            None,
            d_gains,
        )
