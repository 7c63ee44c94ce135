"""From what a pack measured to rows of the store's tables."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from explorer.space import Curve, Trial
from explorer.store.manifest import installed_versions
from explorer.store.schema import HISTORY, TRIALS
from explorer.training import Record

Rows = dict[str, pl.DataFrame]


def rows_of(trials: Sequence[Trial], outcome: Record | str) -> Rows:
    """Return the rows for a trained pack, or for one that failed with this error."""
    settings = _settings(trials)
    if isinstance(outcome, str):
        return {"trials": settings.with_columns(status=pl.lit("failed"), error=pl.lit(outcome))}
    return {
        "trials": settings.hstack(_results(outcome)),
        "history": _history(settings["trial_id"], outcome, trials[0].curve.training.log_every),
    }


def _settings(trials: Sequence[Trial]) -> pl.DataFrame:
    curves = {trial.curve.id: trial.curve for trial in trials}
    described = pl.DataFrame([_describe(curve) for curve in curves.values()])
    own = {
        "trial_id": [trial.id for trial in trials],
        "curve_id": [trial.curve.id for trial in trials],
        "lr": [trial.lr for trial in trials],
        "seed": [trial.seed for trial in trials],
    }
    return pl.DataFrame(own).join(described, on="curve_id", maintain_order="left")


def _describe(curve: Curve) -> dict[str, Any]:
    return {
        "curve_id": curve.id,
        "landscape_id": curve.landscape_id,
        "task": curve.task.name,
        "architecture": curve.architecture.name,
        "optimizer": curve.optimizer.name,
        "memory": float(curve.memory),
        "options": json.dumps(curve.options()),
        "resolved": json.dumps(curve.automatic_options()),
        "versions": _versions(),
        "role": "grid",
    }


@cache
def _versions() -> str:
    return json.dumps(installed_versions())


def _results(record: Record) -> pl.DataFrame:
    diverged_step = record.diverged_step
    diverged, steps = diverged_step > 0, len(record.train_loss)
    evaluated = np.array(list(record.loss), float)[:, None]
    reached = np.where(np.stack(list(record.loss.values())) <= record.target, evaluated, np.nan)
    last_tenth = record.train_loss[-max(steps // 10, 1) :]
    numbers = {
        "loss": np.where(diverged, np.nan, record.final_loss),
        "accuracy": np.where(diverged, np.nan, record.accuracy.get(steps, np.nan)),
        "train_loss": np.where(diverged, np.nan, last_tenth.mean(0)),
        "initial_loss": np.nan_to_num(record.loss[0], nan=np.inf, posinf=np.inf),
        "baseline_loss": record.baseline,
        "target_loss": record.target,
        "steps_to_target": np.fmin.reduce(reached),
        "diverged_step": np.where(diverged, diverged_step, np.nan),
    }
    return _frame(numbers, TRIALS).with_columns(
        status=pl.Series(np.where(diverged, "diverged", "completed")),
        parameters=pl.lit(record.parameters, pl.Int64),
        seconds=record.seconds / len(diverged),
        device=pl.lit(record.device),
        kernels=pl.lit(record.kernels),
    )


def _history(trial_ids: pl.Series, record: Record, log_every: int) -> pl.DataFrame:
    """A row at each logged or evaluated step, with training figures averaged since the last."""
    last, count = record.train_loss.shape
    steps = np.array(sorted({*range(0, last, log_every), *record.loss, last}))
    blank = np.full((1, count), np.nan)

    def averaged(values: np.ndarray) -> np.ndarray:
        return np.vstack([blank, np.add.reduceat(values, steps[:-1]) / np.diff(steps)[:, None]])

    def evaluated(values: dict[int, np.ndarray]) -> np.ndarray:
        return np.vstack([values.get(step, blank) for step in steps])

    columns = {
        "step": np.broadcast_to(steps[:, None], (len(steps), count)),
        "train_loss": averaged(record.train_loss),
        "grad_norm": averaged(record.grad_norm),
        "loss": evaluated(record.loss),
        "accuracy": evaluated(record.accuracy),
    }
    diverged_step = record.diverged_step
    before_divergence = ((diverged_step == 0) | (steps[:, None] < diverged_step)).T
    rows = _frame({name: values.T[before_divergence] for name, values in columns.items()}, HISTORY)
    return rows.with_columns(trial_ids.gather(before_divergence.nonzero()[0]))


def _frame(columns: dict[str, np.ndarray], schema: pl.Schema) -> pl.DataFrame:
    """NaN, which marks what was not measured, becomes null."""
    return pl.DataFrame(columns, nan_to_null=True).cast({name: schema[name] for name in columns})
