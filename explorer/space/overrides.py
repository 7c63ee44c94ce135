"""`--set KEY=VALUE`: change one value of a search space without editing its file."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from explorer.catalog.values import fold
from explorer.custom.code.options import LAYERS
from explorer.errors import InputError
from explorer.space.document import Document, Place

_NAMED = (("task",), ("architecture",), ("optimizer",), ("probes",))


Overrides = Iterable[str] | Mapping[str, Any]


def as_assignments(overrides: Overrides) -> list[str]:
    """Return a list of `KEY=VALUE`. Python callers may also pass a mapping or a single string."""
    if isinstance(overrides, Mapping):
        return [f"{key}={json.dumps(value, default=str)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def apply_override(document: Document, override: str) -> None:
    """Apply `training.steps=100`, `architecture.hidden=[16, 32]` or `optimizer.sgd.clip=1`.

    Below a list of components, a key reaches every entry unless a name or an index picks some.
    """
    key, equals, text = override.partition("=")
    path = [fold(part) for part in key.split(".")]
    if not equals or not all(path):
        raise InputError(f"--set {override}: Write KEY=VALUE, as in --set training.steps=100.")
    from explorer.space.yaml_text import parse_yaml

    _, value = parse_yaml(text, f"--set {override}")

    def assign(node: Any, place: Place, rest: list[str]) -> Any:
        if not rest:
            document.overridden[place] = override
            return value
        if place in _NAMED and not isinstance(node, list | tuple):
            return assign_in_list([node], place, rest, indexed=False)[0]
        if isinstance(node, list | tuple):
            return assign_in_list(list(node), place, rest)
        return assign_in_entry(node, place, rest)

    def assign_in_entry(node: Any, place: Place, rest: list[str]) -> Any:
        if not rest:
            return assign(node, place, rest)
        is_entry = (place[:1] in _NAMED and len(place) <= 2) or _is_in_pattern(place)
        if is_entry and (isinstance(node, str) or callable(node)):
            node = {"name": node}
        if place in (("refine",), ("seeds",)) and not isinstance(node, Mapping):
            node = None  # `true` or a count, whose options all have their defaults
        if node is not None and not isinstance(node, Mapping):
            raise InputError(f"--set {override}: {place[-1]} has no parts. Set it as a whole.")
        # Keys keep their spelling, since a user's function reads those of `config` as they are.
        entries, typed = dict(node or {}), key.split(".")[-len(rest)].strip()
        name = next((entry for entry in entries if fold(entry) == rest[0]), typed)
        return entries | {name: assign(entries.get(name), (*place, rest[0]), rest[1:])}

    def assign_in_list(
        items: list[Any], place: Place, rest: list[str], indexed: bool = True
    ) -> list[Any]:
        if place == ("architecture",) and rest[0] == "pattern" and _is_called(items, "hybrid"):
            rest = ["hybrid", *rest]
        picked = [
            i for i, item in enumerate(items) if rest[0] == str(i) or _is_called(item, rest[0])
        ]
        if not picked and (len(rest) > 1 or rest[0].isdigit()):
            raise InputError(
                f"--set {override}: {place[-1]} has no entry {rest[0]!r}. "
                f"Use the name of one, or an index from 0 to {len(items) - 1}."
            )
        if not picked and place not in _NAMED:
            raise InputError(f"--set {override}: {place[-1]} is a list here. Set it as a whole.")
        for index in picked or range(len(items)):
            at = (*place, index) if indexed else place
            if _is_in_pattern(at) and isinstance(items[index], list | tuple):
                # One of several patterns. A name goes on to pick among its items.
                items[index] = assign(items[index], at, rest[rest[0].isdigit() :])
            else:
                items[index] = assign_in_entry(items[index], at, rest[1:] if picked else rest)
        return items

    if isinstance(document.data, Mapping):  # anything else is refused by the parser
        document.data = assign(document.data, (), path)


def _is_in_pattern(place: Place) -> bool:
    return place[:1] == ("architecture",) and "pattern" in place and isinstance(place[-1], int)


def _is_called(entry: Any, name: str) -> bool:
    if isinstance(entry, list | tuple):
        return any(_is_called(item, name) for item in entry)
    keys = ("name", *LAYERS) if isinstance(entry, Mapping) else ()
    called = next((entry[key] for key in keys if key in entry), None) if keys else entry
    return bool(fold(getattr(called, "__name__", str(called)).rpartition(":")[2]) == name)
