"""What a tiny run shows of a user's layer: its recurrent parameters, and the size of its state."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from explorer import ops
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

    It has none if, once those calls forget at every step, no step's input reaches a later output.
    """
    changed = inputs.clone()
    changed[:, :-1] = 1 - 2 * changed[:, :-1]
    with _Forgetful():
        expected = mixer(changed)[:, -1]
    with _Forgetful() as counter:
        actual = mixer(inputs.clone())[:, -1]
    # A layer whose output starts at zero shows nothing.
    is_known = expected.any() and actual.allclose(expected, 1e-6, 1e-9)
    return counter.size // len(inputs) if is_known else None


class _Forgetful(TorchFunctionMode):
    """Stands in for `explorer.ops` with a function of the current step, and counts their states."""

    size = 0

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is ops._scan:
            self.size += args[1][:, 0].numel() * (1 + args[1].is_complex())
            return args[0] + args[1]
        if func is ops._delta_rule:
            self.size += args[1].shape[-1] * args[2][:, 0].numel()
            others = (it.sum(-1, keepdim=True) for it in (*args[:2], *args[3:]) if it is not None)
            return sum(others, args[2])
        if func is ops._convolve:
            self.size += args[0][:, 0].numel() * (args[1].shape[1] - 1)
            return args[0].clone(memory_format=torch.contiguous_format)
        return func(*args, **(kwargs or {}))
