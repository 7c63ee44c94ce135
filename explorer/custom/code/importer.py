"""Importing a user's modules from their texts: once in a process, and noting what each imports."""

import builtins
import importlib.abc
import importlib.util
import linecache
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from explorer.custom.code.reads import SENT_MODULE, Observer, observing
from explorer.custom.code.sources import RESERVED, Source, is_installed


class Executed(NamedTuple):
    """A module that has run, with the user's modules and the files that it needed."""

    module: ModuleType
    source: Source
    imports: dict[str, "Executed"]
    observer: Observer


# By name and source. Two classes from one file must see one copy of that file's other names.
executed: dict[tuple[str, Source], Executed] = {}


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """While it is active, it also takes over the user's modules that Python finds by itself."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources, self.is_active = dict(sources), True
        # The modules that have been imported through it, by name.
        self.imported: dict[str, Executed] = {}
        self._running: list[Executed] = []

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        is_parent = any(other.startswith(f"{name}.") for other in self.sources)
        if name not in self.sources and not is_parent:
            if not self.is_active or name.partition(".")[0] in RESERVED:
                return None
            others = (finder for finder in sys.meta_path if not isinstance(finder, Importer))
            spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
            if not (spec and str(spec.origin).endswith(".py")) or is_installed(str(spec.origin)):
                return spec
            self.sources[name] = Source.read(Path(str(spec.origin)).absolute())
        spec = ModuleSpec(name, self, is_package=is_parent or self.sources[name].is_package)
        if name not in self.sources:  # a folder with no __init__.py, which may have other modules
            inside = (source for other, source in self.sources.items() if _parent(other) == name)
            folders = {Path(source.path).parents[source.is_package] for source in inside}
            spec.submodule_search_locations = sorted(map(str, folders))
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        known = executed.get((spec.name, self.sources.get(spec.name)))  # type: ignore[arg-type]
        needed = with_imported({spec.name: known}) if known else {}
        if any(self.sources.get(name, ran.source) != ran.source for name, ran in needed.items()):
            return None
        self.sources |= {name: ran.source for name, ran in needed.items()}
        return known.module if known else None

    def exec_module(self, module: ModuleType) -> None:
        if (source := self.sources.get(name := module.__name__)) is None:
            return
        sys.audit(SENT_MODULE, source.path, source.fingerprint)
        if (known := executed.get((name, source))) and known.module is module:
            self.imported[name] = known
            for other in known.imports:
                importlib.import_module(other)
        else:
            self._run(module, source)
        self.note_imports([name])

    def note_imports(self, names: Iterable[str]) -> None:
        for name in names if self._running else ():
            while name:
                if name in self.imported:
                    self._running[-1].imports[name] = self.imported[name]
                name = _parent(name)

    def _run(self, module: ModuleType, source: Source) -> None:
        folder, module.__file__ = str(Path(source.path).parent), source.path
        if source.is_package:  # for compiled parts, and those imported by a computed name
            module.__path__ = [folder]
        # So that a traceback shows these lines, whatever is on this disk.
        lines = source.text.splitlines(keepends=True)
        linecache.cache[source.path] = (len(source.text), None, lines, source.path)
        ran = self.imported[module.__name__] = Executed(module, source, {}, Observer(folder))
        self._running.append(ran)
        try:
            self.note_imports([_parent(module.__name__)])
            with observing(ran.observer):
                exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))
        finally:
            self._running.pop()
        executed[module.__name__, source] = ran


def with_imported(modules: Mapping[str, Executed]) -> dict[str, Executed]:
    """These modules, and those that they imported, directly or not."""
    found, waiting = {}, dict(modules)
    while waiting:
        name, found[name] = waiting.popitem()
        waiting |= {other: ran for other, ran in found[name].imports.items() if other not in found}
    return found


@contextmanager
def importable(sources: Mapping[str, Source], keep_all: bool = False) -> Iterator[Importer]:
    """Import from these texts, and afterwards restore any modules that the user had imported.

    `keep_all` also puts back those that an earlier call imported, which a notebook may now hold.
    """
    tops = {name.partition(".")[0] for name in sources}
    hidden = {
        name: sys.modules.pop(name)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] in tops or _is_ours(module)
    }
    sys.meta_path.insert(0, importer := Importer(sources))
    usual = builtins.__import__

    # A module that has been imported already reaches no finder.
    def noting(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = usual(name, globals, locals, fromlist, level)
        if isinstance((globals or {}).get("__loader__"), Importer):
            full = importlib.util.resolve_name("." * level + name, globals["__package__"])
            importer.note_imports([full, *(f"{full}.{member}" for member in fromlist or ())])
        return module

    builtins.__import__ = noting
    try:
        yield importer
    finally:
        if builtins.__import__ is noting:
            builtins.__import__ = usual
        # It stays behind Python's own finders, for an import inside a function.
        importer.is_active = False
        ours = [finder for finder in sys.meta_path if isinstance(finder, Importer)]
        others = [finder for finder in sys.meta_path if not isinstance(finder, Importer)]
        sys.meta_path[:] = [*others, *ours]
        sys.modules.update(
            (name, module)
            for name, module in hidden.items()
            if keep_all
            or not _is_ours(module)
            or not (name in sys.modules or name.partition(".")[0] in tops)
        )


def forget_modules() -> None:
    """Make the next import of each module run it again."""
    executed.clear()
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, Importer)]
    for name in [name for name, module in sys.modules.items() if _is_ours(module)]:
        del sys.modules[name]


def _is_ours(module: Any) -> bool:
    return type(module) is ModuleType and isinstance(vars(module).get("__loader__"), Importer)


def _parent(name: str) -> str:
    return name.rpartition(".")[0]
