"""Finds the axis over which a user's module sums each of its matrices, by watching it run."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# For each product, the operands' places and the axes over which they are summed.
_SUMMED = {
    "mm": {0: -1, 1: -2},
    "bmm": {0: -1, 1: -2},
    "addmm": {1: -1, 2: -2},
    "baddbmm": {1: -1, 2: -2},
    "mv": {0: -1},
    "convolution": {1: 1},
}


def fan_in_axes(parameters: Mapping[str, Tensor], run: Callable[[], Any]) -> dict[str, int]:
    """A product sees a view of a parameter, so the axis is recognised by its stride."""
    owners = {it.untyped_storage().data_ptr(): name for name, it in parameters.items()}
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
