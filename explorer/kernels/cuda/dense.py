"""The dense recurrences as an autograd function: it owns the buffers that the loops fill.

The loops do only what is sequential. The products that span all steps are left to `torch.bmm`.
"""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from explorer.kernels import FUSED_DEPTH, Cell
from explorer.kernels.cuda import dense_loops
from explorer.kernels.cuda.launching import launch, learns, shared_bytes, trial_stride
from explorer.kernels.stepwise import linear

# The widest layers whose recurrent weights and tiles fit in this much shared memory. A GPU with
# less, such as a T4 with 64 KB, takes half the width, which needs 24 KB.
_SHARED_BYTES = 96 * 1024
WIDEST = {Cell.LINEAR: 128, Cell.TANH: 128, Cell.GRU: 64, Cell.LSTM: 64}

# For each padded width, the sequences and the warps of a program. A thread has eight elements
# of each tile: with sixteen, the gated cells run out of registers.
_TILES = {16: (16, 1), 32: (16, 2), 64: (32, 8), 128: (16, 8)}


def widest_dense(cell: Cell, device: torch.device) -> int:
    return WIDEST[cell] // (1 if shared_bytes(device) >= _SHARED_BYTES else 2)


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
    saving = learns(*tensors, gain)
    return _Dense.apply(cell, min(keep, inputs.shape[1]), saving, mask, gain, *tensors)


def _launch(kernel: Any, cell: Cell, states: Tensor, *arguments: Any, **constants: Any) -> None:
    trials, _, batch, hidden = states.shape
    width = max(16, triton.next_power_of_2(hidden))
    rows, warps = _TILES[width]
    if hidden < width:  # masks and unaligned rows take registers and shared memory of their own
        rows, warps = 16, min(8, width // 8)
    constants |= {"CELL": cell.value, "GATES": cell.gates, "HIDDEN": hidden}
    programs = trials * triton.cdiv(batch, rows)
    launch(kernel, programs, warps, *arguments, **constants, ROWS=rows, WIDTH=width)


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        cell: Cell,
        keep: int,
        saving: bool,
        mask: Tensor | None,
        gain: Tensor | None,
        *tensors: Tensor,
    ) -> Tensor:
        inputs, input_weight, state_weight, input_bias, state_bias = tensors
        _, steps, batch, depth = inputs.shape
        trials, _, hidden = state_weight.shape
        fused = depth <= FUSED_DEPTH
        driving = inputs if fused else linear(inputs, input_weight, input_bias)
        operands = driving, input_weight.mT, state_weight.mT, input_bias, state_bias
        stored = steps if saving else keep
        states = inputs.new_empty(trials, stored, batch, hidden)
        memories = inputs.new_empty(trials * (saving and cell == Cell.LSTM), steps, batch, hidden)
        gates = inputs.new_empty(trials * (saving and cell >= Cell.GRU), steps, batch, 4 * hidden)
        # An absent operand is never read, so any buffer can stand in for it.
        extras = [states if extra is None else extra.contiguous() for extra in (mask, gain)]
        ctx.flags = {"MASKED": mask is not None, "GAINED": gain is not None}
        buffers = *(operand.contiguous() for operand in operands), *extras, states, memories, gates
        sizes = steps, batch, stored, trial_stride(driving)
        options = {"DEPTH": depth if fused else 0, "SAVING": saving and cell >= Cell.GRU}
        _launch(dense_loops.forward, cell, states, *buffers, *sizes, **options, **ctx.flags)
        if saving:
            ctx.cell = cell
            ctx.save_for_backward(
                inputs, input_weight, state_weight, *extras, states, memories, gates
            )
        return states[:, -keep:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
        inputs, input_weight, state_weight, mask, gain, states, memories, gates = ctx.saved_tensors
        trials, steps, batch, hidden = states.shape
        stacked = state_weight.shape[1]
        # A GRU's deltas are n, r, z for the recurrent term, overlapping r, z, n for the driven one.
        shift = hidden if ctx.cell == Cell.GRU else 0
        deltas = states.new_empty(trials, steps * batch, shift + stacked)
        rolled = state_weight.roll(shift, 1).contiguous()
        d_gains = states.new_empty(trials, batch, hidden)
        buffers = (
            rolled,
            mask,
            gain,
            states,
            memories,
            gates,
            d_states.contiguous(),
            deltas,
            d_gains,
        )
        _launch(
            dense_loops.backward,
            ctx.cell,
            states,
            *buffers,
            steps,
            batch,
            d_states.shape[1],
            **ctx.flags,
        )

        # A feature of ones gives the biases' gradients in the same pass over the deltas.
        features = pad(inputs, (0, 1), value=1.0).flatten(1, 2).expand(trials, -1, -1)
        sums = torch.bmm(deltas.mT, features)
        seen = states[:, :-1] * mask[:, None] if ctx.flags["MASKED"] else states[:, :-1]
        d_state_weight = torch.bmm(deltas[:, batch:, :stacked].mT, seen.flatten(1, 2))
        d_inputs = None
        if ctx.needs_input_grad[5]:
            d_inputs = torch.bmm(deltas[..., shift:], input_weight).unflatten(1, (steps, batch))
        d_weights = sums[:, shift:, :-1], d_state_weight.roll(-shift, 1)
        d_biases = sums[:, shift:, -1], sums[:, :stacked, -1].roll(-shift, 1)
        d_gain = d_gains.sum(1) if ctx.flags["GAINED"] else None
        return None, None, None, None, d_gain, d_inputs, *d_weights, *d_biases
