"""What the launchers share."""

import math
from typing import Any

import torch
import triton
from torch import Tensor

from explorer.kernels.caches import settle_triton_cache
from explorer.kernels.limits import DoesNotFit

settle_triton_cache()

# The elementwise recurrences give each program this many of a trial's independent lanes.
LANES = 256
LANE_WARPS = 4


def launch(kernel: Any, programs: int, warps: int, *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the GPU that holds its first argument, which need not be the current one."""
    with torch.cuda.device_of(arguments[0]):
        # Only a grid's first axis goes past 65,535. More stages would buffer loads in shared
        # memory, which the weights need.
        kernel[(programs,)](
            *arguments, **constants, num_warps=warps, num_stages=1, enable_fp_fusion=True
        )


def launch_lanes(kernel: Any, trials: int, lanes: int, *arguments: Any, **constants: Any) -> None:
    """Run an elementwise recurrence that has `lanes` independent states in each trial."""
    programs = trials * triton.cdiv(lanes, LANES)
    launch(kernel, programs, LANE_WARPS, *arguments, **constants, LANES=LANES)


def shared_bytes(device: torch.device) -> float:
    """The shared memory that one program may have. Triton's interpreter has no limit."""
    if device.type != "cuda":
        return math.inf
    return torch.cuda.get_device_properties(device).shared_memory_per_block_optin  # type: ignore[attr-defined]


def trial_stride(sequences: Tensor) -> int:
    """The distance between the trials of contiguous sequences, counted in rows of features."""
    trials, steps, batch, _ = sequences.shape
    return steps * batch if trials > 1 else 0


def learns(*operands: Tensor | None) -> bool:
    """Whether a backward pass may follow. An autograd function's own forward cannot tell."""
    return torch.is_grad_enabled() and any(
        operand is not None and operand.requires_grad for operand in operands
    )


def require_fit(size: int, limit: int, things: str) -> None:
    if size > limit:
        raise DoesNotFit(f"The cuda kernel holds up to {limit} {things}")


def for_each_trial(trials: int, *operands: Tensor | None) -> list[Any]:
    """Make the operands that are given contiguous, with a copy of a shared one for each trial."""
    return [
        operand if operand is None else operand.expand(trials, *operand.shape[1:]).contiguous()
        for operand in operands
    ]
