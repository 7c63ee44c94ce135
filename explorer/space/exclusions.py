"""`exclude`: the combinations of a search space that are not run."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from explorer.catalog.component import Component
from explorer.catalog.values import fold
from explorer.errors import suggest
from explorer.space.axes import entries
from explorer.space.document import Document

# For each of some columns, the values that it may have.
Rule = dict[str, list[Any]]


def read_exclusions(document: Document, value: Any, components: Iterable[Component]) -> list[Rule]:
    known = {fold(name): name for name in _columns(None, components)}
    rules = []
    for place, item in entries(document, value, ("exclude",)) if value else ():
        if not isinstance(item, Mapping) or not item:
            example = "{architecture: attention, memory: 4096}"
            raise document.error(place, f"Name a combination, as in `{example}`.")
        rule: Rule = {}
        for key, values in item.items():
            if (name := fold(str(key)).replace(".", "_")) not in known:
                hint = suggest(name, known.values())
                raise document.error((*place, key), f"No curve has this column. {hint}")
            rule[known[name]] = [each for _, each in entries(document, values, (*place, key))]
        rules.append(rule)
    return rules


def is_excluded(rules: Sequence[Rule], memory: float | None, *components: Component) -> bool:
    """Whether some rule names only this memory and these components, and matches in every key."""
    columns = _columns(memory, components) if rules else {}
    return any(
        all(
            name in columns and _plain(columns[name]) in map(_plain, values)
            for name, values in rule.items()
        )
        for rule in rules
    )


def _columns(memory: float | None, components: Iterable[Component]) -> dict[str, Any]:
    columns: dict[str, Any] = {"memory": memory}
    for part in components:
        columns |= part.columns()
        columns |= {part.kind: part.name, f"{part.kind}_label": part.label or part.name}
    return columns


def _plain(value: Any) -> Any:
    """A file's values are text, so every spelling of a number or a flag must read alike."""
    with suppress(ValueError):
        return float(str(value))
    return fold(str(value))
