"""What a tiny run shows of a user's layer: its recurrent parameters, and the size of its state."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from explorer import ops
from explorer.custom.last_steps import SHAPED_AS, Replacing, stand_in
from explorer.custom.unfused_cells import Unfused

# Autograd's nodes for products, each with the number of its first operands that are only added.
_PRODUCTS = dict.fromkeys(("Mm", "Bmm", "Mv", "Mul", "Div"), 0)
_PRODUCTS |= dict.fromkeys(("Addmm", "Baddbmm", "Addmv", "Addcmul"), 1)


def multiplying_the_state(
    step: Callable[[Tensor, Any], Any], x: Tensor, parameters: Mapping[str, Tensor]
) -> set[str]:
    """The parameters that, alone or through other weights, multiply a function of the state."""
    names = {id(it): name for name, it in parameters.items()}

    def leaf(value: Any) -> Any:
        if not isinstance(value, Tensor) or not value.is_floating_point():
            return value
        return tracked(value, "the state")

    def tracked(value: Tensor, name: str) -> Tensor:
        value = value.detach().requires_grad_()
        names[id(value)] = name
        return value.clone()

    @cache
    def sources(node: Any) -> frozenset[str]:
        if node is None or hasattr(node, "variable"):
            return frozenset([names.get(id(node.variable), "")] if node else [])
        operands = [sources(it) for it, _ in node.next_functions]
        factors = operands[_PRODUCTS.get(node.name().partition("Backward")[0], len(operands)) :]
        if any("the state" in it for it in factors):
            found.update(*(it for it in factors if not it & {"the state", "the input"}))
        return frozenset().union(*operands)

    found: set[str] = set()
    with torch.enable_grad(), Unfused():
        state = step(tracked(x, "the input"), tree_map(leaf, step(x.clone(), None)))
    for value in tree_leaves(state):
        sources(getattr(value, "grad_fn", None))
    return found


@torch.no_grad()
def state_in_ops(mixer: Callable[[Tensor], Tensor], inputs: Tensor) -> int | None:
    """The size of the states in a mixer's calls to `explorer.ops`, if it has no other memory.

    It has none if no earlier input, not even NaN, reaches the last output once those calls forget.
    """
    sizes: list[int] = []

    def forgetful(index: int, function: Any, operands: Any) -> Tensor:
        like = operands[SHAPED_AS[function]]
        # For each feature, a scan keeps one number, the delta rule K, and a filter its past inputs.
        each = 1 if function is ops._scan else operands[1].shape[-1] - (function is ops._convolve)
        sizes.append(like[:, 0].numel() * (1 + like.is_complex()) * each)
        return stand_in(index, function, operands)

    def last_output(earlier: float) -> Tensor:
        sizes.clear()
        changed = torch.cat([earlier * inputs[:, :-1], inputs[:, -1:]], 1)
        with Replacing(forgetful, SHAPED_AS):
            return mixer(changed)[:, -1]

    try:
        first, *others = map(last_output, (1, -3, math.nan))
    except Exception:  # it refuses NaNs
        return None
    is_known = all(it.allclose(first, 1e-6, 1e-9) for it in others)
    return sum(sizes) // len(inputs) if is_known else None
