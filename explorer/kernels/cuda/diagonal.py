"""The complex diagonal recurrence as an autograd function. Its output map is left to torch."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cuda import diagonal_loops
from explorer.kernels.cuda.launching import launch_lanes, trial_stride
from explorer.kernels.limits import FUSED_DEPTH
from explorer.kernels.stepwise import linear


def diagonal(
    inputs: Tensor, decay: Tensor, input_weight: Tensor, output_weight: Tensor, keep: int
) -> Tensor:
    """See `reference.diagonal`."""
    # The inputs' gradient is a sum over units, which lanes cannot take.
    if inputs.shape[3] > FUSED_DEPTH or (inputs.requires_grad and torch.is_grad_enabled()):
        inputs, input_weight = linear(inputs, input_weight), input_weight[..., :0].detach()
    coefficients = torch.cat([input_weight.mT, decay[:, None]], 1).contiguous()
    states = _Diagonal.apply(min(keep, inputs.shape[1]), inputs.contiguous(), coefficients)
    return linear(states, output_weight)


def _launch(kernel: Any, keep: int, inputs: Tensor, coefficients: Tensor, *buffers: Tensor) -> None:
    _, steps, batch, _ = inputs.shape
    trials, depth, hidden = len(coefficients), coefficients.shape[1] - 1, coefficients.shape[2] // 2
    arguments = inputs, coefficients, *buffers, steps, batch, keep, trial_stride(inputs)
    launch_lanes(kernel, trials, batch * hidden, *arguments, DEPTH=depth, HIDDEN=hidden)


class _Diagonal(torch.autograd.Function):
    """The last `keep` states. A trial's coefficients are the rows of Bᵀ, and then λ.

    Where B has no columns, the inputs are the drive B x itself.
    """

    @staticmethod
    def forward(ctx: Any, keep: int, inputs: Tensor, coefficients: Tensor) -> Tensor:
        trials, _, stacked = coefficients.shape
        states = inputs.new_empty(trials, keep, inputs.shape[2], stacked)
        _launch(diagonal_loops.forward, keep, inputs, coefficients, states)
        ctx.save_for_backward(inputs, coefficients)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[None, Tensor | None, Tensor]:
        inputs, coefficients = operands = ctx.saved_tensors
        trials, keep, batch, _ = d_states.shape
        projected = coefficients.shape[1] == 1
        d_drive = inputs.new_empty(trials * projected, *inputs.shape[1:])
        shares = inputs.new_empty(trials, batch, *coefficients.shape[1:])
        _launch(diagonal_loops.backward, keep, *operands, d_states.contiguous(), d_drive, shares)
        return None, d_drive if projected else None, shares.sum(1)
