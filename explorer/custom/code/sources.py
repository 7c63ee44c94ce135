"""Finding the source files of a user's that workers may need."""

import ast
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from explorer.custom.code.fingerprints import fingerprint_of_bytes

# A file of one of these names beside the user's must not stand in for the real module.
RESERVED = sys.stdlib_module_names | {"explorer", "numpy", "torch"}


class Source(NamedTuple):
    path: str
    text: str
    fingerprint: str

    @classmethod
    def read(cls, file: Path) -> "Source":
        content = file.read_bytes()
        return cls(str(file), importlib.util.decode_source(content), fingerprint_of_bytes(content))

    @property
    def is_package(self) -> bool:
        return Path(self.path).name == "__init__.py"


_HOMES = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).parents[2].resolve()


@lru_cache(4096)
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
    """Return a module, and all of the user's that it might import, to send to nodes that lack them.

    No id depends on this list. Only the modules that do run count.
    """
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
    try:
        tree = ast.parse(source.text, source.path)
    except SyntaxError:  # it is reported if the module is imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base += [node.module] if node.module else []
            yield from (".".join([*base, alias.name]) for alias in node.names)
