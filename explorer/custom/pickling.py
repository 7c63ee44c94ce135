"""Sending a class that has no file to workers. Cloudpickle does it, with a few gaps filled here."""

import dis
import functools
import importlib
import io
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_CACHED_FUNCTION = type(functools.cache(print))
_DISPATCHING_CODE = functools.singledispatch(print).__code__  # type: ignore[attr-defined]


def pickled(target: Any, version_of: Callable[[type], str]) -> bytes:
    """Loading the result gives copies of the classes in it, even in this process.

    Trying out a copy cannot change the user's class, and so cannot change its hash. Two payloads
    share their copy of a class if `version_of` gave the same text for it.
    """
    buffer = io.BytesIO()
    _Pickler(buffer, version_of).dump(target)
    return buffer.getvalue()


def is_sent_by_name(value: Any) -> bool:
    """Whether a worker imports this module, class or function, and gets no copy of it."""
    if isinstance(value, ModuleType):
        _, (_, *contents) = cloudpickle.Pickler.dispatch_table[ModuleType](value)
        return not contents
    return cloudpickle.Pickler(io.BytesIO()).reducer_override(value) is NotImplemented


def reduced(value: Any) -> Any:
    """What is sent for an object, in the form that `__reduce__` returns."""
    if recipe := rebuilt_wrapper(value):
        return recipe
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    return reducer(value) if reducer else value.__reduce_ex__(4)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def global_names(function: FunctionType) -> Iterator[str]:
    """The names that a function looks up in its module, also from the classes that it defines."""
    for code in nested_code(function.__code__):
        assigned = {"__name__"}
        for step in dis.get_instructions(code):
            if step.opname == "STORE_NAME":
                assigned.add(step.argval)
            elif step.opname == "LOAD_GLOBAL" or (
                step.opname in ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
                and step.argval not in assigned
            ):
                yield step.argval


def used_globals(function: FunctionType) -> dict[str, Any]:
    known = function.__globals__
    return {name: known[name] for name in global_names(function) if name in known}


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, version_of: Callable[[type], str]) -> None:
        super().__init__(file)
        self._version_of = version_of

    def reducer_override(self, value: Any) -> Any:
        if recipe := rebuilt_wrapper(value):
            return recipe
        # Cloudpickle takes a function that names `torch` and `ops` to need the module `torch.ops`.
        is_special = isinstance(value, ModuleType) and type(value) is not ModuleType
        if is_special and sys.modules.get(name := value.__name__) is value:
            return importlib.import_module, (name,)
        recipe = super().reducer_override(value)
        if recipe is NotImplemented or len(recipe) == 2:
            return recipe
        build, arguments, state, *rest = recipe
        if isinstance(value, FunctionType):
            state[1]["__globals__"] |= used_globals(value)  # cloudpickle skips class bodies
        else:
            # Cloudpickle gives back the original class to a process that knows this key.
            *leading, key, extra = arguments
            arguments = (*leading, f"{key}-{self._version_of(value)}", extra)
        return build, arguments, state, *rest


def rebuilt_wrapper(value: Any) -> tuple[Any, ...] | None:
    """How to rebuild a wrapper from functools, whose locks and caches cannot be pickled."""
    if type(value) is functools.cached_property:
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    if type(value) is functools.singledispatchmethod:
        return functools.singledispatchmethod, (value.func,), {"dispatcher": value.dispatcher}
    if type(value) is _CACHED_FUNCTION and _is_in_notebook(value):
        return _cached, (value.__wrapped__, value.cache_parameters()), _added_attributes(value)
    is_dispatching = isinstance(value, FunctionType) and value.__code__ is _DISPATCHING_CODE
    if is_dispatching and _is_in_notebook(value):
        return _dispatching, (dict(value.registry),), _added_attributes(value)
    return None


def _is_in_notebook(wrapper: Any) -> bool:
    module = sys.modules.get(wrapper.__module__)
    names = getattr(wrapper, "__qualname__", "").split(".")
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), names, module)
    return wrapper.__module__ == "__main__" or found is not wrapper


def _added_attributes(wrapper: Any) -> dict[str, Any]:
    rebuilt = {"cache_parameters", "register", "dispatch", "registry"}
    return {n: it for n, it in vars(wrapper).items() if n not in rebuilt and not n.startswith("_")}


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dispatching(registry: dict[type, Any]) -> Any:
    function = functools.singledispatch(registry[object])
    for kind, implementation in registry.items():
        function.register(kind, implementation)
    return function
