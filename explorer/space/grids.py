"""One entry of a search space, such as `{name: lru, hidden: [16, 64]}`, and its settings."""

import itertools
import math
import re
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import ValidationError

from explorer.catalog import EVERYTHING, Component, SettingError
from explorer.catalog.hybrid import PER_ITEM, SHARED, Hybrid
from explorer.catalog.values import fold
from explorer.custom.code.options import CUSTOM, LAYERS, Code, Custom, CustomHybrid
from explorer.errors import suggest
from explorer.space.axes import entries, explain
from explorer.space.document import Document, Place
from explorer.space.own_classes import Axes, read_own


@dataclass(frozen=True)
class Grid:
    """A component and the values of its options, which can be counted before they are built."""

    entry: type[Component]
    place: Place
    axes: Axes
    # For a user's own class: its description, and the serialised code that is sent to workers.
    code: Code | None = None
    parcel: bytes = b""

    @property
    def uses_memory(self) -> bool:
        return self.code.has("memory") if self.code else getattr(self.entry, "uses_memory", False)

    @property
    def parcels(self) -> dict[str, bytes]:
        """The user's code that workers need for it, by its hash."""
        patterns = (pattern for _, pattern in self.axes.get("pattern", ()) if not self.code)
        grids = [self, *(grid for pattern in patterns for grid in pattern.grids)]
        return {grid.code.hash: grid.parcel for grid in grids if grid.code}

    @property
    def size(self) -> int:
        return math.prod(len(values) for values in self.axes.values())

    def expand(self, document: Document) -> Iterator[Component]:
        # Each value is tried once first, so that a bad one is found without building the product.
        firsts = {name: values[0] for name, values in self.axes.items()}
        for name, values in self.axes.items():
            for value in values[1:]:
                self._build(document, firsts | {name: value})
        for choice in itertools.product(*self.axes.values()):
            component = self._build(document, dict(zip(self.axes, choice, strict=True)))
            try:
                component.check()
            except SettingError as error:
                raise document.error((*self.place, error.option), str(error)) from None
            yield component

    def first(self, document: Document) -> Component:
        return self._build(document, {name: values[0] for name, values in self.axes.items()})

    def _build(self, document: Document, chosen: dict[str, tuple[Place, Any]]) -> Component:
        options = {name: value for name, (_, value) in chosen.items()}
        try:
            if self.code and issubclass(self.entry, Custom):
                return self.entry.of(self.code, options)
            if self.entry is Hybrid:
                items = options.pop("pattern").items
                is_own = any(isinstance(item, Custom) for item in items)
                return (CustomHybrid if is_own else Hybrid).of(items, options)
            return self.entry(**options)
        except ValidationError as error:
            detail = error.errors()[0]
            raise document.error(chosen[str(detail["loc"][0])][0], explain(detail)) from None

    def declared(self, settings: list[Component]) -> Any:
        """Return the entry as the user wrote it, but with typed values and catalog spelling."""
        options: dict[str, Any] = {}
        for name in self.axes:
            values = list(dict.fromkeys(setting.option(name) for setting in settings))
            if self.entry is Hybrid and name == "pattern":
                values = [pattern.declared for _, pattern in self.axes[name]]
            elif self.entry is Hybrid and name in PER_ITEM:  # its own column is that of its items
                values = [
                    Hybrid(pattern="", **{name: value}).option(name) for _, value in self.axes[name]
                ]
            if any(isinstance(value, tuple) for value in values):
                options[name] = [
                    list(value) if isinstance(value, tuple) else value for value in values
                ]
            else:
                options[name] = values if len(values) > 1 else values[0]
        if self.entry.kind == "training":
            return options
        called = self.code.source if self.code else self.entry.name
        key = getattr(self.entry, "key", "name")
        return {key: called, **options} if options or key != "name" else called


def read_grids(document: Document, kind: str, value: Any) -> list[Grid]:
    key = "probes" if kind == "probe" else kind
    return [_grid(document, kind, item, at) for at, item in entries(document, value, (key,))]


def _grid(document: Document, kind: str, value: Any, place: Place) -> Grid:
    if kind == "training":
        entry, options = EVERYTHING[kind][kind], {} if value is None else value
    else:
        key = _naming_key(document, kind, value, place)
        called, options = _name_and_options(value, key)
        if kind in CUSTOM and (callable(called) or is_reference(called)):
            own = LAYERS.get(key, CUSTOM[kind])
            code, parcel, own_axes = read_own(document, own, called, options, place)
            return Grid(own, place, own_axes, code, parcel)
        if key in LAYERS:
            raise document.error(
                (*place, key),
                f"{reprlib.repr(called)} is not a class. Name one {key} of your own in each entry, "
                f'as in `{{{key}: "my.py:Class"}}`. A built-in architecture goes under `name`.',
            )
        entry = _named_entry(document, kind, called, place, isinstance(value, Mapping))
    options = document.mapping(options, place, entry.option_names(), entry.name)
    for name, option in entry.model_fields.items():
        if option.is_required() and name not in options:
            example = f"{{name: {entry.name}, {name}: ...}}"
            raise document.error(place, f"{entry.name} needs {name!r}. Write {example}.")
    axes = {name: entries(document, item, (*place, name)) for name, item in options.items()}
    if entry is Hybrid:
        is_axis, *others = {isinstance(item, list | tuple) for _, item in axes["pattern"]}
        if others:
            raise document.error(
                (*place, "pattern"), "Write one list of layers, or a list of such lists: not a mix."
            )
        patterns = axes["pattern"] if is_axis else [((*place, "pattern"), options["pattern"])]
        axes["pattern"] = [(at, _pattern(document, items, at)) for at, items in patterns]
    for name, values in axes.items():
        if entry.value_type(name) is tuple and not all(
            isinstance(item, list | tuple) and len(item) == 2 for _, item in values
        ):
            pair = list(entry.model_fields[name].default)
            raise document.error(
                (*place, name),
                f"A list is an axis, so write each pair inside one, as in {name}: [{pair}].",
            )
    return Grid(entry, place, axes)


class _Pattern(NamedTuple):
    grids: list[Grid]
    items: list[Any]
    declared: list[Any]


def _pattern(document: Document, value: Any, place: Place) -> _Pattern:
    """Read one list of a hybrid's items. Each is one setting of a layer."""
    grids = [
        _grid(document, "architecture", item, at) for at, item in entries(document, value, place)
    ]
    for grid in grids:
        if grid.entry is Hybrid or grid.entry is CUSTOM["architecture"]:
            raise document.error(
                grid.place, "An item is one layer: a built-in name, {mixer: ...} or {cell: ...}."
            )
        for name, values in grid.axes.items():
            if name in SHARED:
                raise document.error(
                    (*grid.place, name), "It belongs to the whole hybrid. Move it beside `pattern`."
                )
            if values[1:]:
                raise document.error(
                    (*grid.place, name), "An item is no axis. Give `pattern` a list of patterns."
                )
    items = [grid.first(document) for grid in grids]
    return _Pattern(
        grids, items, [grid.declared([item]) for grid, item in zip(grids, items, strict=True)]
    )


def _naming_key(document: Document, kind: str, value: Any, place: Place) -> str:
    """Beside `name`, the keys `mixer` and `cell` are options of a user's whole model."""
    keys = {fold(key) for key in value} if isinstance(value, Mapping) else set()
    found = [key for key in LAYERS if key in keys and "name" not in keys and kind == "architecture"]
    if len(found) > 1:
        raise document.error(place, "Give either a mixer or a cell in each entry: not both.")
    return found[0] if found else "name"


def _name_and_options(value: Any, naming: str) -> tuple[Any, Any]:
    if not isinstance(value, Mapping):
        return value, {}
    name = next((item for key, item in value.items() if fold(key) == naming), None)
    return name, {key: item for key, item in value.items() if fold(key) != naming}


def is_reference(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch(r".+:\s*[^\W\d][\w.]*", name) is not None


def _named_entry(
    document: Document, kind: str, name: Any, place: Place, has_options: bool
) -> type[Component]:
    known = EVERYTHING[kind]
    if not isinstance(name, str):
        example = next(iter(known))
        given = "" if name is None else f"{reprlib.repr(name)} is not a name. "
        raise document.error(
            place,
            f"{given}Name one {kind} in each entry: `{example}`, or with options "
            f"`{{name: {example}, ...}}`. Choose from: {', '.join(known)}.",
        )
    if fold(name) not in known:
        hint = "Put a list in brackets. " if "," in name else ""
        hint += "Name your own class as file.py:Class. " if "." in name and kind in CUSTOM else ""
        raise document.error(
            (*place, "name") if has_options else place,
            f"There is no {kind} {name!r}. {hint}{suggest(name, known)}",
        )
    return known[fold(name)]
