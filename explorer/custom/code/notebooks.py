"""A hash of a class that has no file, which every edit changes and running its cell again does not.

The hash covers what is sent to workers: code, and the state of each object as pickle sees it. It
leaves out what differs between two runs of one cell: line numbers, addresses, counters and caches.
"""

import enum
import hashlib
import sys
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from explorer.custom.code.pickling import (
    global_names,
    instructions,
    is_sent_by_name,
    nested_code,
    rebuilt_wrapper,
    reduced,
    used_globals,
)
from explorer.custom.code.sources import is_installed

_PLAIN = frozenset({type(None), bool, int, float, complex, str, type(...)})
_HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time
_CODE_FIELDS = (
    *("co_name", "co_code", "co_consts", "co_exceptiontable", "co_flags"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
    *("co_names", "co_varnames", "co_freevars", "co_cellvars"),
)
# Attributes that Python or torch derives from the others, some only once the class is used.
_DERIVED = frozenset(
    {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__static_attributes__"}
    | {"__slotnames__", "_abc_impl", "_value2member_map_", "_inverted_"}
    | {"_backward_cls", "__dynamo_disable"}
    | {"__annotate_func__", "__annotations_cache__", "__classdictcell__"}
)


class UnsendableError(Exception):
    """Something that a class refers to cannot be pickled."""


def has_no_file(target: Any) -> bool:
    module = sys.modules.get(target.__module__)
    file = getattr(module, "__file__", None)
    if target.__module__ == "__main__" or "<" in target.__qualname__ or not file:
        return True
    # `functools.wraps` and `type()` can give a notebook's code the name of an imported module.
    if is_sent_by_name(target):
        return False
    if isinstance(target, FunctionType):
        return bool(target.__globals__.get("__name__") != target.__module__)
    is_named = hasattr(module, target.__qualname__.partition(".")[0])
    return isinstance(target, type) and (is_installed(file) or not is_named)


class Structure:
    """Walks a value and all that it refers to, up to the things that workers import by name.

    With `inside`, the classes and functions of that module are walked too, but not their globals.
    Those of the modules `beside` it count by name. Two imports of one file then have one `digest`.
    """

    def __init__(self, value: Any, inside: str = "", beside: Collection[str] = ()) -> None:
        self._inside, self._beside = inside, beside
        # The modules, classes and functions that workers import.
        self.imported: dict[int, Any] = {}
        # The names of their modules, and of those in the import statements of the code.
        self.modules: set[str] = set()
        # The global names that the code reads, and the attributes.
        self.globals: set[str] = set()
        self.attributes: set[str] = set()
        self._seen: dict[int, tuple[int, Any]] = {}
        self._trail: list[str] = []
        self._hash = hashlib.sha256()
        self._add(value)
        self.digest = self._hash.hexdigest()

    def _write(self, text: str) -> None:
        self._hash.update(f"{len(text)}:{text}".encode(errors="surrogatepass"))

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._write(repr(value))
        elif kind in (bytes, bytearray):
            self._write(f"{kind.__name__} {hashlib.sha256(value).hexdigest()}")
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind is frozenset:
            self._add_all("frozenset", sorted(value, key=self._rank))
        elif kind is CodeType:
            self._add_all("code", _code_parts(value))
        elif kind is FunctionType and (step := _without_profiling(value)) is not value:
            self._add(step)
        elif name := self._imported_name(value):
            self.imported[id(value)] = value
            self.modules.add(name.partition(":")[0])
            self._write(f"import {name}")
        elif id(value) in self._seen:
            self._write(f"object {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value  # kept alive, so its id is not reused
            self._add_object(value)

    def _add_all(self, label: str, items: Iterable[Any]) -> None:
        items = list(items)
        if _PLAIN.issuperset(map(type, items)):
            self._write(f"{label} {items!r}")
            return
        self._write(f"{label} of {len(items)}")
        for item in items:
            self._add(item)

    def _add_named(self, members: dict[str, Any]) -> None:
        self._write(f"{len(members)} names")
        for name in sorted(members):
            self._trail.append(name)
            self._add_all(name, [members[name]])
            self._trail.pop()

    def _rank(self, item: Any) -> str:
        """A place in a set that depends on neither the hash seed nor an address."""
        if type(item) in _PLAIN:
            return repr(item)
        kept = self._hash, self._seen
        self._hash, self._seen = hashlib.sha256(), dict(self._seen)
        self._add(item)
        rank, (self._hash, self._seen) = self._hash.hexdigest(), kept
        return rank

    def _imported_name(self, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            name = value.__name__
            is_named = name in self._beside or is_sent_by_name(value)
            return name if is_named else None
        if not isinstance(value, type | FunctionType):
            return None
        module, name = value.__module__, value.__qualname__
        if module in self._beside and "<" not in name:
            is_named = module != self._inside
        else:
            is_compiled = isinstance(value, type) and not value.__flags__ & _HEAP_TYPE
            is_named = is_compiled or is_sent_by_name(value)
        return f"{module}:{name}" if is_named else None

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            self._add_all("list", value)
        elif kind is set:
            self._add_all("set", sorted(value, key=self._rank))
        elif kind is dict:
            self._add_all("dict", (part for item in value.items() for part in item))
        elif isinstance(value, type):
            self._add_all("class", [kind, value.__name__, value.__qualname__, value.__bases__])
            self._add_named(_members(value))
        elif kind is FunctionType and not rebuilt_wrapper(value):
            self._add_function(value)
        elif isinstance(value, ModuleType):
            self._add_named(
                {n: member for n, member in vars(value).items() if not n.startswith("__")}
            )
        else:
            try:
                parts = list(_parts(value))
            except Exception as error:
                raise UnsendableError(
                    f"{self._trail[-1] if self._trail else 'it'} holds a {kind.__qualname__}, "
                    f"which cannot be sent to workers ({error})"
                ) from None
            self._add_all("object", [kind, *parts])

    def _add_function(self, function: FunctionType) -> None:
        code, home = function.__code__, function.__globals__.get("__name__") or ""
        if _is_library_code(function):
            # Such as a decorator's wrapper. The package's version stands for its code.
            self.modules.add(home)
            self._write(f"{home}:{code.co_qualname}")
        else:
            self._add(code)
            self._note_names(function)
            self._add_named({} if home in self._beside else used_globals(function))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._add_named(cells)
        self._add_named({n: value for n, value in vars(function).items() if n not in _DERIVED})
        self._add_all("names", [function.__name__, function.__qualname__, function.__doc__])
        self._add((function.__defaults__, function.__kwdefaults__, function.__annotations__))

    def _note_names(self, function: FunctionType) -> None:
        self.globals.update(global_names(function))
        for code in nested_code(function.__code__):
            module = ""
            for step in instructions(code):
                if step.opname == "IMPORT_NAME":
                    self.modules.add(module := step.argval)
                elif step.opname == "IMPORT_FROM":
                    self.modules.add(f"{module}.{step.argval}")
                if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                    self.attributes.add(step.argval)


def _code_parts(code: CodeType) -> list[Any]:
    steps = [(step.opname, step.argval) for step in instructions(code)]
    # From Python 3.13, a class's body stores its line number, which is no part of what it does.
    if (storing := ("STORE_NAME", "__firstlineno__")) not in steps:
        return [getattr(code, field) for field in _CODE_FIELDS]
    del steps[steps.index(storing) - 1]
    return [code.co_name, code.co_exceptiontable, *steps]


def _is_library_code(function: FunctionType) -> bool:
    """Methods that a library generates, as dataclasses does, are not: they differ by class."""
    file = function.__globals__.get("__file__", "")
    is_in_file = function.__code__.co_filename == file
    return is_in_file and function.__globals__["__name__"] != "__main__" and is_installed(file)


def _members(kind: type) -> dict[str, Any]:
    members = {name: value for name, value in vars(kind).items() if name not in _DERIVED}
    if not members.get("__annotations__"):  # reading them adds an empty dict
        members.pop("__annotations__", None)
    if "__dataclass_fields__" in members and f"{kind.__doc__}".startswith(f"{kind.__name__}("):
        del members["__doc__"]  # the generated one shows the addresses of defaults
    if getattr(step := members.get("step"), "hooked", False):
        inherited = getattr(super(kind, kind), "step", None)
        if _without_profiling(step) is _without_profiling(inherited):
            del members["step"]
    return members


def _without_profiling(step: Any) -> Any:
    """Torch wraps an optimizer class's `step` when the first instance is made."""
    is_wrapped = isinstance(step, FunctionType) and "profile_hook_step" in step.__code__.co_qualname
    return step.__wrapped__ if is_wrapped else step


def _parts(value: Any) -> Iterator[Any]:
    """The values that make up an object."""
    # A value cannot be of a library that has not been imported.
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if isinstance(value, enum.Enum):
        yield value.name, value.value
        yield {name: member for name, member in vars(value).items() if name not in _DERIVED}
    elif isinstance(value, TypeVar):
        yield value.__name__  # its pickle holds a random id
    elif numpy and type(value) is numpy.ndarray:
        yield repr(value.dtype), value.shape
        yield value.tolist() if value.dtype.hasobject else value.tobytes()
    elif torch and isinstance(value, torch.Tensor):
        yield from _tensor_parts(value, torch)
    elif torch and isinstance(value, torch.Generator):
        yield value.get_state()
    elif torch and isinstance(value, torch.nn.Module):
        # Hooks are filed under numbers from a counter of the whole process.
        for name, member in value.__getstate__().items():
            is_hooks = name.startswith("_") and "_hooks" in name and isinstance(member, dict)
            yield name, list(member.values()) if is_hooks else member
    elif type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
        yield value.py_func, value.targetoptions, value.locals  # its pickle holds a random id
    elif isinstance(recipe := reduced(value), str):
        yield getattr(value, "__module__", None), recipe, getattr(value, "__wrapped__", None)
    else:
        yield from (list(part) if isinstance(part, Iterator) else part for part in recipe)


def _tensor_parts(tensor: Any, torch: Any) -> Iterator[Any]:
    """Pickle would give the address of its storage. Its device is left out, as in every id."""
    yield str(tensor.dtype), str(tensor.layout), tuple(tensor.shape), tensor.requires_grad
    yield vars(tensor)
    if not tensor.is_meta:
        values = tensor.detach().cpu()
        values = values.dequantize() if values.is_quantized else values.to_dense()
        flat = values.resolve_conj().resolve_neg().flatten()
        yield flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
