"""The real scan with a decay that changes at every step. Each element is a lane of its own."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cuda.launching import launch_lanes
from explorer.kernels.cuda.tiles import locate, when


def scan(decay: Tensor, drive: Tensor) -> Tensor:
    """See `reference.scan`."""
    shape = *drive.shape[:2], -1
    flat = decay.reshape(shape).contiguous(), drive.reshape(shape).contiguous()
    return _Scan.apply(*flat).view(drive.shape)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, decay: Tensor, drive: Tensor) -> Tensor:
        trials, steps, size = drive.shape
        states = torch.empty_like(drive)
        launch_lanes(_forward, trials, size, decay, drive, states, steps, size)
        ctx.save_for_backward(decay, states)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor, Tensor]:
        decay, states = ctx.saved_tensors
        trials, steps, size = states.shape
        d_decay, d_drive = torch.empty_like(states), torch.empty_like(states)
        buffers = decay, states, d_states.contiguous(), d_decay, d_drive
        launch_lanes(_backward, trials, size, *buffers, steps, size)
        return d_decay, d_drive


@triton.jit(do_not_specialize=["steps"])
def _forward(
    decay: tl.tensor,
    drive: tl.tensor,
    states: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    trial, first = locate(size, LANES)
    lanes = first + tl.arange(0, LANES)
    inside = lanes < size
    state = tl.zeros((LANES,), tl.float32)
    for step in range(steps):
        at = (trial * steps + step) * size + lanes
        state = tl.load(decay + at, inside) * state + tl.load(drive + at, inside)
        tl.store(states + at, state, inside)


@triton.jit(do_not_specialize=["steps"])
def _backward(
    decay: tl.tensor,
    states: tl.tensor,
    d_states: tl.tensor,
    d_decay: tl.tensor,
    d_drive: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    LANES: tl.constexpr,
) -> None:
    trial, first = locate(size, LANES)
    lanes = first + tl.arange(0, LANES)
    inside = lanes < size
    d_state = tl.zeros((LANES,), tl.float32)
    for done in range(steps):
        step = steps - 1 - done
        at = (trial * steps + step) * size + lanes
        factor = tl.load(decay + at, inside)
        previous = tl.load(states + (at - size), when(step > 0, inside), other=0.0)
        d_state += tl.load(d_states + at, inside)
        tl.store(d_drive + at, d_state, inside)
        tl.store(d_decay + at, d_state * previous, inside)
        d_state *= factor
