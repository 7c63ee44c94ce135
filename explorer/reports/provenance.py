"""A report's provenance: the commands that reproduce it, and its tables as downloads."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

import polars as pl
import polars.selectors as cs
import yaml

from explorer.analysis import Tables
from explorer.reports.embedding import compressed
from explorer.reports.regrouping import MOST_LAWS
from explorer.reports.sections import Section
from explorer.store import Manifest
from explorer.text.spreadsheets import as_csv

_MOST_ROWS, _MOST_BYTES = 20_000, 4_000_000
_MOST_SOURCES = 50
_TABLES = (
    *("verdicts", "ranking", "claims", "sensitivity", "scaling", "fits", "tuning", "points"),
    *("probe_curves", "overview"),
)


@dataclass(frozen=True)
class Source:
    """A sweep or an import. `space` is a sweep's YAML, which its command reads from `file`."""

    name: str
    command: str
    file: str | None = None
    space: str | None = None


def sources(tables: Tables) -> list[Source]:
    """Return the latest sweeps and imports that have a curve on the page."""
    used, store = tables.manifests_of(tables.sensitivity), tables.stores[0].folder.name
    return [_source(manifest, store) for manifest in used[-_MOST_SOURCES:]]


def report_command(tables: Tables) -> str:
    names = ("where", "target", "against", "all_revisions")
    # Other sweeps in the store would add seeds to these curves, and tests to the family.
    sweep = {"sweep": tables.sweep and tables.sweep.sweep_id}
    flags = _flags(sweep | {name: getattr(tables, name) for name in names})
    return shlex.join(
        ["explorer", "report", *(store.folder.name for store in tables.stores), *flags]
    )


def downloads(
    tables: Tables, sections: list[Section], results: dict[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Return each file that fits on the page, compressed, and the names of the other tables."""
    curves = tables.sensitivity
    methods = curves.group_by("task_label", "memory", pl.col(tables.axis).alias("at")).len()["len"]
    # These tables are slow to build when they are large, so their rows are counted first.
    expected_rows = {
        "comparison": sum(n * (n - 1) // 2 for n in methods),
        "trials": tables.provenance["trials"].sum(),
    }
    expected_rows |= dict.fromkeys(
        ["laws", "optima"], tables.scaling.height * _MOST_ROWS // MOST_LAWS
    )
    kept = {name: compressed(text.encode()) for name, text in results.items()}
    too_large, room = [], _MOST_BYTES - sum(map(len, kept.values()))
    words = _imported_words(sections)
    for name in (*_TABLES, *expected_rows):
        if expected_rows.get(name, 0) > _MOST_ROWS:
            too_large.append(name)
            continue
        frame = _shareable(tables).collect() if name == "trials" else getattr(tables, name)
        if not frame.height:
            continue
        is_short = frame.height <= _MOST_ROWS
        if is_short and len(data := compressed(as_csv(_as_shown(frame, tables, words)))) <= room:
            kept[f"{name}.csv"], room = data, room - len(data)
        else:
            too_large.append(name)
    return kept, too_large


def _as_shown(frame: pl.DataFrame, tables: Tables, words: dict[str, str]) -> pl.DataFrame:
    """A table as the page has it: an lr only if advised, no empty column, and an import's names."""
    if "advised_lr" in frame:
        is_advised = pl.col("advised_lr").is_not_null()
        frame = frame.with_columns(
            pl.when(is_advised).then(cs.matches("^best_lr(_lower|_upper)?$"))
        )
    is_blank = [column.is_null().all() or column.unique().to_list() == [""] for column in frame]
    frame = frame[[name for name, blank in zip(frame.columns, is_blank, strict=True) if not blank]]
    names, settings = frame.columns, set(tables.curves.columns) - {"memory"}
    for index, name in enumerate(frame.columns):
        own = re.sub("[^_]+", lambda word: words.get(word[0], word[0]), name)
        if name not in settings and own not in names:
            names[index] = own
    return frame.rename(dict(zip(frame.columns, names, strict=True)))


def _imported_words(sections: list[Section]) -> dict[str, str]:
    """What the source calls the memory, the loss and the lr, as far as all tasks agree."""
    names: dict[str, set[str]] = {"memory": set(), "loss": set(), "lr": set()}
    for section in sections:
        if not all(curve.measures.get("import_name") for curve in section.curves):
            return {}
        names["memory"] |= set(section.distinct("import_memory"))
        names["loss"].add(section.metric)
        names["lr"].add(section.lr_name)
    return {word: own.pop() for word, own in names.items() if len(own) == 1}


def _shareable(tables: Tables) -> pl.LazyFrame:
    """Reports get shared, so they leave out machines, paths, and whatever a script has printed."""
    metrics = (f"metric_{name}" for name in tables.metric_names)
    return tables.trials.drop("node", "files_read", "error", *metrics)


def _source(manifest: Manifest, store: str) -> Source:
    if manifest.kind == "import":
        flags = _flags({"store": store} | manifest.source["flags"])
        command = ["explorer", "import", manifest.source["source"], *flags]
        return Source(manifest.name, shlex.join(command))
    file = f"{manifest.name}.yaml"
    space = yaml.safe_dump(
        manifest.source, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100
    )
    return Source(
        manifest.name, shlex.join(["explorer", "sweep", file, "--store", store]), file, space
    )


def _flags(values: dict[str, Any]) -> list[str]:
    words = []
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            for item in value if isinstance(value, list) else [value]:
                words += [flag, str(item)]
    return words
