"""What one tiny run shows about a user's layer.

It finds the recurrent parameters, the input axis of each matrix, and the size of the state.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from explorer import ops
from explorer.custom.adapters.unfused_cells import Unfused

# Autograd's nodes for products, each with the number of its first operands that are only added.
_PRODUCTS = dict.fromkeys(("Mm", "Bmm", "Mv", "Mul", "Div"), 0)
_PRODUCTS |= dict.fromkeys(("Addmm", "Baddbmm", "Addmv", "Addcmul"), 1)
# For each product, the operands' places and the axes over which they are summed.
_SUMMED = {
    "mm": {0: -1, 1: -2},
    "bmm": {0: -1, 1: -2},
    "addmm": {1: -1, 2: -2},
    "baddbmm": {1: -1, 2: -2},
    "mv": {0: -1},
    "convolution": {1: 1},
}
# For each function behind `explorer.ops`, the index of the operand that is shaped like its result.
_SHAPED_AS = {ops._scan: 1, ops._delta_rule: 2, ops._convolve: 0}


def multiplying_the_state(
    step: Callable[[Tensor, Any], Any], x: Tensor, parameters: Mapping[str, Tensor]
) -> set[str]:
    """The parameters that, alone or through other weights, multiply a function of the state."""
    names = {id(parameter): name for name, parameter in parameters.items()}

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
        operands = [sources(source) for source, _ in node.next_functions]
        factors = operands[_PRODUCTS.get(node.name().partition("Backward")[0], len(operands)) :]
        if any("the state" in factor for factor in factors):
            found.update(*(factor for factor in factors if not factor & {"the state", "the input"}))
        return frozenset().union(*operands)

    found: set[str] = set()
    with torch.enable_grad(), Unfused():
        state = step(tracked(x, "the input"), tree_map(leaf, step(x.clone(), None)))
    for value in tree_leaves(state):
        sources(getattr(value, "grad_fn", None))
    return found


def fan_in_axes(parameters: Mapping[str, Tensor], run: Callable[[], Any]) -> dict[str, int]:
    """Return the axis over which `run` sums each of these matrices.

    A product sees only a view of a parameter, so the axis is recognised by its size and stride.
    """
    owners = {
        parameter.untyped_storage().data_ptr(): name for name, parameter in parameters.items()
    }
    found: dict[str, int] = {}

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            for place, axis in _SUMMED.get(func.overloadpacket.__name__, {}).items():
                operand = args[place]
                if name := owners.get(operand.untyped_storage().data_ptr()):
                    own = list(zip(parameters[name].shape, parameters[name].stride(), strict=True))
                    if (summed := (operand.shape[axis], operand.stride(axis))) in own:
                        found.setdefault(name, own.index(summed))
            return func(*args, **(kwargs or {}))

    with torch.no_grad(), Watching():
        run()
    return found


class ForgetfulOps(TorchFunctionMode):
    """Replaces each call to `explorer.ops` by a quick one that remembers no earlier step.

    `state_sizes` lists the real numbers that each true call would carry for the whole batch.
    """

    def __init__(self) -> None:
        super().__init__()
        self.state_sizes: list[int] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _SHAPED_AS:
            return func(*args, **(kwargs or {}))
        like, is_filter = args[_SHAPED_AS[func]], func is ops._convolve
        # For each feature, a scan keeps one number, the delta rule K, and a filter its past inputs.
        per_feature = 1 if func is ops._scan else args[1].shape[-1] - is_filter
        self.state_sizes.append(like[:, 0].numel() * (1 + like.is_complex()) * per_feature)
        sequences = [operand for operand in args[: 1 if is_filter else None] if operand is not None]
        steps = sum(sequence.reshape(*sequence.shape[:2], -1).sum(2) for sequence in sequences)
        return (like.movedim((0, 1), (-2, -1)) + steps).movedim((-2, -1), (0, 1)).contiguous()


@torch.no_grad()
def state_in_ops(mixer: Callable[[Tensor], Tensor], inputs: Tensor) -> int | None:
    """Return the size of the states in a mixer's calls to `explorer.ops`, if it has no others.

    It has no others if, once those calls forget, no earlier input reaches the last output. NaN is
    tried too, because it passes through a weight of zero.
    """

    def last_output(factor: float) -> tuple[Tensor, int]:
        changed = torch.cat([factor * inputs[:, :-1], inputs[:, -1:]], 1)
        with ForgetfulOps() as calls:
            return mixer(changed)[:, -1], sum(calls.state_sizes) // len(inputs)

    try:
        (first, size), *others = map(last_output, (1, -3, math.nan))
    except Exception:  # the mixer refuses NaNs
        return None
    return size if all(other.allclose(first, 1e-6, 1e-9) for other, _ in others) else None


@torch.no_grad()
def widest_filter(mixer: Callable[[Tensor], Tensor], inputs: Tensor) -> int:
    """The width of the mixer's widest convolution over time. One of width 1 is a linear map."""
    widths, length = [0], inputs.shape[1]

    class Watching(ForgetfulOps):
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is ops._convolve:
                widths.append(args[1].shape[-1])
            elif func in (torch.conv1d, torch.conv2d):
                given = dict(zip(("input", "weight"), args, strict=False)) | (kwargs or {})
                # Time is the axis of the sequences' length, to which padding may have added.
                axes = zip(given["input"].shape[2:], given["weight"].shape[2:], strict=False)
                if len(given["input"]) == len(inputs):
                    widths.extend(width for size, width in axes if 0 <= size - length <= 2 * width)
            return super().__torch_function__(func, _, args, kwargs)

    with Watching():
        mixer(inputs)
    return max(widths) if max(widths) > 1 else 0
