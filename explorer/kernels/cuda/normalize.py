"""RMS and layer norm, with their output gate. A program takes ROWS rows of one trial.

Tiles are (ROWS, WIDTH): WIDTH is HIDDEN padded to a power of two. Absent operands are None.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from explorer.kernels.cuda.cells import silu_slope
from explorer.kernels.cuda.launching import for_each_trial, launch, require_fit
from explorer.kernels.cuda.tiles import locate

# A tile has this many elements, and so at least one whole row.
MOST_FEATURES = 2048
_WARPS = 8


def normalize(
    inputs: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    gates: Tensor | None = None,
    centre: bool = False,
    epsilon: float = 1e-5,
) -> Tensor:
    """See `stepwise.normalize`."""
    require_fit(inputs.shape[-1], MOST_FEATURES, "features of a norm")
    operands = for_each_trial(max(len(inputs), len(gain)), inputs, gain, shift, gates)
    return _Normalize.apply(bool(centre), float(epsilon), *operands)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, centre: bool, epsilon: float, *operands: Tensor) -> Tensor:
        outputs = torch.empty_like(operands[0])
        hidden, count = outputs.shape[-1], outputs.shape[1:-1].numel()
        width = triton.next_power_of_2(hidden)
        rows = MOST_FEATURES // width
        ctx.programs, ctx.scalars = len(outputs) * triton.cdiv(count, rows), (count, epsilon)
        ctx.constants = {"CENTRE": centre, "HIDDEN": hidden, "ROWS": rows, "WIDTH": width}
        launch(_forward, ctx.programs, _WARPS, *operands, outputs, *ctx.scalars, **ctx.constants)
        ctx.save_for_backward(*operands)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, gain, _, gates = operands = ctx.saved_tensors
        trials, hidden = gain.shape
        d_inputs = torch.empty_like(inputs)
        d_gates = None if gates is None else torch.empty_like(gates)
        shape = trials, ctx.programs // trials, hidden
        shares = [gain.new_empty(shape) if needed else None for needed in ctx.needs_input_grad[3:5]]
        buffers = *operands, d_outputs.contiguous(), d_inputs, *shares, d_gates
        launch(_backward, ctx.programs, _WARPS, *buffers, *ctx.scalars, **ctx.constants)
        return None, None, d_inputs, *(it if it is None else it.sum(1) for it in shares), d_gates


@triton.jit
def _normalize(
    inputs: tl.tensor,
    gains: tl.tensor,
    shifts: tl.tensor,
    count: tl.tensor,
    epsilon: tl.tensor,
    CENTRE: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tuple:
    """Return the tile's offsets and mask, its ungated outputs, and their x̂, 1/rms and gain."""
    trial, first = locate(count, ROWS)
    rows, units = first + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    at, inside = (trial * count + rows) * HIDDEN + units, (rows < count) & (units < HIDDEN)
    x = tl.load(inputs + at, inside, other=0.0)
    if CENTRE:
        x = tl.where(inside, x - tl.sum(x, 1, keep_dims=True) / HIDDEN, 0.0)
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / HIDDEN + epsilon)
    # With an ε of 0, the rows past the end would put NaN in the gain's gradient.
    x = tl.where(inside, x * scale, 0.0)
    gain = tl.load(gains + trial * HIDDEN + units, units < HIDDEN, other=0.0)
    y = x * gain
    if shifts is not None:
        y += tl.load(shifts + trial * HIDDEN + units, units < HIDDEN, other=0.0)
    return at, inside, y, x, scale, gain


@triton.jit(do_not_specialize=["count"])
def _forward(
    inputs: tl.tensor,
    gains: tl.tensor,
    shifts: tl.tensor,
    gates: tl.tensor,
    outputs: tl.tensor,
    count: tl.tensor,  # of a trial's rows
    epsilon: tl.tensor,
    CENTRE: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    made = _normalize(inputs, gains, shifts, count, epsilon, CENTRE, HIDDEN, ROWS, WIDTH)
    at, inside, y = made[0], made[1], made[2]
    if gates is not None:
        gate = tl.load(gates + at, inside, other=0.0)
        y *= gate * tl.sigmoid(gate)
    tl.store(outputs + at, y, inside)


@triton.jit(do_not_specialize=["count"])
def _backward(
    inputs: tl.tensor,
    gains: tl.tensor,
    shifts: tl.tensor,
    gates: tl.tensor,
    d_outputs: tl.tensor,
    d_inputs: tl.tensor,
    d_gains: tl.tensor,  # (program, HIDDEN), as is the next
    d_shifts: tl.tensor,
    d_gates: tl.tensor,
    count: tl.tensor,
    epsilon: tl.tensor,
    CENTRE: tl.constexpr,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    made = _normalize(inputs, gains, shifts, count, epsilon, CENTRE, HIDDEN, ROWS, WIDTH)
    at, inside, y, x, scale, gain = made
    d_y = tl.load(d_outputs + at, inside, other=0.0)
    if gates is not None:
        gate = tl.load(gates + at, inside, other=0.0)
        tl.store(d_gates + at, d_y * y * silu_slope(gate), inside)
        d_y *= gate * tl.sigmoid(gate)
    units = tl.arange(0, WIDTH)
    share = tl.program_id(0).to(tl.int64) * HIDDEN + units
    if d_gains is not None:
        tl.store(d_gains + share, tl.sum(d_y * x, 0), units < HIDDEN)
    if d_shifts is not None:
        tl.store(d_shifts + share, tl.sum(d_y, 0), units < HIDDEN)
    d_x = d_y * gain
    d_x -= x * (tl.sum(d_x * x, 1, keep_dims=True) / HIDDEN)
    if CENTRE:
        d_x -= tl.sum(d_x, 1, keep_dims=True) / HIDDEN
    tl.store(d_inputs + at, d_x * scale, inside)
