"""A search space as raw data that remembers where each value was written."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unicodedata import normalize

from explorer.catalog import CATALOG, LAYER_KINDS
from explorer.catalog.values import fold, user_path
from explorer.errors import InputError, suggest

MAX_BYTES = 1_000_000
_PACKAGE = Path(__file__).resolve().parents[1]

Place = tuple[str | int, ...]


@dataclass
class Document:
    data: Any
    origin: str
    folder: Path
    default_name: str
    # The file's tree of YAML nodes, which knows the lines.
    root: Any = None
    overridden: dict[Place, str] = field(default_factory=dict)
    # The folder of each piece of a user's code that it names, by the code's hash.
    roots: dict[str, str] = field(default_factory=dict)

    def error(self, place: Place, message: str) -> InputError:
        """Return the refusal for a value: `file:line: key: what is wrong, and the fix`."""
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        parts = (self._source(place), key.removeprefix("."), message)
        return InputError(": ".join(part for part in parts if part))

    def mapping(self, value: Any, place: Place, valid: Iterable[str], owner: str) -> dict[str, Any]:
        """Return a mapping with its keys spelled the catalog's way, refusing unknown ones."""
        names = list(valid)
        if not isinstance(value, Mapping):
            raise self.error(place, f"Write `key: value` pairs here, from: {', '.join(names)}.")
        result: dict[str, Any] = {}
        for key, item in value.items():
            name = fold(str(key))
            if name not in names:
                hint = _hint(name, names, place)
                raise self.error((*place, name), f"{owner} has no {key!r}. {hint}")
            if name in result:
                raise self.error((*place, name), f"{key!r} is given twice. Keep one.")
            result[name] = item
        return result

    def _source(self, place: Place) -> str:
        for prefix, override in reversed(self.overridden.items()):
            if place[: len(prefix)] == prefix:
                return f"--set {override}"
        if self.root is None:
            return self.origin
        from explorer.space.yaml_text import line_of

        return f"{self.origin}:{line_of(self.root, place)}"


def _hint(key: str, valid: list[str], place: Place) -> str:
    """Suggest a fix for an unknown key. A misplaced key, such as `steps`, is not a typo."""
    if ":" in key:
        return "Put a space after the colon."
    if key in ("lr", "learning_rate", "learning_rates"):
        return "The learning rate is the top-level key `lr`."
    if "pattern" in valid and any(key in entry.option_names() for entry in LAYER_KINDS.values()):
        return "Give it to an item of `pattern`, as in {name: attention, heads: 2}."
    owners = [
        entry
        for entries in CATALOG.values()
        for entry in entries.values()
        if key in entry.option_names()
    ]
    if not owners:
        return suggest(key, valid)
    names = ", ".join(entry.name for entry in owners)
    kind = owners[0].kind
    advice = " only" if place[:1] == (kind,) and len(place) <= 2 else f": set {kind}.{key}"
    return f"It is an option of {names}{advice}. {suggest('', valid)}"


def bundled_spaces() -> dict[str, Path]:
    """The search spaces that ship with Explorer: inside a wheel, beside the package in a clone."""
    inside = _PACKAGE / "search_spaces"
    folder = inside if inside.is_dir() else _PACKAGE.parent / "search_spaces"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def open_document(space: str | Path | Mapping[str, Any]) -> Document:
    """Read a file, a bundled search space by its name, or a mapping."""
    if isinstance(space, Mapping):
        return Document(space, "search space", Path.cwd(), "sweep")
    from explorer.space.yaml_text import parse_yaml

    file = _locate(space)
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over {MAX_BYTES:,} bytes. Is it a search space?")
        root, data = parse_yaml(file.read_bytes(), str(file))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    name = re.sub(r"[^\w.+-]", "_", normalize("NFC", file.stem)).lstrip(".+-")
    # Paths in a bundled search space are relative to the current folder, not to the package.
    folder = file.absolute().parent if file == user_path(space) else Path.cwd()
    return Document(data, str(file), folder, name, root)


def _locate(space: str | Path) -> Path:
    file = user_path(space)
    if file.is_file():
        return file
    bundled = bundled_spaces()
    if fold(str(space)) in bundled:
        return bundled[fold(str(space))]
    raise InputError(
        f"There is no search space {str(space)!r}. Give the path of a YAML file, or the name "
        f"of a bundled one. {suggest(str(space), bundled)}"
    )
