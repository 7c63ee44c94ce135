"""The dense recurrences on a GPU, as loops that the cell compiler generates from their step."""

from collections.abc import Mapping
from functools import cache

from torch import Tensor
from torch.nn.functional import linear

from explorer.kernels.compiler.cell import TracedCell, append_mask, example_weights
from explorer.kernels.cuda.cell_loops import WIDEST, CellLoops
from explorer.kernels.cuda.launching import require_fit, shared_bytes
from explorer.kernels.reference import Cell, dense_step

State = tuple[Tensor, ...]
# The shared memory that the widest layers need. With less, they may be half as wide.
_SHARED_BYTES = 96 * 1024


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
    """See `reference.dense`. Raises `DoesNotFit` if the layer is too wide for the GPU."""
    weights = {"W_x": input_weight, "W_h": state_weight, "b_x": input_bias, "b_h": state_bias}
    if gain is not None:
        weights["gain"] = gain
    depth, hidden = input_weight.shape[2], state_weight.shape[2]
    widest = WIDEST if cell.gates == 1 else WIDEST // 2
    widest //= 1 if shared_bytes(inputs.device) >= _SHARED_BYTES else 2
    require_fit(hidden, widest, f"units of the {cell.name} cell on this GPU")
    traced = _traced(cell, depth, hidden, mask is not None, gain is not None)
    return traced.compiled(CellLoops, weights, append_mask(inputs, mask), keep)


@cache
def _traced(cell: Cell, depth: int, hidden: int, has_mask: bool, has_gain: bool) -> TracedCell:
    """Return the cell for these sizes. Its inputs are x_t, followed by the mask if it has one."""

    def step(weights: Mapping[str, Tensor], x: Tensor, state: State | None) -> State:
        state = state or (x.new_zeros(len(x), hidden),) * cell.states
        seen = state[0] * x[:, depth:] if has_mask else state[0]
        driven = linear(x[:, :depth], weights["W_x"], weights["b_x"])
        recurrent = linear(seen, weights["W_h"], weights["b_h"])
        return dense_step(cell, driven, recurrent, state, weights.get("gain"))

    rows = cell.gates * hidden
    shapes = {"W_x": (rows, depth), "W_h": (rows, hidden), "b_x": (rows,), "b_h": (rows,)}
    example = example_weights(shapes | ({"gain": (hidden,)} if has_gain else {}))
    return TracedCell(f"The {cell.name} cell", step, example, example, depth + hidden * has_mask)
