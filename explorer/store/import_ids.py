"""Gives different ids to imported settings that an import's hash alone would confuse.

The hash reads each value as text, under its column's normalised name, so that one run has the same
ids however its file was saved. It therefore cannot tell the text `None` from a blank, and it sees
only the last of the columns `Opt` and `opt`. A suffix on the ids holds what the hash has missed.
"""

import json
from collections.abc import Iterable
from typing import TypeVar

import polars as pl

from explorer.space.trial import digest
from explorer.text.words import normalized

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
HASH_LENGTH = len(digest(None))


def with_suffixes(trials: Frame, options: Iterable[str]) -> Frame:
    """Add a suffix to the ids that need one, among the imported trials with these `options`."""
    missed = {text: _missed_by_hash(json.loads(text)) for text in options}
    suffixes = {text: f"-{digest(values)[:12]}" for text, values in missed.items() if values}
    if not suffixes:
        return trials
    suffix = pl.col("options").replace_strict(suffixes, default="")
    ids = pl.col("trial_id", "curve_id", "landscape_id")
    return trials.with_columns(ids.str.head(HASH_LENGTH) + suffix)


def _missed_by_hash(options: dict[str, object]) -> list[object]:
    hashed = {normalized(name): name for name in options}
    words = sorted(key for key, name in hashed.items() if options[name] == "None")
    hidden = [[name, value] for name, value in options.items() if hashed[normalized(name)] != name]
    return [*words, *hidden]
