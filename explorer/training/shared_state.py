"""The state on a user's classes and in their modules, which trials would share."""

import ast
import functools
import importlib
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
import torch

from explorer.custom.code import loading
from explorer.custom.code.options import Code, Custom
from explorer.custom.code.pickling import instructions, nested_code
from explorer.custom.code.reads import observing
from explorer.custom.code.sources import is_installed
from explorer.training.state import held_by, reachable, saved, watch

# Anything with more items is data, and is not looked into.
_MOST_ITEMS = 10_000
# These change with no write that could be seen.
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState, torch.Generator
_ITERATORS = itertools.count, itertools.cycle, GeneratorType
_CACHED = type(functools.cache(print))
_WRAPPERS = {
    **dict.fromkeys((staticmethod, classmethod, _CACHED), "__wrapped__"),
    property: "fget",
}
_ABSENT = object()


class SharedState:
    """The attributes of the user's classes that `target` reaches, and the globals it names."""

    def __init__(self, target: Any) -> None:
        self._spaces: dict[int, Any] = {}
        self._names: set[str] = set()
        # The modules that the code imports inside its functions.
        self._imports: set[str] = set()
        seen: dict[int, Any] = {}
        waiting = [target]
        while waiting:
            for item in waiting:
                seen[id(item)] = item
                self._take_in(item)
            found = [part for item in waiting for part in _code_in(item)]
            found += filter(_is_own, map(sys.modules.get, self._imports))
            held = (part for value in self._values().values() for part in _code_in(value))
            waiting = list(
                {id(part): part for part in (*found, *held) if id(part) not in seen}.values()
            )
        items = list(reachable(list(self._values().values()), _is_data))
        self.is_hidden = any(isinstance(item, _GENERATORS + _ITERATORS) for item in items)
        self.can_reset = not any(isinstance(item, _ITERATORS) for item in items)
        self._caches = [
            item for item in items if type(item) is _CACHED and _is_own(item.__wrapped__)
        ]
        self.reset = self.saved()

    def unwatched(self) -> list[str]:
        """The user's modules that its functions have imported since."""
        modules = {name: sys.modules.get(name) for name in self._imports}
        return [
            name
            for name, module in modules.items()
            if _is_own(module) and id(vars(module)) not in self._spaces
        ]

    def watch(self) -> Callable[[], bool]:
        """Return a function that tells whether the state has changed since."""
        before = self._values()
        has_changed = watch(list(before.values()), _is_data)
        return lambda: self.is_hidden or bool(self._differing(before)) or has_changed()

    def saved(self) -> Callable[[], None]:
        """Return a function that puts the state back as it is now."""
        before = self._values()
        restore_contents = saved(list(before.values()), _is_data)

        # A counter shows its place only in its repr.
        counts = {
            key: repr(value)[6:-1]
            for key, value in before.items()
            if type(value) is itertools.count
        }

        empty = [cached for cached in self._caches if not cached.cache_info().currsize]

        def restore() -> None:
            for cached in empty:
                cached.cache_clear()
            for key, place in counts.items():
                before[key] = itertools.count(*ast.literal_eval(f"{place},"))
            for key in self._differing(before):
                space, name, value = self._spaces[key[0]], key[1], before.get(key, _ABSENT)
                if isinstance(space, type):
                    delattr(space, name) if value is _ABSENT else setattr(space, name, value)
                else:
                    space.pop(name) if value is _ABSENT else space.update({name: value})
            restore_contents()

        return restore

    def _take_in(self, item: Any) -> None:
        if isinstance(item, FunctionType):
            steps = (step for code in nested_code(item.__code__) for step in instructions(code))
            self._imports.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
            self._names.update(
                name for code in nested_code(item.__code__) for name in code.co_names
            )
        space = item if isinstance(item, type) else getattr(item, "__globals__", None) or vars(item)
        self._spaces[id(space)] = space

    def _values(self) -> dict[tuple[int, str], Any]:
        return {
            (key, name): value
            for key, space in self._spaces.items()
            for name, value in (vars(space) if isinstance(space, type) else space).items()
            if isinstance(space, type) or name in self._names
            if not name.startswith(("__", "_abc_")) or isinstance(value, FunctionType)
        }

    def _differing(self, before: Mapping[tuple[int, str], Any]) -> list[tuple[int, str]]:
        now = self._values()
        return [
            key
            for key in before.keys() | now.keys()
            # Torch wraps an optimizer's `step`, and Python adds each submodule that it imports.
            if before.get(key, _ABSENT) is not now.get(key, _ABSENT)
            and not (key[1] == "step" and isinstance(now.get(key), FunctionType))
            and not isinstance(now.get(key), ModuleType)
        ]


# By the hash of the code. The class is kept too, since it may be loaded again.
_states: dict[str, tuple[Any, SharedState]] = {}


def shared_state(code: Code, files: Mapping[str, bytes]) -> SharedState:
    """The first call for a class must come before any use of it, as `reset` goes back to then."""
    target = loading.load(code, files)
    if code.hash not in _states or _states[code.hash][0] is not target:
        for _, other in _states.values():  # it may share a module with a class that has been used
            other.reset()
        _states[code.hash] = target, SharedState(target)
    return _states[code.hash][1]


def load(code: Code, files: Mapping[str, bytes]) -> Any:
    shared_state(code, files)
    return loading.load(code, files)


def reset(parts: Sequence[Custom], files: Mapping[str, bytes]) -> None:
    """Put these classes back as their import left them, so that no trial influences another."""
    codes = [part.user_code for part in parts]
    states = [shared_state(code, files) for code in codes]
    # A module that was imported late has no record of its first state, so all is loaded again.
    late = [name for state in states for name in state.unwatched()]
    if late or not all(state.can_reset for state in states):
        loading.forget(late)
        for code in codes:
            loading.load(code, files)
        with observed(parts):
            for name in late:
                importlib.import_module(name)
    for state in [shared_state(code, files) for code in codes]:
        state.reset()


def observed(parts: Sequence[Custom]) -> AbstractContextManager[None]:
    """Note the files that the block reads. A task observes itself, to keep its files apart."""
    others = [part for part in parts if part.kind != "task"]
    return observing(*(loading.observer_of(part.user_code) for part in others or parts))


def watching(parts: Iterable[Custom], files: Mapping[str, bytes]) -> Callable[[], bool]:
    watches = [shared_state(part.user_code, files).watch() for part in parts]
    return lambda: any(has_changed() for has_changed in watches)


@contextmanager
def undone(parts: Sequence[Custom], files: Mapping[str, bytes]) -> Iterator[None]:
    """For work beside the training, such as an evaluation or a check, that must leave no trace."""
    with ExitStack() as stack, observed(parts):
        for part in parts:
            stack.callback(shared_state(part.user_code, files).saved())
        yield


def _code_in(value: Any) -> Iterator[Any]:
    """The user's own classes, functions and modules that a value is, wraps or holds."""
    for item in [value, *reachable(value, _is_data)]:
        wrapped = getattr(item, _WRAPPERS[type(item)]) if type(item) in _WRAPPERS else None
        held = () if _is_data(item) or isinstance(item, type | ModuleType) else held_by(item) or ()
        kinds = (item if isinstance(item, type) else type(item)).__mro__
        yield from filter(_is_own, [item, wrapped, *held, *kinds])


def _is_own(item: Any) -> bool:
    if isinstance(item, FunctionType):
        file = item.__globals__.get("__file__")
        return not (file and is_installed(file))
    if isinstance(item, type):
        home = sys.modules.get(item.__module__)
        return home is None or item.__module__ == "__main__" or _is_own(home)
    file = vars(item).get("__file__") if isinstance(item, ModuleType) else None
    return bool(file) and not is_installed(file)


def _is_data(item: Any) -> bool:
    if isinstance(item, torch.Tensor | np.ndarray):
        return (item.size if isinstance(item, np.ndarray) else item.numel()) > _MOST_ITEMS
    return isinstance(item, dict | list | tuple | set) and len(item) > _MOST_ITEMS
