"""How the recurrences whose state is a matrix share it out, and what they keep of it.

The forward pass keeps one state in INTERVAL. For each span, last first, the backward pass computes
the others again into scratch, and then walks back through them. A thread may read what another
stored, and overwrite what another has yet to read, so each of the two phases ends in a barrier.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from explorer.kernels.cuda.launching import launch

INTERVAL = tl.constexpr(16)
# A tile has all the rows of a state. The backward passes hold several tiles in registers, which
# leaves a thread 16 elements of each, and a program has at most 8 warps.
_WARP_TILE, _LARGEST_TILE = 512, 4096
# 256 MB of scratch serves as many programs as a GPU runs at once. The rest take further launches.
SCRATCH_FLOATS = 2**26


class Tiling:
    """Splits `count` states of (height, width) into blocks of columns, one for each program."""

    def __init__(self, count: int, height: int, width: int) -> None:
        rows = triton.next_power_of_2(height)
        columns = min(triton.next_power_of_2(width), _LARGEST_TILE // max(rows, 16))
        self.shape, self.size = {"ROWS": rows, "COLUMNS": columns}, rows * columns
        self.blocks, self.warps = triton.cdiv(width, columns), triton.cdiv(self.size, _WARP_TILE)
        self.programs = count * self.blocks

    def checkpoints(self, sequences: Tensor) -> Tensor:
        spans = triton.cdiv(sequences.shape[1], INTERVAL.value)
        return sequences.new_empty(self.programs, spans, self.size)

    def shares(self, operand: Tensor) -> Tensor:
        """Room for each block's share of a gradient that sums over columns."""
        return operand.new_empty(*operand.shape[:-1], self.blocks, operand.shape[-1])

    def forward(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        launch(kernel, self.programs, self.warps, *arguments, **constants, **self.shape)

    def backward(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        """The kernel takes the scratch and the number of its first program before `arguments`."""
        at_once = min(self.programs, SCRATCH_FLOATS // (INTERVAL.value * self.size))
        scratch = arguments[0].new_empty(at_once, INTERVAL.value, self.size)
        for first in range(0, self.programs, at_once):
            count = min(at_once, self.programs - first)
            launch(kernel, count, self.warps, scratch, first, *arguments, **constants, **self.shape)


def summed(shares: Tensor | None) -> Tensor | None:
    if shares is None:
        return None
    return shares.squeeze(-2) if shares.shape[-2] == 1 else shares.sum(-2)


@triton.jit
def keep_if_due(
    checkpoints: tl.tensor,
    program: tl.tensor,
    step: tl.tensor,
    steps: tl.tensor,
    tile: tl.tensor,
    state: tl.tensor,
) -> None:
    """Keep the state that `step` starts from, if it is the first of a span."""
    span = step // INTERVAL
    if step == span * INTERVAL:
        slot = program * tl.cdiv(steps, INTERVAL) + span
        tl.store(checkpoints + slot * state.shape[0] * state.shape[1] + tile, state)
