"""The dense recurrences as an autograd function: it owns the buffers that the loops fill."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from explorer.kernels import Cell
from explorer.kernels.cpu import dense_loops
from explorer.kernels.cpu.compiling import plain
from explorer.kernels.cpu.matrices import steps_in_cache
from explorer.kernels.cpu.simd import padded


def dense(
    cell: Cell,
    inputs: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    input_bias: Tensor,
    state_bias: Tensor,
    keep: int,
) -> Tensor:
    """See `reference.dense`."""
    tensors = inputs, input_weight, state_weight, input_bias, state_bias
    saving = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return _Dense.apply(cell, keep, saving, *tensors)


def _row_size(cell: Cell, width: int) -> int:
    return 4 * width if cell >= Cell.GRU else width


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: Cell, keep: int, saving: bool, *tensors: Tensor) -> Tensor:
        inputs, input_weight, state_weight, *biases = plain(*tensors)
        _, steps, batch, depth = inputs.shape
        trials, _, hidden = state_weight.shape
        width = padded(hidden)
        row = _row_size(cell, width)
        # With no backward pass to come, only the latest step is needed, and trials share it.
        copies, saved = (trials, steps) if saving else (1, 1)
        states = inputs.new_empty(trials, max(saved, keep) + 1, batch, width)
        memories = inputs.new_empty(copies * (cell == Cell.LSTM), saved + 1, batch, width)
        gates = inputs.new_empty(copies * (cell >= Cell.GRU), saved, batch, row)
        scratch = inputs.new_zeros(depth + hidden + 2, row)
        operands = inputs, input_weight, state_weight
        dense_loops.forward(cell, *operands, *biases, states, memories, gates, scratch)
        ctx.cell = cell
        ctx.save_for_backward(*operands, states, memories, gates)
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
        if width != hidden:
            d_states = pad(d_states, (0, width - hidden))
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
            inputs.new_empty(1, steps_in_cache(batch, row), batch, row),
        )
        dense_loops.backward(ctx.cell, *saved, *plain(d_states), d_inputs, *gradients, *scratch)
        return None, None, None, d_inputs[..., :depth] if wanted else None, *gradients
