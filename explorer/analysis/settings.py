"""Each curve's settings as typed columns, and the labels that tell them apart."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import polars as pl

from explorer.catalog import CATALOG
from explorer.catalog.values import AUTO
from explorer.store import Manifest

NAMES = ("task", "architecture", "optimizer")
LABELS = tuple(f"{kind}_label" for kind in CATALOG)
# Columns that describe a setting but do not tell two apart.
COSMETIC = frozenset(f"task_{name}" for task in CATALOG["task"].values() for name in task.cosmetic)
_DTYPES: dict[type, pl.DataType] = {
    bool: pl.Boolean(),
    int: pl.Int64(),
    float: pl.Float64(),
    str: pl.String(),
}


class Settings:
    """The options of a set of curves, one row a curve, with `auto` shown in three ways."""

    def __init__(self, curves: pl.DataFrame) -> None:
        self._identity = curves.select("curve_id", "landscape_id", *NAMES, "memory")
        self._options = [
            _defaults(*names) | json.loads(options)
            for *names, options in curves.select(*NAMES, "options").iter_rows()
        ]
        self._automatic = [json.loads(values) for values in curves["resolved"]]

    def keys(self) -> pl.DataFrame:
        """As text. This is what groups curves and labels them."""
        return self._frame(self._options)

    def typed(self, resolved: bool) -> pl.DataFrame:
        """As the value that the trials used, or as null. The column `auto` names those options.

        Users filter these columns, and SQL would silently compare text with a number.
        """
        rows, names = [], []
        for options, values in zip(self._options, self._automatic, strict=True):
            automatic = [name for name, value in options.items() if value == AUTO]
            rows.append(
                options | {name: values.get(name) if resolved else None for name in automatic}
            )
            names.append(", ".join(automatic))
        options_only = self._frame(rows).drop("landscape_id", *NAMES, "memory")
        return options_only.with_columns(pl.Series("auto", names, pl.String))

    def _frame(self, rows: list[dict[str, Any]]) -> pl.DataFrame:
        order = {kind: rank for rank, kind in enumerate(CATALOG)}
        names = sorted(
            dict.fromkeys(name for row in rows for name in row),
            key=lambda name: order.get(name.partition("_")[0], len(order)),
        )
        return self._identity.hstack(
            [_column(name, [row.get(name) for row in rows]) for name in names]
        )


def options_of(kind: str, columns: Iterable[str]) -> list[str]:
    return [name for name in columns if name.startswith(f"{kind}_") and name not in LABELS]


def latest_revisions(keys: pl.DataFrame) -> pl.DataFrame:
    """Keep the curves whose components are each at the newest revision present."""
    newest = [
        pl.col(name) == pl.col(name).max().over(kind if kind in NAMES else pl.lit(0))
        for kind in CATALOG
        if (name := f"{kind}_revision") in keys.columns
    ]
    return keys.filter(*newest) if newest else keys


def with_labels(keys: pl.DataFrame, manifests: list[Manifest], axis: str) -> pl.DataFrame:
    """Name each component: its latest label or its name, plus the options that set it apart.

    Two different settings never share a label, so a label is safe to group and colour by.
    """
    given = {key: labels for manifest in manifests for key, labels in manifest.labels.items()}
    readable = _with_file_names(keys)
    for kind in CATALOG:
        columns = [name for name in options_of(kind, keys.columns) if name != axis]
        columns = [name for name in columns if name not in COSMETIC]
        names = keys[kind] if kind in NAMES else [""] * keys.height
        rows = readable.select(pl.Series("name", names, pl.String), *columns).rows()
        stems = {row: row[0] for row in rows}
        for row, landscape_id in zip(rows, keys["landscape_id"], strict=True):
            stems[row] = getattr(given.get(landscape_id), kind, None) or stems[row]
        labels = _distinct_labels(
            stems, [kind, *(name.removeprefix(f"{kind}_") for name in columns)]
        )
        keys = keys.with_columns(
            pl.Series(f"{kind}_label", [labels[row] for row in rows], pl.String)
        )
    return keys


def _with_file_names(keys: pl.DataFrame) -> pl.DataFrame:
    """Show data by its file's name, with some of its hash only if two files share that name."""
    if "task_content" not in keys.columns:
        return keys
    content = pl.col("task_content")
    name = pl.col("task_path").str.extract(r"([^/\\]*)$").min().over(content)
    named = keys.with_columns(file=name)
    shared = content.n_unique().over("file") > 1
    hashed = pl.format("{}#{}", "file", content.str.head(8))
    return named.with_columns(task_content=pl.when(shared).then(hashed).otherwise("file"))


def _distinct_labels(stems: dict[tuple[Any, ...], str], names: list[str]) -> dict[Any, str]:
    families = defaultdict(list)
    for setting, stem in stems.items():
        families[stem].append(setting)
    labels = {}
    for stem, family in families.items():
        differing = [i for i in range(len(names)) if len({setting[i] for setting in family}) > 1]
        for setting in family:
            details = ", ".join(f"{names[i]}={as_text(setting[i])}" for i in differing)
            labels[setting] = f"{stem} ({details})" if stem and details else stem or details
    return labels


@cache
def _defaults(*names: str) -> dict[str, Any]:
    """Rows written before an option existed had the behaviour that is now its default."""
    entries = (
        CATALOG[kind].get(name) for kind, name in zip(CATALOG, (*names, "training"), strict=True)
    )
    return {
        f"{entry.kind}_{option}": field.default
        for entry in entries
        if entry is not None
        for option, field in entry.model_fields.items()
        if option != "label" and not field.is_required()
    }


@cache
def _declared_types() -> dict[str, type]:
    return {
        f"{kind}_{option}": entry.value_type(option)
        for kind, entries in CATALOG.items()
        for entry in entries.values()
        for option in entry.model_fields
    }


def _column(name: str, values: list[Any]) -> pl.Series:
    declared = _declared_types().get(name)
    if declared is tuple or AUTO in values:
        return pl.Series(
            name, [None if value is None else as_text(value) for value in values], pl.String
        )
    return pl.Series(name, values, _DTYPES.get(declared) if declared else None, strict=False)


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    if isinstance(value, float):
        return f"{value:.10g}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
