"""The progress of each sweep in a store."""

import polars as pl

from explorer.analysis.trials.copies import Copies
from explorer.store import Manifest, Store

SCHEMA = pl.Schema(
    {
        "name": pl.String(),
        "sweep_id": pl.String(),
        "planned": pl.Int64(),
        "completed": pl.Int64(),
        "diverged": pl.Int64(),
        "failed": pl.Int64(),
        "missing": pl.Int64(),
        "seconds": pl.Float64(),
        "last_written_at": pl.Datetime("us", "UTC"),
        "errors": pl.List(pl.Struct({"error": pl.String(), "trials": pl.Int64()})),
        "may_add": pl.Int64(),
    }
)
_COLUMNS = (
    *("curve_id", "lr", "seed", "study_id", "role", "round", "sweep_id"),
    *("status", "error", "seconds", "written_at"),
    *("trial_id", "setting", "baseline_loss", "target_loss"),
)


def status(store: Store) -> pl.DataFrame:
    """One row for each sweep, oldest first. Sweeps that share a trial each count it."""
    trials, copies = store.trials().select(_COLUMNS).collect().lazy(), Copies(store.curves())
    rows = []
    for manifest in map(copies.renamed, store.manifests):
        own = copies.rows_for(manifest, trials).filter(manifest.covers())
        rows.append(_row(manifest, copies.counted_once(own).collect()))
    return pl.DataFrame(rows, SCHEMA)


def _row(manifest: Manifest, trials: pl.DataFrame) -> dict[str, object]:
    counts = dict(trials["status"].value_counts().rows())
    errors = trials.filter(status="failed").group_by("error").agg(trials=pl.len())
    missing = manifest.planned - trials.filter(manifest.in_grid() | manifest.in_rounds()).height
    return {
        "name": manifest.name,
        "sweep_id": manifest.sweep_id,
        "planned": trials.height + missing,
        **{name: counts.get(name, 0) for name in ("completed", "diverged", "failed")},
        "missing": missing,
        "may_add": max(manifest.most_trials - trials.height - missing, 0),
        "seconds": trials["seconds"].sum(),
        "last_written_at": trials["written_at"].max(),
        "errors": errors.sort("trials", "error", descending=[True, False]).rows(named=True),
    }
