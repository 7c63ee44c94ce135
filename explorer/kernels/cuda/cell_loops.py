"""A compiled cell's loops: their buffers, and the products that torch runs around them."""

from typing import Any

import torch
import triton
from torch import Tensor

from explorer.kernels.caches import import_generated
from explorer.kernels.compiler.program import Program, Value, ordered, size_of
from explorer.kernels.compiler.tracing import NotCompiled
from explorer.kernels.cuda.cell_source import ROWS, Source
from explorer.kernels.cuda.launching import launch, shared_bytes, trial_stride

# The widest tile that fits in a program's registers.
WIDEST = 128
# The share of the shared memory that the weights may take. Tiles pass through the rest.
_WEIGHTS_SHARE = 2 / 3

_IN_TORCH: dict[str, Any] = {
    "copy": lambda x: x,
    "where": lambda flag, a, b: torch.where(flag != 0, a, b),
    "sum": lambda x: x.sum(-1, keepdim=True),
    "amax": lambda x: x.amax(-1, keepdim=True),
}


class CellLoops:
    """See `compiler.compiled.Loops`."""

    def __init__(self, program: Program, device: torch.device) -> None:
        self._program, self._source = program, (source := Source(program))
        if source.widest > WIDEST or 4 * source.matrix_floats > _WEIGHTS_SHARE * shared_bytes(
            device
        ):
            raise NotCompiled("is too wide for the registers or the shared memory of this GPU")
        self.weight_places = torch.from_numpy(source.weight_places)
        self._forward = import_generated(source.forward()).forward
        self._backward = import_generated(source.backward()).backward

    def forward(
        self, weights: Tensor, inputs: Tensor, start: Tensor | None, keep: int, saving: bool
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        program, source, inputs = self._program, self._source, inputs.contiguous()
        trials, (_, steps, batch, _) = len(weights), inputs.shape
        early = inputs.new_empty(trials, steps, batch, 0)
        early = torch.cat([early, *self._in_torch(source.early, weights, inputs, {})], -1)
        start = inputs.new_zeros(trials, batch, program.state_size) if start is None else start
        tape = inputs.new_empty(trials * saving, steps, batch, size_of(source.tape))
        outputs = inputs.new_empty(trials, keep, batch, program.output_size)
        saved, buffers = (weights, inputs, tape), (early, start.contiguous(), outputs)
        self._launch(self._forward, saved, *buffers, keep=keep, saving=saving)
        return outputs, saved

    def backward(
        self, saved: tuple[Tensor, ...], d_outputs: Tensor, to_inputs: bool
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        program, source, (weights, inputs, tape) = self._program, self._source, saved
        trials, keep, batch, _ = d_outputs.shape
        terms = inputs.new_empty(*tape.shape[:3], size_of(source.terms))
        d_start = inputs.new_empty(trials, 1, batch, program.state_size)
        self._launch(self._backward, saved, d_outputs.contiguous(), terms, d_start, keep=keep)
        known: dict[Value, Tensor] = {}
        for values, buffer in (source.tape, tape), (source.terms, terms):
            known |= dict(
                zip(values, buffer.split([value.width for value in values], -1), strict=False)
            )
        sums = []
        for term in program.sums:
            sides = self._in_torch(term, weights, inputs, known)
            left, *right = (side.flatten(1, 2) for side in sides)
            sums.append(torch.bmm(left.mT, *right).flatten(1) if right else left.sum(1))
        d_inputs = self._in_torch(program.d_inputs if to_inputs else [], weights, inputs, known)
        return torch.cat(d_inputs, -1) if to_inputs else None, d_start, torch.cat(sums, 1)

    def _launch(
        self,
        kernel: Any,
        saved: tuple[Tensor, ...],
        *buffers: Tensor,
        keep: int,
        saving: bool = True,
    ) -> None:
        weights, inputs, _ = saved
        _, steps, batch, _ = inputs.shape
        # A thread has up to four elements of each tile.
        programs, warps = (
            len(weights) * triton.cdiv(batch, ROWS),
            min(8, max(self._source.widest // 8, 1)),
        )
        sizes = steps, batch, keep, trial_stride(inputs)
        launch(kernel, programs, warps, *saved, *buffers, *sizes, SAVING=saving)

    def _in_torch(
        self, results: Any, weights: Tensor, inputs: Tensor, known: dict[Value, Tensor]
    ) -> list[Tensor]:
        """Values at every step, each (trial, time, batch, width). `known` gains what it lacked."""
        shape = len(weights), *inputs.shape[1:3]
        for value in ordered(results, known):
            operation, operands = value.operation, [known[operand] for operand in value.operands]
            own = weights[:, self._source.weight_at.get(value, 0) :][:, : value.weights.size]
            if operation == "input":
                result = inputs[..., value.offset : value.offset + value.width]
            elif operation == "number":
                result = inputs.new_full((), value.number)
            elif operation == "weight":
                result = own[:, None, None]
            elif operation == "product":
                matrix = own.unflatten(1, (-1, value.width))
                result = torch.bmm(operands[0].flatten(1, 2), matrix).view(*shape, -1)
            else:
                result = (_IN_TORCH.get(operation) or getattr(torch, operation))(*operands).float()
            known[value] = result.expand(*shape, value.width)
        return [known[value] for value in results]
