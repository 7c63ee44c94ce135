"""Each curve's settings as typed columns."""

import json
from functools import cache, cached_property
from typing import Any

import polars as pl

from explorer.catalog import CATALOG
from explorer.catalog.inert import inert_options, with_defaults
from explorer.catalog.values import AUTO, TUNED

NAMES = ("task", "architecture", "optimizer")
# Columns that describe a setting but never distinguish two settings.
COSMETIC = frozenset(
    f"{kind}_{name}"
    for kind, entries in CATALOG.items()
    for entry in entries.values()
    for name in (*entry.cosmetic, "code")
)
_OWN_PREFIXES = tuple(f"{kind}_" for kind in (*CATALOG, "config"))
_DTYPES: dict[type, pl.DataType] = {
    bool: pl.Boolean(),
    int: pl.Int64(),
    float: pl.Float64(),
    str: pl.String(),
}


class Settings:
    """The options of a set of curves, as frames with one row for each curve."""

    def __init__(self, curves: pl.DataFrame) -> None:
        self._identity = curves.select("curve_id", "landscape_id", *NAMES, "memory")
        self._resolved = curves["resolved"]
        # The curves of a landscape share their options, so each set is read once.
        indices: dict[tuple[str, ...], int] = {}
        rows = curves.select(*NAMES, "role", "options").iter_rows()
        self._indices = [indices.setdefault(row, len(indices)) for row in rows]
        self._options: list[dict[str, Any]] = []
        effective = set()
        for *names, role, text in indices:
            options, inert = json.loads(text), set()
            if role != "import":
                options = with_defaults(names, options)
                inert = inert_options(names, options)
            self._options.append(options)
            effective |= options.keys() - inert
        # The options that change no result on any of these curves, so labels leave them out.
        self.inert = set().union(*self._options) - effective - {"task_target"}

    @cached_property
    def keys(self) -> pl.DataFrame:
        """The options with `auto` and `tuned` left as words, for grouping and labelling curves."""
        order = {kind: rank for rank, kind in enumerate(CATALOG)}
        names = sorted(
            dict.fromkeys(name for row in self._options for name in row),
            key=lambda name: order.get(name.partition("_")[0], len(order)),
        )
        columns = (typed_column(name, [row.get(name) for row in self._options]) for name in names)
        indices = pl.Series(self._indices, dtype=pl.UInt32)
        return self._identity.hstack([column.gather(indices) for column in columns])

    def typed(self, resolved: bool) -> pl.DataFrame:
        """The options with `auto` and `tuned` replaced by the value used if `resolved`, or by null.

        SQL would silently compare such a word with a number, so the words go in columns of their
        own: `auto` and `tuned` list the options that had them.
        """
        words = [
            {n: value for n, value in row.items() if value in (AUTO, TUNED)}
            for row in self._options
        ]
        columns = {
            name: [self._options[index].get(name) for index in self._indices]
            for name in set().union(*words)
        }
        named: dict[str, list[str]] = {AUTO: [], TUNED: []}
        parsed, declared = cache(json.loads), _declared_types()
        for row, (index, text) in enumerate(zip(self._indices, self._resolved, strict=True)):
            values = parsed(text)
            # The same words in a user's own option, or in an imported column, are only text.
            placeholders = {
                n: value for n, value in words[index].items() if n in values or n in declared
            }
            for name in placeholders:
                columns[name][row] = values.get(name) if resolved else None
            # Such as `architecture_own_convolution`, which is observed and never set.
            for name in values.keys() - self._options[index].keys() if resolved else ():
                columns.setdefault(name, [None] * len(self._indices))[row] = values[name]
            for word, texts in named.items():
                texts.append(
                    ", ".join(name for name, value in placeholders.items() if value == word)
                )
        return self.keys.drop("landscape_id", *NAMES, "memory").with_columns(
            *(typed_column(name, values) for name, values in columns.items()),
            *(pl.Series(word, texts, pl.String) for word, texts in named.items()),
        )


def latest_revisions(keys: pl.DataFrame) -> pl.DataFrame:
    """Keep the curves whose components are each at the newest revision present.

    A user's class may share its name with another component. Its revision is therefore compared
    only with classes of that name which have the same import path or the same code.
    """
    newest = []
    for kind in (kind for kind in CATALOG if f"{kind}_revision" in keys.columns):
        revision, name = pl.col(f"{kind}_revision"), pl.col(kind) if kind in NAMES else pl.lit(0)
        groups = [[name]]
        if f"{kind}_code_hash" in keys.columns:
            groups = [[name, pl.col(f"{kind}_{part}")] for part in ("code", "code_hash")]
        newest += [~(revision < revision.max().over(group)).fill_null(False) for group in groups]
    return keys.filter(*newest) if newest else keys


@cache
def _declared_types() -> dict[str, type]:
    return {
        f"{kind}_{option}": entry.value_type(option)
        for kind, entries in CATALOG.items()
        for entry in entries.values()
        for option in entry.model_fields
    }


def typed_column(name: str, values: list[Any]) -> pl.Series:
    """Return a numeric or Boolean column if every value fits that type, and otherwise text."""
    declared, kinds = _declared_types().get(name), {type(value) for value in values} - {type(None)}
    if kinds <= {declared} - {tuple} or (declared is float and kinds <= {int, float}):
        kinds = {declared if declared in _DTYPES else str}
    if kinds == {int, float}:
        kinds = {float}
    if len(kinds) == 1 and (kind := kinds.pop()) in _DTYPES:
        return pl.Series(name, values, _DTYPES[kind])
    texts = [None if value is None else as_text(value) for value in values]
    if name.startswith(_OWN_PREFIXES) and len(set(texts)) < len(set(map(json.dumps, values))):
        # Settings such as 1 and "1" must not read alike, so the text is quoted.
        texts = [None if value is None else json.dumps(value) for value in values]
    return pl.Series(name, texts, pl.String)


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
