"""One entry of a search space, such as `{name: lru, hidden: [16, 64]}`, and its settings."""

import itertools
import math
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from explorer.catalog import EVERYTHING, Component, SettingError
from explorer.catalog.values import fold
from explorer.errors import suggest
from explorer.space.axes import entries, explain
from explorer.space.document import Document, Place


@dataclass(frozen=True)
class Grid:
    """A component and the values of its options, which can be counted before they are built."""

    entry: type[Component]
    place: Place
    axes: dict[str, list[tuple[Place, Any]]]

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

    def _build(self, document: Document, chosen: dict[str, tuple[Place, Any]]) -> Component:
        try:
            return self.entry(**{name: value for name, (_, value) in chosen.items()})
        except ValidationError as error:
            detail = error.errors()[0]
            raise document.error(chosen[str(detail["loc"][0])][0], explain(detail)) from None

    def declared(self, settings: list[Component]) -> Any:
        """Return the entry as the user wrote it, but with typed values and catalog spelling."""
        options: dict[str, Any] = {}
        for name in self.axes:
            values = list(dict.fromkeys(getattr(setting, name) for setting in settings))
            if isinstance(values[0], tuple):
                options[name] = [list(value) for value in values]
            else:
                options[name] = values if len(values) > 1 else values[0]
        if self.entry.kind == "training":
            return options
        return {"name": self.entry.name, **options} if options else self.entry.name


def read_grids(document: Document, kind: str, value: Any) -> list[Grid]:
    key = "probes" if kind == "probe" else kind
    return [_grid(document, kind, item, at) for at, item in entries(document, value, (key,))]


def _grid(document: Document, kind: str, value: Any, place: Place) -> Grid:
    if kind == "training":
        entry, options = EVERYTHING[kind][kind], {} if value is None else value
    else:
        entry, options = _named_entry(document, kind, value, place)
    options = document.mapping(options, place, entry.option_names(), entry.name)
    for name, option in entry.model_fields.items():
        if option.is_required() and name not in options:
            example = f"{{name: {entry.name}, {name}: ...}}"
            raise document.error(place, f"{entry.name} needs {name!r}. Write {example}.")
    axes = {name: entries(document, item, (*place, name)) for name, item in options.items()}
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


def _named_entry(
    document: Document, kind: str, value: Any, place: Place
) -> tuple[type[Component], dict[Any, Any]]:
    known = EVERYTHING[kind]
    name, options = value, {}
    if isinstance(value, Mapping):
        options = {key: item for key, item in value.items() if fold(key) != "name"}
        name = next((item for key, item in value.items() if fold(key) == "name"), None)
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
        raise document.error(
            (*place, "name") if isinstance(value, Mapping) else place,
            f"There is no {kind} {name!r}. {hint}{suggest(name, known)}",
        )
    return known[fold(name)], options
