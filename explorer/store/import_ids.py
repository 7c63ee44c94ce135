"""Gives different ids to imported settings that an import's hash alone would confuse.

The hash reads each value as text, under its column's normalised name, so that one run has the same
ids however its file was saved. It therefore cannot tell the text `None` from a blank, and it sees
only the last of the columns `Opt` and `opt`. A suffix on the ids holds what the hash has missed.

Release 0.1.0 wrote no suffix. Its rows have all their options, so they get theirs when read.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

import polars as pl

from explorer.space.trial import digest
from explorer.store.manifest import Manifest
from explorer.text.words import normalized

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
HASH_LENGTH = len(digest(None))


def missing_suffixes(trials: pl.DataFrame) -> dict[str, str]:
    """For the imported trials that need a suffix and have none, that suffix by their `options`."""
    is_bare = (pl.col("role") == "import") & (pl.col("curve_id").str.len_bytes() == HASH_LENGTH)
    texts = trials.select(pl.col("options").filter(is_bare).unique()).to_series()
    missed = {text: _missed_by_hash(json.loads(text)) for text in texts}
    return {text: f"-{digest(values)[:12]}" for text, values in missed.items() if values}


def with_suffixes(trials: Frame, suffixes: dict[str, str]) -> Frame:
    if not suffixes:
        return trials
    suffix = pl.col("options").replace_strict(suffixes, default="")
    ids = pl.col("trial_id", "curve_id", "landscape_id")
    return trials.with_columns(ids.str.head(HASH_LENGTH) + suffix)


def lacks_suffixes(manifest: Manifest) -> bool:
    return manifest.kind == "import" and manifest.versions.get("explorer") == "0.1.0"


def with_suffixed_curves(manifests: list[Manifest], stored_ids: Iterable[str]) -> list[Manifest]:
    """Replace each id in the old manifests by the ids of all the stored curves that shared it."""
    sharing = defaultdict(list)
    for curve_id in sorted(stored_ids):
        sharing[curve_id[:HASH_LENGTH]].append(curve_id)
    return [old.renamed(sharing) if lacks_suffixes(old) else old for old in manifests]


def _missed_by_hash(options: dict[str, object]) -> list[object]:
    hashed = {normalized(name): name for name in options}
    words = sorted(key for key, name in hashed.items() if options[name] == "None")
    hidden = [[name, value] for name, value in options.items() if hashed[normalized(name)] != name]
    return [*words, *hidden]
