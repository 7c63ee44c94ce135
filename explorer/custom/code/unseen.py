"""Warnings about changes in this process that neither reach workers nor change a trial's id."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from explorer.custom.code.importer import importable
from explorer.custom.code.notebooks import Structure, UnsendableError
from explorer.custom.code.sources import Source, is_installed
from explorer.text.words import joined

_LOOKUPS = {"globals", "eval", "exec", "__import__", "get_ipython", "import_module"}
_NAMED_VALUES = 3

# The digests of a module's values just after its import, by its name and the texts of the bundle.
_as_imported: dict[tuple[str, ...], dict[str, str]] = {}


def unseen_by(structure: Structure, name: str) -> Iterator[str]:
    """Warn about what the class `name` depends on, though its hash cannot cover it."""
    used = structure.globals | structure.attributes
    lookups = (structure.globals | (structure.attributes & {"import_module"})) & _LOOKUPS
    lookups |= structure.modules & {"__main__"}
    lookups |= {"sys.modules"} if "sys" in structure.modules and "modules" in used else set()
    if lookups:
        yield (
            f"{name} uses {', '.join(sorted(lookups))}. A value of the notebook that it finds that "
            "way does not reach workers, and changing it retrains nothing. Use the value's name."
        )
    if readers := used & {"environ", "getenv"}:
        yield (
            f"{name} uses {', '.join(sorted(readers))}, and changing a variable that it "
            "reads retrains nothing. Give it a `version` option, and raise that after a change."
        )
    if patched := sorted(set(_patched(structure))):
        yield (
            f"This Python process has replaced {joined(patched, _NAMED_VALUES)}. Workers train "
            f"{name} without that change, and it retrains nothing. Put it in a subclass or your "
            "own function."
        )


def unlike_files(target: Any, sources: Mapping[str, Source]) -> Iterator[str]:
    """Notes on the user's modules that are not what a worker gets by importing their files."""
    for name, source in sources.items():
        if (module := sys.modules.get(name)) is None:
            continue
        held = dict(vars(module))
        if target.__module__ == name and target.__qualname__ in held:
            held[target.__qualname__] = target  # it may be from before a reload
        key = name, *(source.text for source in sources.values())
        if key not in _as_imported:
            with importable(sources, keep_all=True):
                fresh = vars(importlib.import_module(name))
                _as_imported[key] = _digests(fresh, name, sources)
        differing = _digests(held, name, sources).items() ^ _as_imported[key].items()
        if changed := sorted({f"{name}.{attribute}" for attribute, _ in differing}):
            yield (
                f"This Python process differs from {Path(source.path).name} in "
                f"{joined(changed, _NAMED_VALUES)}. {target.__qualname__} is trained with that "
                "file as it is on disk, so make any change there, or pass it as an option."
            )


def reached_modules(structure: Structure) -> list[ModuleType]:
    """The modules that the code names, and the submodules that it reaches as their attributes."""
    found = {name: sys.modules[name] for name in structure.modules if sys.modules.get(name)}
    found.pop("__main__", None)
    waiting = list(found.values())
    while waiting:
        for name in structure.attributes & vars(parent := waiting.pop()).keys():
            child = vars(parent)[name]
            is_new = isinstance(child, ModuleType) and child.__name__ not in found
            if is_new and child.__name__.startswith(f"{parent.__name__}."):
                found[child.__name__] = child
                waiting.append(child)
    return list(found.values())


def _patched(structure: Structure) -> Iterator[str]:
    """The notebook's own functions and classes that were assigned into installed ones."""
    members = [
        (module.__name__, name, vars(module)[name])
        for module in filter(_is_library, reached_modules(structure))
        for name in structure.attributes & vars(module).keys()
    ]
    for kind in (*structure.imported.values(), *(value for _, _, value in members.copy())):
        for base in kind.__mro__ if isinstance(kind, type) else ():
            if _is_library(sys.modules.get(base.__module__)):
                members += [(base.__qualname__, *member) for member in vars(base).items()]
    for owner, name, value in members:
        if isinstance(value, staticmethod | classmethod | property):
            value = value.fget if isinstance(value, property) else value.__func__
        is_function = isinstance(value, FunctionType) and value.__globals__.get("__name__")
        if "__main__" in (is_function, isinstance(value, type) and value.__module__):
            yield f"{owner}.{name}"


def _is_library(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    is_notebook = module is None or module.__name__ == "__main__"
    return not is_notebook and (file is None or is_installed(file))


def _digests(values: dict[str, Any], module: str, sources: Mapping[str, Source]) -> dict[str, str]:
    digests = {}
    for name, value in values.items():
        # Importing a submodule makes it an attribute of its package.
        is_submodule = isinstance(value, ModuleType) and value.__name__ == f"{module}.{name}"
        if name.isidentifier() and not (name.startswith("__") or is_submodule):
            try:
                digests[name] = Structure(value, module, sources).digest
            except (UnsendableError, RecursionError):
                digests[name] = type(value).__qualname__
    return digests
