"""The labels that tell settings apart. Two different settings never share one."""

import re
from collections import Counter, defaultdict
from typing import Any

import polars as pl

from explorer.analysis.trials.settings import COSMETIC, NAMES, as_text
from explorer.analysis.trials.sizes import is_size
from explorer.catalog import CATALOG
from explorer.catalog.inert import SCRIPTS
from explorer.store import Manifest
from explorer.text.numbers import size_texts

LABELS = (*(f"{kind}_label" for kind in CATALOG), "method_label")
_LENGTH = re.compile("memory|len(gth)?$|context|delay|horizon|depth|layers", re.IGNORECASE)
_PREFIXES = tuple(f"{kind}_" for kind in CATALOG)
_NOT_OPTIONS = frozenset({"curve_id", "landscape_id", *NAMES, "memory", *LABELS, *COSMETIC})
# For each column that is a size, the short text of each large value.
SizeTexts = dict[str, dict[Any, str]]


def with_labels(keys: pl.DataFrame, manifests: list[Manifest], axes: list[str]) -> pl.DataFrame:
    """Name each component: its latest label or its name, plus the options that set it apart."""
    labels = _labels(keys.unique("landscape_id", maintain_order=True), manifests, axes)
    return keys.join(labels, on="landscape_id", maintain_order="left")


def _labels(keys: pl.DataFrame, manifests: list[Manifest], axes: list[str]) -> pl.DataFrame:
    given = {key: labels for manifest in manifests for key, labels in manifest.labels.items()}
    readable = _with_file_names(keys)
    options = [name for name in keys.columns if name not in _NOT_OPTIONS and name not in axes]
    is_tuned = keys.get_column("optimizer_tuning", default=None)
    config = _config_columns(keys, options)
    sizes = {name: size_texts(keys[name]) for name in options if is_size(name)}
    found = {}
    for kind in CATALOG:
        columns = [name for name in options if name.startswith(f"{kind}_")]
        columns += config * (kind == "architecture")
        names = keys[kind].fill_null("") if kind in NAMES else [""] * keys.height
        rows = pl.DataFrame(
            [pl.Series("", names, pl.String), *map(readable.get_column, columns)]
        ).rows()
        stems = {row: row[0] for row in rows}
        if kind == "architecture" and "architecture_pattern" in columns:
            stems = _with_patterns(stems, 1 + columns.index("architecture_pattern"))
        for row, landscape_id in zip(rows, keys["landscape_id"], strict=True):
            stems[row] = getattr(given.get(landscape_id), kind, None) or stems[row]
        if kind == "optimizer" and is_tuned is not None:
            tuned = {row for row, plan in zip(rows, is_tuned, strict=True) if plan}
            stems |= {row: f"tuned {stems[row]}".strip() for row in tuned}
        labels = _distinct_labels(stems, [kind, *columns], sizes)
        found[f"{kind}_label"] = [labels[row] for row in rows]
    imported = [name for name in options if not (name.startswith(_PREFIXES) or name in config)]
    found["method_label"] = _method_labels(keys, list(found.values()), imported, sizes)
    return pl.DataFrame(found, dict.fromkeys(found, pl.String)).with_columns(keys["landscape_id"])


def _with_patterns(stems: dict[Any, str], place: int) -> dict[Any, str]:
    """A hybrid that has no label of its own goes by its pattern."""
    return {
        row: f"{stem} {row[place]}" if stem == "hybrid" and row[place] else stem
        for row, stem in stems.items()
    }


def _config_columns(keys: pl.DataFrame, options: list[str]) -> list[str]:
    """The settings of users' scripts. An import's own columns may have the same prefix."""
    if "architecture_code_role" not in keys.columns:
        return []
    scripts = keys.filter(pl.col("architecture_code_role").is_in(SCRIPTS))
    return [name for name in options if name.startswith("config_") and scripts[name].count()]


def _method_labels(
    keys: pl.DataFrame, components: list[list[str]], columns: list[str], sizes: SizeTexts
) -> list[str]:
    """Join the components' labels, an import's --by columns and its other options that differ.

    `components` has the labels of each kind. The task's come first, and stand in for an empty one.
    """
    shown = [
        name
        for name in columns
        if not name.startswith("import_")
        or keys.select(pl.col(name).n_unique().over("task").max()).item() not in (None, 1)
    ]
    rows = keys[shown].rows() if shown else [()] * keys.height
    settings = list(zip(zip(*components, strict=True), rows, strict=True))

    def brief(parts: tuple[str, ...], row: tuple[Any, ...]) -> str:
        imported = (
            value
            if isinstance(value, str) and (name == "import_name" or not name.startswith("import_"))
            else f"{name.removeprefix('import_')}={_text(name, value, sizes)}"
            for name, value in zip(shown, row, strict=True)
            if value is not None
        )
        return " · ".join(filter(None, (*parts[1:], *imported))) or parts[0]

    def spelled_out(parts: tuple[str, ...], row: tuple[Any, ...]) -> str:
        named = zip([*CATALOG, *shown][1:], (*parts[1:], *row), strict=True)
        given = [
            f"{name}={_text(name, value, sizes)}"
            for name, value in named
            if value not in (None, "")
        ]
        return " · ".join(given) or parts[0]

    # Without its column's name, a word beside a blank could be that of either column.
    uses = Counter((parts[0], brief(parts, row)) for parts, row in set(settings))
    return [
        (brief if uses[parts[0], brief(parts, row)] == 1 else spelled_out)(parts, row)
        for parts, row in settings
    ]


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


def _text(column: str, value: Any, sizes: SizeTexts) -> str:
    return sizes.get(column, {}).get(value) or as_text(value)


def _distinct_labels(
    stems: dict[tuple[Any, ...], str], columns: list[str], sizes: SizeTexts
) -> dict[Any, str]:
    names = [column.partition("_")[2] or column for column in columns]
    families = defaultdict(list)
    labels = {}
    for setting, stem in stems.items():
        if stem or any(value is not None for value in setting[1:]):
            families[stem].append(setting)
        else:  # an import has no such component, so it differs from no sweep in it
            labels[setting] = ""
    for stem, family in families.items():
        differing = [i for i in range(len(names)) if len({setting[i] for setting in family}) > 1]
        # A missing value and the text "none" would otherwise read alike.
        is_clear = len({tuple(map(as_text, setting)) for setting in family}) == len(family)
        for setting in family:
            texts = [_text(*pair, sizes) for pair in zip(columns, setting, strict=True)]
            spelled = texts if is_clear else list(map(repr, setting))
            details = ", ".join(f"{names[i]}={spelled[i]}" for i in differing)
            labels[setting] = f"{stem} ({details})" if stem and details else stem or details
    return labels


def grows_harder(axis: str, imported_as: str | None = None) -> bool:
    """Whether a larger value is a harder problem.

    `imported_as` is the column that an import put in memory's place, such as tokens.
    """
    if axis == "memory" and imported_as:
        return bool(_LENGTH.search(imported_as))
    return axis in ("memory", "architecture_layers")


def is_choice(axis: str, imported_as: str | None = None) -> bool:
    """Whether the axis has a best value. A size has none, since more of it always helps."""
    name = imported_as if axis == "memory" and imported_as else axis
    return not (grows_harder(axis, imported_as) or is_size(name))


def axis_name(rows: list[dict[str, Any]], axis: str) -> str:
    """The axis's display name: an import's own column name, or an option without its prefix."""
    names = {row.get("import_memory") for row in rows} if axis == "memory" else set()
    return (len(names) == 1 and names.pop()) or re.sub(
        "^(architecture|optimizer|training|config)_", "", axis
    )
