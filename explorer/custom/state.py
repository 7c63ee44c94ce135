"""The state of a user's objects: noticing that it has changed, and putting it back.

`copy.deepcopy` would not do. It drops the attributes of parameters and of optimizers, refuses
tensors that autograd made, and leaves hooks pointing at the original.
"""

import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

_CONSTANTS = (
    *(type(None), int, float, complex, str, bytes, range, slice, Enum, PurePath, np.generic),
    *(type, ModuleType, torch.dtype, torch.device),
)
_MUTABLE = dict, list, set, deque
CONTAINERS = *_MUTABLE, tuple, frozenset


def reachable(root: Any) -> Iterator[Any]:
    """Yield everything that `root` holds in containers and attributes, except constants."""
    seen, waiting = set(), [root]
    while waiting:
        item = waiting.pop()
        if isinstance(item, _CONSTANTS) or id(item) in seen:
            continue
        seen.add(id(item))
        yield item
        if isinstance(item, CONTAINERS):
            waiting += item.values() if isinstance(item, dict) else item
        elif has_visible_state(item):
            waiting.append(vars(item))


def has_visible_state(item: Any) -> bool:
    """Whether to look at an object's attributes. A logger's would lead to the whole process."""
    if isinstance(item, torch.nn.Module | SimpleNamespace | Namespace):
        return True
    package = type(item).__module__.partition(".")[0]
    return hasattr(item, "__dict__") and package not in sys.stdlib_module_names


def watch(root: Any) -> Callable[[], bool]:
    """Return a function that tells whether an attribute, item or tensor has been written since."""
    items = list(reachable(root))
    containers = [(item, _contents(item)) for item in items if isinstance(item, _MUTABLE)]
    tensors = [(item, item._version) for item in items if isinstance(item, Tensor)]
    return lambda: (
        any(not _holds(container, contents) for container, contents in containers)
        or any(tensor._version != version for tensor, version in tensors)
    )


@contextmanager
def restored(*roots: Any) -> Iterator[None]:
    """Undo whatever the block does to these objects."""
    steps = [_how_to_restore(item) for item in reachable(roots)]
    try:
        yield
    finally:
        for step in filter(None, steps):
            step()


def _how_to_restore(item: Any) -> Callable[[], Any] | None:
    if isinstance(item, _MUTABLE):
        return partial(_refill, item, _contents(item))
    if isinstance(item, Tensor) and item.is_leaf and item.layout == torch.strided:
        return partial(_reset, item, item.data, item.data.clone(), item.grad, item.requires_grad)
    if isinstance(item, np.ndarray) and item.flags.writeable:
        return partial(np.copyto, item, item.copy())
    if isinstance(item, torch.Generator):
        return partial(item.set_state, item.get_state())
    if isinstance(item, np.random.Generator):
        return partial(setattr, item.bit_generator, "state", item.bit_generator.state)
    return None


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _holds(container: Any, contents: list[Any]) -> bool:
    return list(map(id, _contents(container))) == list(map(id, contents))


def _refill(container: Any, contents: list[Any]) -> None:
    if _holds(container, contents):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(contents, contents[len(contents) // 2 :], strict=False):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


def _reset(
    tensor: Tensor, storage: Tensor, values: Tensor, grad: Tensor | None, requires_grad: bool
) -> None:
    if not torch.equal(storage, values):  # an expanded tensor cannot be written to
        storage.copy_(values)
    tensor.data = storage
    tensor.requires_grad_(requires_grad).grad = grad
