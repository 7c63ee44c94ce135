"""Stores whose losses are planted, so that every measure has a known answer."""

import polars as pl

from explorer.analysis import Tables
from explorer.execution.rows import rows_of
from explorer.store import Manifest, Store, stamped
from tests.support.building import space_of, trials_of


def planted_rows(trials, loss_of, initial=2.0, baseline=1.0, target=0.5):
    """`loss_of(trial)` is each loss: NaN diverged, and None failed."""
    loss = pl.col("loss")
    rows = rows_of(trials, "planted").tables["trials"]
    rows = rows.with_columns(pl.Series("loss", [loss_of(trial) for trial in trials], pl.Float64))
    ended = pl.when(loss.is_nan()).then(pl.lit("diverged")).otherwise(pl.lit("completed"))
    return rows.with_columns(
        status=pl.when(loss.is_null()).then("status").otherwise(ended),
        error=pl.when(loss.is_null()).then("error"),
        loss=loss.fill_nan(None),
        initial_loss=float(initial),
        baseline_loss=float(baseline),
        target_loss=float(target),
    )


def plant(folder, loss_of, *, initial=2.0, baseline=1.0, target=0.5, **space):
    space = space_of(**space)
    manifest, store = Manifest.of(space), Store(folder)
    store.write_manifest(manifest)
    rows = planted_rows(trials_of(space), loss_of, initial, baseline, target)
    store.append([stamped({"trials": rows}, manifest.sweep_id)])
    return folder


def tables(*folders, **options):
    return Tables([Store.existing(folder) for folder in folders], **options)
