"""The real scan with a decay that changes at every step. Numba vectorises these loops itself."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cpu.compiling import kernel, plain


def scan(decay: Tensor, drive: Tensor) -> Tensor:
    """See `reference.scan`."""
    return _Scan.apply(decay.flatten(2), drive.flatten(2)).view(drive.shape)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, decay: Tensor, drive: Tensor) -> Tensor:
        decay, drive = plain(decay, drive)
        states = torch.empty_like(drive)
        _forward(decay, drive, states)
        ctx.save_for_backward(decay, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor, Tensor]:
        decay, states, d_states = plain(*ctx.saved_tensors, d_states)
        d_decay, d_drive = torch.empty_like(decay), torch.empty_like(decay)
        _backward(decay, states, d_states, d_decay, d_drive)
        return d_decay, d_drive


@kernel
def _forward(decay: Any, drive: Any, states: Any) -> None:
    trials, steps, size = drive.shape
    for trial in range(trials):
        for at in range(size):
            states[trial, 0, at] = drive[trial, 0, at]
        for step in range(1, steps):
            factor, term = decay[trial, step], drive[trial, step]
            previous, state = states[trial, step - 1], states[trial, step]
            for at in range(size):
                state[at] = factor[at] * previous[at] + term[at]


@kernel
def _backward(decay: Any, states: Any, d_states: Any, d_decay: Any, d_drive: Any) -> None:
    trials, steps, size = decay.shape
    for trial in range(trials):
        for at in range(size):
            d_drive[trial, steps - 1, at] = d_states[trial, steps - 1, at]
            d_decay[trial, 0, at] = 0
        for step in range(steps - 1, 0, -1):
            factor, previous = decay[trial, step], states[trial, step - 1]
            gradient, given = d_drive[trial, step], d_states[trial, step - 1]
            d_factor, earlier = d_decay[trial, step], d_drive[trial, step - 1]
            for at in range(size):
                d_factor[at] = gradient[at] * previous[at]
            for at in range(size):
                earlier[at] = given[at] + factor[at] * gradient[at]
