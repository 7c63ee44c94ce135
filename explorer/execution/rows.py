"""Converting a pack's measurements into rows of the store's tables."""

import json
import socket
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from explorer import catalog
from explorer.custom.code.loading import files_read_by
from explorer.errors import SAW_AHEAD
from explorer.execution.scripts.outcome import Outcome
from explorer.execution.scripts.output import LOGGED, RESULTS
from explorer.execution.scripts.worker import Allowance, run_script
from explorer.space import Curve, Trial
from explorer.store.manifest import installed_versions
from explorer.store.rows import Rows
from explorer.store.schema import HISTORY, PROBES, TRIALS
from explorer.training import Record
from explorer.training.recovery import train_with_recovery


def train_to_rows(
    pack: Sequence[Trial],
    files: Mapping[str, bytes],
    device: str,
    kernels: str,
    allowed: Allowance | None = None,
) -> tuple[list[Rows], set[str]]:
    """A worker's whole job: train a pack, and return its rows and the notes for the user."""
    rows, notes = [], set[str]()
    if pack[0].curve.script:
        assert allowed
        outcomes = [(trial, run_script(trial, files, device, allowed)) for trial in pack]
        notes = {note for _, outcome in outcomes for note in outcome.notes}
        return [_script_rows(*pair, device) for pair in outcomes], notes
    codes = [part.user_code for part in pack[0].curve.own_parts]
    for trials, outcome in train_with_recovery(pack, files, device, kernels):
        reads = {code.hash: files_read_by(code) for code in codes}
        rows += [replace(part, reads=reads) for part in _without_leaks(trials, outcome)]
        notes.update(() if isinstance(outcome, str) else outcome.notes)
    return rows, notes


def _without_leaks(trials: Sequence[Trial], outcome: Record | str) -> list[Rows]:
    """The pack's rows, with a failure in the place of each trial that may have seen its answers."""
    rows = rows_of(trials, outcome)
    if isinstance(outcome, str) or trials[0].probe_request.stored:
        return [rows]
    leaks = [trials[index] for index in outcome.saw_ahead if not outcome.diverged_step[index]]
    if not leaks:
        return [rows]
    error = (
        f"Once trained, {trials[0].curve.architecture.name} {SAW_AHEAD}: its outputs change with "
        "later inputs, so its loss does not count. Check for a mask that is finite or missing, "
        "padding on both sides, or a mean over a whole chunk."
    )
    is_kept = ~pl.col("trial_id").is_in([trial.id for trial in leaks])
    kept = {name: table.filter(is_kept) for name, table in rows.tables.items()}
    others = replace(rows, tables=kept, statuses=Counter(kept["trials"]["status"]))
    return [*[others] * bool(others.statuses), rows_of(leaks, error)]


def rows_of(trials: Sequence[Trial], outcome: Record | str) -> Rows:
    """Return the rows for a trained pack, or for one that failed with this error."""
    stored = trials[0].probe_request.stored
    if isinstance(outcome, str):
        failed = _settings(trials).with_columns(status=pl.lit("failed"), error=pl.lit(outcome))
        return Rows({} if stored else {"trials": failed}, Counter(failed=len(trials)), outcome)
    settings = _settings(trials, outcome.hidden, outcome.own_convolution)
    tables = {}
    if trials[0].probe_request.probes:
        tables["probes"] = _probes(trials, settings["trial_id"], outcome)
    if stored:
        return Rows(tables, Counter(probed=len(trials)), too_many=outcome.too_many)
    tables["trials"] = settings.hstack(_results(outcome))
    tables["history"] = _history(settings["trial_id"], outcome, trials[0].curve.training.log_every)
    return Rows(tables, Counter(tables["trials"]["status"]), too_many=outcome.too_many)


def _script_rows(trial: Trial, outcome: Outcome, device: str) -> Rows:
    logs = {"logs": pl.DataFrame({"trial_id": [trial.id], "text": [outcome.log]})}
    logs, reads = (
        logs if outcome.log else {},
        {trial.curve.own_parts[0].user_code.hash: outcome.reads},
    )
    if outcome.error:
        failed = rows_of([trial], outcome.error)
        return replace(failed, tables=failed.tables | logs, reads=reads)
    status = "completed" if np.isfinite(outcome.numbers["loss"]) else "diverged"
    numbers = {key: outcome.numbers.get(key, np.nan) for key in RESULTS}
    if status == "diverged":
        numbers |= dict.fromkeys(("loss", "accuracy", "train_loss"), np.nan)
    target, losses = numbers["target_loss"], outcome.series.get("loss", ())
    own = {
        "status": status,
        "device": device,
        "node": socket.gethostname(),
        "seconds": outcome.seconds,
        "further_metrics": _further(outcome.numbers, RESULTS),
        "steps_to_target": next((step for step, loss in losses if loss <= target), None),
        "diverged_step": outcome.diverged_step if status == "diverged" else None,
    }
    results = _frame({key: np.array([value]) for key, value in numbers.items()}, TRIALS)
    row = results.hstack(pl.DataFrame([own], {name: TRIALS[name] for name in own}))
    tables = {"trials": _settings([trial]).hstack(row), "history": _logged(trial, outcome)}
    return Rows(tables | logs, Counter([status]), reads=reads)


def _logged(trial: Trial, outcome: Outcome) -> pl.DataFrame:
    steps: dict[int, dict[str, float]] = defaultdict(dict)
    for name, points in outcome.series.items():
        for step, value in points:
            steps[step] |= {name: value} if np.isfinite(value) else {}
    rows = [
        (trial.id, step, *map(values.get, LOGGED), _further(values, LOGGED))
        for step, values in sorted(steps.items())
    ]
    names = "trial_id", "step", *LOGGED, "further_metrics"
    return pl.DataFrame(rows, {name: HISTORY[name] for name in names}, orient="row")


def _further(numbers: Mapping[str, float], own_columns: Sequence[str]) -> str | None:
    """The metrics that have no column of their own, as JSON, which has no NaN."""
    further = {
        name: value if np.isfinite(value) else None
        for name, value in numbers.items()
        if name not in own_columns
    }
    return json.dumps(further) if further else None


def _settings(
    trials: Sequence[Trial], hidden: int | None = None, filter_width: int = 0
) -> pl.DataFrame:
    curves = {trial.curve.id: trial.curve for trial in trials}
    described = pl.DataFrame(
        [_describe(curve, hidden, filter_width) for curve in curves.values()],
        schema_overrides={"memory": pl.Float64, "study_id": pl.String},
    )
    own = {
        "trial_id": [trial.id for trial in trials],
        "curve_id": [trial.curve.id for trial in trials],
        "lr": [trial.lr for trial in trials],
        "seed": [trial.seed for trial in trials],
        "role": [trial.role for trial in trials],
        "round": pl.Series([trial.round or trial.curve.round for trial in trials], dtype=pl.Int64),
    }
    return pl.DataFrame(own).join(described, on="curve_id", maintain_order="left")


def _describe(curve: Curve, hidden: int | None, filter_width: int) -> dict[str, Any]:
    resolved = curve.automatic_options()
    if filter_width:
        resolved["architecture_own_convolution"] = filter_width
    if curve.architecture.parameters is not None:
        resolved["architecture_hidden"] = hidden
    return {
        "curve_id": curve.id,
        "landscape_id": curve.landscape_id,
        "task": curve.task.name,
        "architecture": curve.architecture.name,
        "optimizer": curve.optimizer.name,
        "memory": curve.memory,
        "options": json.dumps(curve.options()),
        "resolved": json.dumps(resolved),
        "versions": _versions(),
        "study_id": curve.study_id,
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
        state_size=pl.lit(record.state_size, pl.Int64),
        seconds=record.seconds / len(diverged),
        device=pl.lit(record.device),
        kernels=pl.lit(record.kernels),
        node=pl.lit(socket.gethostname()),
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


def _probes(trials: Sequence[Trial], trial_ids: pl.Series, record: Record) -> pl.DataFrame:
    """A diverged trial gets one empty row for the end stage, so that it is not probed again."""
    diverged, steps = record.diverged_step > 0, len(record.train_loss)
    names = "probe", "revision", "step", "quantity", "part", "position"
    kinds: list[tuple[Any, ...]] = []
    columns, values = [], []
    for probe, stage in trials[0].probe_request.probes:
        step = steps if stage == "end" else 0
        key, blank = (probe, catalog.PROBES[probe].revision, step), diverged & (step > 0)
        for reading in record.readings.get((probe, step), ()):
            kinds.append((*key, reading.quantity, reading.part, reading.position))
            columns.append(np.flatnonzero(~blank))
            values.append(reading.values[~blank])
        kinds.append((*key, None, None, None))
        columns.append(np.flatnonzero(blank))
        values.append(np.full(blank.sum(), np.nan))
    described = pl.DataFrame(kinds, {name: PROBES[name] for name in names}, orient="row")
    repeated = described[np.repeat(np.arange(len(kinds)), [len(column) for column in columns])]
    value = pl.Series("value", np.concatenate(values), nan_to_null=True)
    return repeated.with_columns(value, trial_ids.gather(np.concatenate(columns)))


def _frame(columns: dict[str, np.ndarray], schema: pl.Schema) -> pl.DataFrame:
    """NaN, which marks what was not measured, becomes null."""
    return pl.DataFrame(columns, nan_to_null=True).cast({name: schema[name] for name in columns})
