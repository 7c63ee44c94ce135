"""How an import fits in with what earlier imports of its name have stored."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from explorer.analysis.curves.spellings import spellings
from explorer.catalog.values import rounded
from explorer.errors import InputError
from explorer.imports.binning import USUAL_BINS, is_random
from explorer.imports.trials import plain
from explorer.store import Manifest, Store
from explorer.text.words import counted

HAS_RESULT = pl.col("status") != "failed"


def as_stored(runs: pl.DataFrame, columns: dict[str, str], stored: pl.DataFrame) -> pl.DataFrame:
    """Spell each --by value as an earlier import of this name did, so that no run is doubled.

    A word that joins a column of numbers or flags makes all of it text, and then `1e-3` is no
    longer hashed as 0.001. `columns` has the option that each column of `runs` becomes.
    """

    def meaning(value: Any) -> Any:
        with suppress(ValueError):
            return rounded(float(str(value)))
        return str(value).capitalize() if str(value).lower() in ("true", "false") else value

    options = [json.loads(text) for text in stored["options"]]
    for column, name in columns.items():
        if runs[column].dtype == pl.String:
            texts, before = set(runs[column].drop_nulls()), {row.get(name) for row in options}
            typed = (value for value in before if isinstance(value, bool | int | float))
            known = {meaning(value): str(plain(value)) for value in typed}
            uses = Counter(map(meaning, texts))
            same = {
                text: known[meaning(text)]
                for text in texts - before
                if meaning(text) in known and uses[meaning(text)] == 1
            }
            runs = runs.with_columns(pl.col(column).replace(same))
    return runs


def curve_bins(trials: pl.DataFrame, bins: float | None) -> dict[str, float]:
    """The bins in a decade for each curve, which is 0 where its lrs stay as they are."""
    trials = trials.with_columns(lr=spellings(trials, ["curve_id"]))
    curves = trials.group_by("curve_id").agg(pl.col("lr").unique()).sort("curve_id")
    return {
        key: USUAL_BINS * is_random(np.array(lrs)) if bins is None else float(bins)
        for key, lrs in curves.iter_rows()
    }


def stored_runs(store: Store, rows: pl.DataFrame) -> pl.DataFrame:
    trials = store.trials().join(rows.lazy().select("curve_id"), on="curve_id", how="semi")
    return trials.select("trial_id", "curve_id", "lr", "status", stored="loss").collect()


def not_stored(rows: pl.DataFrame, stored: pl.DataFrame, store: Store, name: str) -> pl.DataFrame:
    """The rows that the store lacks. A result replaces a failure, but never another result."""
    results = stored.filter(HAS_RESULT)
    same = pl.col("loss").is_close(pl.col("stored"), rel_tol=1e-6) | pl.col("loss").eq_missing(
        pl.col("stored")
    )
    changed = rows.filter(HAS_RESULT).join(results, on="trial_id").filter(~same.fill_null(False))
    if changed.height:
        raise InputError(
            f"{store.folder.name} already has {counted(changed.height, 'run')} of {name!r} with "
            f"the same settings and another loss, such as at lr {changed['lr'][0]:g}. Give another "
            "--name to keep both, or use a new --store."
        )
    rows = rows.join(results, on="trial_id", how="anti", maintain_order="left")
    return rows.join(stored, on=["trial_id", "status"], how="anti", maintain_order="left")


def stale_notes(
    store: Store, rows: pl.DataFrame, earlier: list[Manifest], origin: str
) -> list[str]:
    sweeps = [manifest.sweep_id for manifest in earlier if manifest.source["source"] == origin]
    if not sweeps:
        return []
    own = store.trials().filter(pl.col("sweep_id").is_in(sweeps))
    now = rows.lazy().select("trial_id", has_result=HAS_RESULT)
    # A failure that this import replaces by a result is not kept.
    is_kept = pl.col("has_result").is_null() | (HAS_RESULT & ~pl.col("has_result"))
    count = own.join(now, on="trial_id", how="left").select(is_kept.sum()).collect().item()
    return [
        f"The store keeps {counted(count, 'trial')} from an earlier import of this source that "
        "this one leaves out or files elsewhere. To be rid of them, use a new --store."
    ] * bool(count)
