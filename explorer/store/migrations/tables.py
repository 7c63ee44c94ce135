"""The rows of earlier formats, with today's columns and ids."""

import json
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from explorer.store.import_ids import HASH_LENGTH, with_suffixes
from explorer.store.parquet import Source, scan_exactly, stamped_format
from explorer.store.schema import SCHEMAS

# The format in which each table gained each of its later columns.
_ADDED_IN = {
    "trials": {"state_size": 2, "further_metrics": 3, "files_read": 3},
    "history": {"further_metrics": 3},
}


def scan_outdated(sources: Sequence[Source], table: str) -> pl.LazyFrame:
    """Scan files of any formats. Each must have its own format's columns, and the rest are null."""
    schema, added = SCHEMAS[table], _ADDED_IN.get(table, {})
    by_missing = defaultdict(list)
    for source in sources:
        if version := stamped_format(source):
            missing = {name for name, since in added.items() if version < since}
        else:
            missing = added.keys() - pl.read_parquet_schema(source).keys()
        by_missing[frozenset(missing)].append(source)
    return pl.concat(
        scan_exactly(
            files, pl.Schema({name: schema[name] for name in schema if name not in lacking})
        ).match_to_schema(schema, missing_columns="insert")
        for lacking, files in by_missing.items()
    )


def migrated_imports(trials: pl.LazyFrame, stored: pl.LazyFrame) -> pl.LazyFrame:
    """Give imported trials their suffixes, and take the lr bins out of their options.

    Format 1 made the bins an option, so a file that was imported with two values of --bins has two
    sets of curves. All but one set keep the option, since nothing else tells them apart. `stored`
    has a row for each of the store's curves, or more, of which `trials` may hold only some.
    """
    described = "task", "architecture", "optimizer", "options", "landscape_id"
    rows = pl.concat(frame.select(*described, "role", "written_at") for frame in (trials, stored))
    landscapes = rows.filter(role="import").group_by(described).agg(pl.col("written_at").max())
    # The set that loses the option is one that has none already, or else the latest.
    has_bins = pl.col("options").str.json_path_match("$.import_bins").is_not_null()
    ordered = landscapes.sort(has_bins, "written_at", descending=[False, True]).select(described)
    without_bins, kept, owners = {}, set(), dict[tuple[str, ...], str]()
    for *names, text, landscape_id in ordered.collect().iter_rows():
        options = json.loads(text)
        options.pop("import_bins", None)
        without_bins[text] = json.dumps(options)
        hashed = landscape_id[:HASH_LENGTH]
        if owners.setdefault((*names, without_bins[text]), hashed) != hashed:
            kept.add(text)
    changed = {old: new for old, new in without_bins.items() if old != new and old not in kept}
    trials = with_suffixes(trials, without_bins)
    return trials.with_columns(pl.col("options").replace(changed)) if changed else trials
