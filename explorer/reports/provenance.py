"""A report's provenance: the commands that reproduce it, and its tables as downloads."""

import shlex
from dataclasses import dataclass
from typing import Any

import polars as pl
import yaml

from explorer.analysis import Tables
from explorer.reports.embedding import compressed
from explorer.reports.sections import MOST_LAWS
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


def downloads(tables: Tables) -> tuple[dict[str, str], list[str]]:
    """Return compressed CSV for each table that fits on the page, and the other tables' names."""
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
    kept, too_large, room = {}, [], _MOST_BYTES
    for name in (*_TABLES, *expected_rows):
        if expected_rows.get(name, 0) > _MOST_ROWS:
            too_large.append(name)
            continue
        frame = _shareable(tables).collect() if name == "trials" else getattr(tables, name)
        if 0 < frame.height <= _MOST_ROWS and len(data := compressed(as_csv(frame))) <= room:
            kept[name], room = data, room - len(data)
        elif frame.height:
            too_large.append(name)
    return kept, too_large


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
