"""A planted store of 24 methods, with a training curve for each trial."""

import math
import random

import polars as pl

from explorer.store import Manifest, Store, stamped
from explorer.store.schema import HISTORY
from tests.support.building import space_of, trials_of
from tests.support.planted import planted_rows

ARCHITECTURES = ["attention", "gru", "gated_deltanet", "gla", "mamba2", "min_gru", "lru", "lstm"]
# The middle of each optimizer's basin, in log10 of the lr.
OPTIMIZERS = {"adamw": -2.3, "muon": -2.0, "sgd": -0.8}
ATLAS = {
    "architecture": ARCHITECTURES,
    "optimizer": list(OPTIMIZERS),
    "memory": [16, 64, 256],
    "lr": {"min": 1e-4, "max": 10, "per_decade": 2},
    "seeds": 3,
}
STEPS = range(0, 101, 20)


def narrowing(trial):
    """Basins narrow with memory, and the faster for later architectures, until some are gone."""
    curve = trial.curve
    hardness = ARCHITECTURES.index(curve.architecture.name) * math.log2(curve.memory / 8) / 22
    half = 1.5 - hardness - 0.4 * (curve.optimizer.name == "sgd")
    away = math.log10(trial.lr) - OPTIMIZERS[curve.optimizer.name] + hardness / 3
    noise = random.Random(f"{away} {trial.seed}").uniform(0.9, 1.1)
    if away > 2:
        return math.nan
    return noise * (0.002 * 10 ** (hardness + abs(away) / 2) if abs(away) < half else 1.2)


def on_the_way(loss, step):
    """The training loss falls from 2 to the final loss, by the same factor at each step."""
    return 2 * (loss / 2) ** (step / STEPS[-1])


def plant_with_history(folder, loss_of, **changes):
    """A trial that diverges does so at step 3 plus its seed, before its second logged step."""
    space = space_of(training={"steps": STEPS[-1], "log_every": STEPS.step}, **changes)
    manifest, store = Manifest.of(space), Store(folder)
    store.write_manifest(manifest)
    trials = planted_rows(trials_of(space), loss_of).with_columns(
        diverged_step=pl.when(status="diverged").then(3 + pl.col("seed"))
    )
    rows = [
        (trial_id, step, on_the_way(loss or 2, step))
        for trial_id, loss in trials.select("trial_id", "loss").iter_rows()
        for step in (STEPS if loss else [0])
    ]
    history = pl.DataFrame(rows, dict(list(HISTORY.items())[:3]), orient="row")
    store.append([stamped({"trials": trials, "history": history}, manifest.sweep_id)])
    return folder
