"""The operations that only move elements, which can therefore be run on labels or indices."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg

_MOVES = {
    *("permute", "transpose", "t", "expand", "unsqueeze", "squeeze", "slice", "select", "cat"),
    *("split", "split_with_sizes", "unbind", "stack", "slice_scatter", "select_scatter", "flip"),
    *("repeat", "copy", "alias", "clone", "detach", "lift_fresh_copy"),
}
_RESHAPES = {"view", "_unsafe_view", "view_copy", "copy_strided"}
# These address memory, as in the gradient of an assignment to a slice.
_STRIDED = {"as_strided", "as_strided_scatter"}


def name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", node.op).partition(".")[0]


def is_move(node: fx.Node, values: dict[fx.Node, Any]) -> bool:
    """`values` are what the nodes held in the trace."""
    if node.target is operator.getitem:
        return is_move(node.all_input_nodes[0], values)
    if name_of(node) in _STRIDED:
        source = values[node.all_input_nodes[0]]
        return source.is_contiguous() and not source.storage_offset()
    return name_of(node) in _MOVES | _RESHAPES


def moved(node: fx.Node, values: dict[fx.Node, Any], labels_of: Callable[[fx.Node], Any]) -> Any:
    operands: Any = map_arg(node.args, labels_of)
    if name_of(node) in _RESHAPES:
        return operands[0].reshape(values[node].shape)
    if name_of(node) in _STRIDED:
        first: Tensor = operands[0].clone(memory_format=torch.contiguous_format)
        operands = first, *operands[1:]
    return node.target(*operands, **map_arg(node.kwargs, labels_of))  # type: ignore[operator]
