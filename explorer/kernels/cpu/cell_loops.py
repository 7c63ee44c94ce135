"""A compiled cell's loops: the buffers that its generated code fills, and what that code calls."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from explorer.kernels.caches import import_generated
from explorer.kernels.compiler.program import Program
from explorer.kernels.compiler.tracing import NotCompiled
from explorer.kernels.cpu.cell_source import ROWS_AT_ONCE, Source
from explorer.kernels.cpu.compiling import inlined
from explorer.kernels.cpu.lanes import from_lanes, lane_buffer, to_whole_lanes
from explorer.kernels.cpu.simd import LANES, vector_of

# The gradient of a weight is summed in a vector for each entry. Past this many entries those
# outgrow the cache, and the plain loop is as fast.
MOST_SUMS = 4 * 256 * 256


class CellLoops:
    """See `compiler.compiled.Loops`. Each group of LANES sequences runs from first step to last."""

    def __init__(self, program: Program, device: torch.device) -> None:
        if program.sum_offsets[-1] > MOST_SUMS:
            raise NotCompiled(f"has over {MOST_SUMS:,} weights, for which torch's own is as fast")
        self._program, self._source = program, Source(program)
        self.weight_places = torch.from_numpy(self._source.weight_places)
        self._forward = import_generated(self._source.forward()).run
        self._backward = cache(lambda wanted: import_generated(self._source.backward(wanted)).run)

    def forward(
        self, weights: Tensor, inputs: Tensor, start: Tensor | None, keep: int, saving: bool
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        trials, (_, steps, batch, _), program = len(weights), inputs.shape, self._program
        inputs = _padded_with_copies(inputs)
        lanes = inputs.shape[3]
        zeros = inputs.new_zeros(1, 1, program.state_size, lanes)
        start = zeros if start is None else _padded_with_copies(start)
        # With no backward pass to come, only the latest step is needed, and all groups share it.
        runs, rows = (trials * lanes // LANES, steps + 1) if saving else (1, 2)
        tape = lane_buffer(inputs, runs, rows, self._source.tape_size)
        outputs = inputs.new_empty(trials, keep, program.output_size, lanes)
        self._forward(weights, inputs, start, tape, outputs, self._work(inputs))
        return from_lanes(outputs, batch), (weights, inputs, tape)

    def backward(
        self, saved: tuple[Tensor, ...], d_outputs: Tensor, to_inputs: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        (weights, inputs, _), program, batch = saved, self._program, d_outputs.shape[2]
        trials, run = len(weights), self._backward(to_inputs)
        d_inputs = inputs.new_empty(trials * to_inputs, *inputs.shape[1:])
        d_start = inputs.new_empty(trials, 1, program.state_size, inputs.shape[3])
        sums = inputs.new_empty(trials, program.sum_offsets[-1])
        scratch = inputs.new_zeros(sums.shape[1], LANES), self._work(inputs)
        run(*saved, to_whole_lanes(d_outputs), d_inputs, d_start, sums, *scratch)
        return from_lanes(d_inputs, batch) if to_inputs else None, from_lanes(d_start, batch), sums

    def _work(self, like: Tensor) -> Tensor:
        return lane_buffer(like, self._source.work_size)


def _padded_with_copies(sequences: Tensor) -> Tensor:
    """Zeros could make a cell infinite, and then even a zero gradient would spoil the sums."""
    array, batch = to_whole_lanes(sequences), sequences.shape[2]
    if array.shape[3] > batch:  # otherwise it may be the caller's own memory
        array[..., batch:] = array[..., :1]
    return array


@inlined
def product(out: Any, weights: Any, source: Any, width: int, depth: int) -> None:
    """out = W·source. W lies in tiles, (tile, depth, ROWS_AT_ONCE), and `out` has whole tiles."""
    for first in range(0, width, ROWS_AT_ONCE):
        a = b = c = d = e = f = g = h = vector_of(0.0)
        for at in range(depth):
            x, w = source[at], weights + (first * depth + at * ROWS_AT_ONCE)
            a, b, c, d = a + x * w[0], b + x * w[1], c + x * w[2], d + x * w[3]
            e, f, g, h = e + x * w[4], f + x * w[5], g + x * w[6], h + x * w[7]
        tile = out + first
        tile[0], tile[1], tile[2], tile[3] = a, b, c, d
        tile[4], tile[5], tile[6], tile[7] = e, f, g, h
