"""Work for other processes on a store. It imports no torch, so that they start quickly."""

import polars as pl

import explorer
from explorer.store import Store, stamped


def write_packs(folder, template, prefix, count):
    """Each pack is one trial with three rows of history."""
    store, row = Store(folder), Store(template).trials().collect()
    for index in range(count):
        trial = row.with_columns(trial_id=pl.lit(f"{prefix}{index}"))
        history = trial.select("trial_id").join(pl.DataFrame({"step": [0, 1, 2]}), how="cross")
        store.append([stamped({"trials": trial, "history": history})])


def compact_for_ever(folder):
    while True:
        explorer.compact(folder)
