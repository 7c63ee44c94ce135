"""What goes with a class when it is pickled. `pickler` does the pickling.

Cloudpickle is imported on first use, so that built-in models train without it.
"""

import dis
import functools
import io
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_CACHED_FUNCTION = type(functools.cache(print))
_DISPATCHING_CODE = functools.singledispatch(print).__code__  # type: ignore[attr-defined]


def is_sent_by_name(value: Any) -> bool:
    """Whether a worker imports this module, class or function, and gets no copy of it."""
    import cloudpickle

    if isinstance(value, ModuleType):
        _, (_, *contents) = cloudpickle.Pickler.dispatch_table[ModuleType](value)
        return not contents
    return cloudpickle.Pickler(io.BytesIO()).reducer_override(value) is NotImplemented


def reduced(value: Any) -> Any:
    """What is sent for an object, in the form that `__reduce__` returns."""
    import cloudpickle

    if recipe := rebuilt_wrapper(value):
        return recipe
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    return reducer(value) if reducer else value.__reduce_ex__(4)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(4096)
def instructions(code: CodeType) -> list[dis.Instruction]:
    """Disassembling is slow, and hashing a class meets the same functions many times."""
    return list(dis.get_instructions(code))


def global_names(function: FunctionType) -> Iterator[str]:
    """The names that a function looks up in its module, also from the classes that it defines."""
    for code in nested_code(function.__code__):
        assigned = {"__name__"}
        for step in instructions(code):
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


def rebuilt_wrapper(value: Any) -> tuple[Any, ...] | None:
    """How to rebuild a wrapper from functools, whose locks and caches cannot be pickled."""
    if type(value) is functools.cached_property:
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    if type(value) is functools.singledispatchmethod:
        return functools.singledispatchmethod, (value.func,), {"dispatcher": value.dispatcher}
    if type(value) is functools.partialmethod and sys.version_info >= (3, 14):
        return functools.partial(
            functools.partialmethod, value.func, *value.args, **value.keywords
        ), ()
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
    return {
        n: value for n, value in vars(wrapper).items() if n not in rebuilt and not n.startswith("_")
    }


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dispatching(registry: dict[type, Any]) -> Any:
    function = functools.singledispatch(registry[object])
    for kind, implementation in registry.items():
        function.register(kind, implementation)
    return function
