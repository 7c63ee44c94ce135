"""Stores whose losses are planted, so that every measure has a known answer."""

import json
import math

import polars as pl

from explorer.analysis import Tables
from explorer.space import Trial
from explorer.store import Manifest, Store, stamped
from explorer.store.schema import TRIALS
from tests.building import space_of


def plant(folder, loss_of, *, initial=2.0, baseline=1.0, target=0.5, **space):
    """Write a store in which `loss_of(trial)` is each loss: NaN diverged, and None failed."""
    space = space_of(**space)
    manifest = Manifest.of(space)
    rows = []
    for curve in space.curves():
        for trial in (Trial(curve, lr, seed) for lr in space.lrs for seed in space.seeds):
            loss = loss_of(trial)
            status = "failed" if loss is None else "diverged" if math.isnan(loss) else "completed"
            rows.append(
                {
                    "trial_id": trial.id,
                    "curve_id": curve.id,
                    "landscape_id": curve.landscape_id,
                    "task": curve.task.name,
                    "architecture": curve.architecture.name,
                    "optimizer": curve.optimizer.name,
                    "memory": curve.memory,
                    "lr": trial.lr,
                    "seed": trial.seed,
                    "status": status,
                    "loss": loss if status == "completed" else None,
                    "initial_loss": initial,
                    "baseline_loss": baseline,
                    "target_loss": target,
                    "options": json.dumps(curve.options()),
                    "resolved": json.dumps(curve.automatic_options()),
                    "role": "grid",
                }
            )
    store = Store(folder)
    store.write_manifest(manifest)
    store.append([stamped({"trials": pl.DataFrame(rows, schema=TRIALS)}, manifest.sweep_id)])
    return folder


def tables(*folders, **options):
    return Tables([Store.existing(folder) for folder in folders], **options)
