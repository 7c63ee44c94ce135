"""The state of a user's objects: noticing that it has changed, and putting it back.

`copy.deepcopy` would not do. It drops the attributes of parameters and of optimizers, refuses
tensors that autograd made, and leaves hooks pointing at the original.
"""

import random
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import partial
from logging import Logger
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor

_CONSTANTS = (
    *(type(None), int, float, complex, str, bytes, range, slice, Enum, PurePath, np.generic),
    *(type, ModuleType, Logger, torch.dtype, torch.device),
)
_MUTABLE = dict, list, set, deque, CellType


Filter = Callable[[Any], bool] | None


def reachable(root: Any, is_skipped: Filter = None) -> Iterator[Any]:
    """Yield everything that `root` holds, directly or not, except constants."""
    seen, waiting = {}, [root]
    while waiting:
        item = waiting.pop()
        if not (
            isinstance(item, _CONSTANTS) or id(item) in seen or (is_skipped and is_skipped(item))
        ):
            seen[id(item)] = item
            yield item
            waiting += held_by(item) or ()


def held_by(item: Any) -> list[Any] | None:
    """What an object holds directly, or None if it may have state that cannot be seen."""
    if isinstance(item, (*_MUTABLE, tuple, frozenset)):
        return _contents(item)
    if isinstance(item, FunctionType) and not str(item.__module__).startswith("torch."):
        return [item.__defaults__, item.__kwdefaults__, item.__closure__, vars(item)]
    if isinstance(item, MethodType | BuiltinFunctionType):
        return [item.__self__]
    if isinstance(item, partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, FunctionType | np.ndarray):
        return []
    # The standard library's objects lead on to the whole process.
    is_standard = type(item).__module__.partition(".")[0] in sys.stdlib_module_names
    is_plain = isinstance(item, torch.nn.Module | SimpleNamespace | Namespace)
    if _slots_of(item):
        return [*_contents(item), getattr(item, "__dict__", None)]
    return [vars(item)] if is_plain or (hasattr(item, "__dict__") and not is_standard) else None


def _slots_of(item: Any) -> list[str]:
    kind = type(item)
    top = kind.__module__.partition(".")[0] if hasattr(kind, "__slots__") else "torch"
    if top in ("torch", "numpy") or top in sys.stdlib_module_names:
        return []
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def _is_mutable(item: Any) -> bool:
    return isinstance(item, _MUTABLE) or bool(_slots_of(item))


def watch(root: Any, is_skipped: Filter = None) -> Callable[[], bool]:
    """Return a function that tells whether an attribute, item or tensor has been written since."""
    items = list(reachable(root, is_skipped))
    containers = [(item, _contents(item)) for item in items if _is_mutable(item)]
    tensors = [(item, item._version) for item in items if isinstance(item, Tensor)]
    arrays = [(item, hash(item.tobytes())) for item in items if isinstance(item, np.ndarray)]
    return lambda: (
        any(not _holds(container, contents) for container, contents in containers)
        or any(tensor._version != version for tensor, version in tensors)
        or any(hash(array.tobytes()) != digest for array, digest in arrays)
    )


@contextmanager
def restored(*roots: Any) -> Iterator[None]:
    """Undo whatever the block does to these objects."""
    restore = saved(roots)
    try:
        yield
    finally:
        restore()


def saved(root: Any, is_skipped: Filter = None) -> Callable[[], None]:
    """Return a function that puts all that `root` holds back as it is now."""
    steps = [_how_to_restore(item) for item in reachable(root, is_skipped)]

    def restore() -> None:
        for step in filter(None, steps):
            step()

    return restore


def _how_to_restore(item: Any) -> Callable[[], Any] | None:
    if _is_mutable(item):
        return partial(_refill, item, _contents(item))
    if isinstance(item, Tensor) and item.is_leaf and item.layout == torch.strided:
        return partial(_reset, item, item.data, item.data.clone(), item.grad, item.requires_grad)
    if isinstance(item, np.ndarray) and item.flags.writeable:
        return partial(np.copyto, item, item.copy())
    if isinstance(item, torch.Generator):
        return partial(item.set_state, item.get_state())
    if isinstance(item, np.random.Generator):
        return partial(setattr, item.bit_generator, "state", item.bit_generator.state)
    if isinstance(item, np.random.RandomState):
        return partial(item.set_state, item.get_state())
    if type(item) is random.Random:
        return partial(item.setstate, item.getstate())
    return None


def _contents(container: Any) -> list[Any]:
    if not isinstance(container, (*_MUTABLE, tuple, frozenset)):
        return [getattr(container, name, None) for name in _slots_of(container)]
    if isinstance(container, CellType):
        return [] if container == CellType() else [container.cell_contents]
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _holds(container: Any, contents: list[Any]) -> bool:
    return list(map(id, _contents(container))) == list(map(id, contents))


def _refill(container: Any, contents: list[Any]) -> None:
    if _holds(container, contents):
        return
    if isinstance(container, CellType):
        container.cell_contents = contents[0] if contents else None
        return
    if (slots := _slots_of(container)) and not isinstance(container, dict | list | set | deque):
        for name, value in zip(slots, contents, strict=True):
            object.__setattr__(container, name, value)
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
    tensor.requires_grad, tensor.grad = requires_grad, grad
