"""Collecting a user's source files, and importing them on a machine that lacks the files."""

import ast
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

# A file of one of these names beside the user's must not stand in for the real module.
RESERVED = sys.stdlib_module_names | {"explorer", "numpy", "torch"}


class Source(NamedTuple):
    path: str
    text: str

    @classmethod
    def read(cls, file: Path) -> "Source":
        return cls(str(file), importlib.util.decode_source(file.read_bytes()))

    @property
    def is_package(self) -> bool:
        return Path(self.path).name == "__init__.py"


_HOMES = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).parents[2].resolve()


def is_installed(file: str | Path) -> bool:
    """Whether workers can be expected to have this file already."""
    path = Path(file).resolve()
    is_in_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_in_package or any(map(path.is_relative_to, _HOMES))


def file_of(module: str, root: Path) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((f for f in (stem / "__init__.py", Path(f"{stem}.py")) if f.is_file()), None)


def root_of(top: str) -> Path | None:
    """The folder that Python would import a package of the user's own from."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    file = getattr(sys.modules.get(top), "__file__", None) or (spec and spec.origin)
    homes = [*([file] if file else []), *((spec and spec.submodule_search_locations) or ())]
    if not homes or top in RESERVED or is_installed(homes[0]):
        return None
    return Path(homes[0]).parents[Path(homes[0]).name == "__init__.py"]


def with_imports(module: str, file: Path, root: Path) -> dict[str, Source]:
    """Return a module, and all that it imports, directly or not, that is not installed."""
    sources, waiting = {}, {module: file}
    while waiting:
        name, path = waiting.popitem()
        sources[name] = source = Source.read(path)
        for imported in (name, *_imports(name, source)):
            parts = imported.split(".")
            for parent in (".".join(parts[: end + 1]) for end in range(len(parts))):
                is_new = parts[0] not in RESERVED and parent not in sources
                homes = filter(None, [root, root_of(parts[0])]) if is_new else ()
                if found := next(filter(None, (file_of(parent, home) for home in homes)), None):
                    waiting[parent] = found
    return sources


def _imports(module: str, source: Source) -> Iterator[str]:
    package = module.split(".") if source.is_package else module.split(".")[:-1]
    for node in ast.walk(ast.parse(source.text, source.path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base += [node.module] if node.module else []
            yield from (".".join([*base, alias.name]) for alias in node.names)


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        is_parent = any(other.startswith(f"{name}.") for other in self._sources)
        if name not in self._sources and not is_parent:
            return None
        is_package = is_parent or self._sources[name].is_package
        return importlib.machinery.ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        if source := self._sources.get(module.__name__):
            module.__file__ = source.path
            if source.is_package:  # for compiled parts, and those imported by a computed name
                module.__path__ = [str(Path(source.path).parent)]
            # So that a traceback shows these lines, whatever is on this disk.
            lines = source.text.splitlines(keepends=True)
            linecache.cache[source.path] = (len(source.text), None, lines, source.path)
            exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))


@contextmanager
def importable(sources: Mapping[str, Source], keep_all: bool = False) -> Iterator[None]:
    """Import from these texts, and afterwards restore any modules that the user had imported.

    `keep_all` also puts back those that an earlier call imported, which a notebook may now hold.
    """
    tops = {name.partition(".")[0] for name in sources}
    hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in tops}
    sys.meta_path.insert(0, importer := _Importer(sources))
    try:
        yield
    finally:
        # It stays behind Python's own finders, for an import inside a function.
        ours = [
            finder
            for finder in sys.meta_path
            if isinstance(finder, _Importer) and finder is not importer
        ]
        others = [finder for finder in sys.meta_path if not isinstance(finder, _Importer)]
        sys.meta_path[:] = [*others, importer, *ours]
        sys.modules.update(
            (name, module)
            for name, module in hidden.items()
            if keep_all or not isinstance(getattr(module, "__loader__", None), _Importer)
        )
