"""What a class with no file consists of, so that running its cell again makes no new trials."""

import dis
import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from explorer.own.bundles import is_installed

_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"}
)


def has_no_file(target: Any) -> bool:
    module = sys.modules.get(target.__module__)
    is_importable = target.__module__ != "__main__" and "<" not in target.__qualname__
    return not (is_importable and getattr(module, "__file__", None))


class Structure:
    """A class's or function's bytecode, with all that it refers to; not its lines or addresses."""

    def __init__(self, target: Any) -> None:
        # The user's own modules that it refers to, which must travel with it.
        self.modules: set[str] = set()
        self._seen: dict[int, Any] = {}
        self.described = self._of(target)

    def _of(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return repr(value)
        if isinstance(value, tuple | list):
            return [self._of(item) for item in value]
        if isinstance(value, dict):
            return [self._of(item) for item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(str(self._of(item)) for item in value)
        if isinstance(value, ModuleType):
            return self._named(value.__name__, "")
        if isinstance(value, CodeType):
            return self._of([value.co_code, value.co_consts, value.co_names, value.co_varnames])
        if isinstance(value, type | FunctionType) and not _is_in_notebook(value):
            return self._named(value.__module__, value.__qualname__)
        if id(value) in self._seen:
            return "again"
        self._seen[id(value)] = value
        return self._of(list(self._parts(value)))

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, type):
            members = {name: it for name, it in vars(value).items() if name not in _BOOKKEEPING}
            yield from (value.__name__, value.__bases__, members)
        elif isinstance(value, FunctionType):
            used = {
                n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__
            }
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__, used, cells)
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif hasattr(value, "__array__") and not callable(value):
            array = value.detach().cpu().numpy() if hasattr(value, "detach") else value
            yield hashlib.sha256(pickle.dumps(array)).hexdigest()
        elif _is_the_users(type(value)) or hasattr(value, "state_dict"):
            yield from (type(value), getattr(value, "__dict__", None))
        else:
            yield from (
                re.sub(" at 0x[0-9a-f]+", "", repr(value)),
                getattr(value, "__wrapped__", 0),
            )

    def _named(self, module: str, name: str) -> str:
        file = getattr(sys.modules.get(module), "__file__", None)
        if file and file.endswith(".py") and module != "__main__" and not is_installed(file):
            self.modules.add(module)
        return f"{module}:{name}"


def _is_in_notebook(target: Any) -> bool:
    module = sys.modules.get(target.__module__)
    file = getattr(module, "__file__", None)
    is_nested = "<" in target.__qualname__ and not (file and is_installed(file))
    return target.__module__ == "__main__" or module is None or is_nested


def _is_the_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return _is_in_notebook(kind) or bool(file and not is_installed(file))


def _names(code: CodeType) -> Iterator[str]:
    yield from (it.argval for it in dis.get_instructions(code) if it.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
