"""What made a report: the commands that make it again, and its tables as downloads."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl
import yaml

from explorer.analysis import Tables
from explorer.reports.embedding import packed
from explorer.store import Manifest
from explorer.text.spreadsheets import as_csv

_MOST_ROWS, _MOST_BYTES = 20_000, 4_000_000
_MOST_SOURCES = 50


@dataclass(frozen=True)
class Source:
    """A sweep or an import. `space` is a sweep's YAML, which its command reads from `file`."""

    name: str
    command: str
    file: str | None = None
    space: str | None = None


def sources(tables: Tables) -> list[Source]:
    """The latest ones, of those that have a curve on the page."""
    used, store = tables.manifests_of(tables.sensitivity), tables.stores[0].folder.name
    return [_source(manifest, store) for manifest in used[-_MOST_SOURCES:]]


def report_command(tables: Tables) -> str:
    names = ("where", "target", "against", "all_revisions")
    flags = _flags({name: getattr(tables, name) for name in names})
    return shlex.join(["explorer", "report", *(it.folder.name for it in tables.stores), *flags])


def downloads(tables: Tables) -> tuple[dict[str, str], list[str]]:
    """Return the tables that fit, as packed CSV by name, and the names of those that do not."""
    curves = tables.sensitivity
    methods = curves.group_by("task_label", "memory", pl.col(tables.axis).alias("at")).len()["len"]
    # Two are slow to make when they are large, so they are counted first.
    costly: dict[str, tuple[int, Callable[[], pl.DataFrame]]] = {
        "comparison": (sum(n * (n - 1) // 2 for n in methods), lambda: tables.comparison),
        "trials": (
            int(tables.provenance["trials"].sum()),
            # A page is passed around, and the names of its author's machines need not be.
            lambda: tables.trials.drop("node").collect(),
        ),
    }
    names = (
        *("ranking", "claims", "sensitivity", "scaling", "fits", "tuning", "points"),
        "probe_curves",
    )
    frames = {name: getattr(tables, name) for name in names} | {
        name: make() if rows <= _MOST_ROWS else None for name, (rows, make) in costly.items()
    }
    kept, too_large, room = {}, [], _MOST_BYTES
    for name, frame in frames.items():
        if frame is None or frame.height > _MOST_ROWS:
            too_large.append(name)
        elif frame.height and len(data := packed(as_csv(frame))) <= room:
            kept[name], room = data, room - len(data)
        elif frame.height:
            too_large.append(name)
    return kept, too_large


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
