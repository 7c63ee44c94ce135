"""Exports trials as Optuna studies, one for each landscape, for optuna-dashboard."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
import polars as pl
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from explorer.errors import ExplorerError, InputError
from explorer.imports.optuna_storage import explaining_errors
from explorer.store.import_ids import HASH_LENGTH

MAX_TRIALS = 100_000
_KEPT = ("trial_id", "seed", "status", "accuracy", "target_loss", "error", "setting")


def export_studies(trials: pl.DataFrame, url: str) -> pl.DataFrame:
    if trials.height > MAX_TRIALS:
        raise InputError(
            f"Cannot export {trials.height:,} trials. The limit is {MAX_TRIALS:,}, because Optuna "
            "is very slow with more. Choose fewer with --where."
        )
    rows = []
    with explaining_errors(url), _naming_a_full_disk(url):
        storage = optuna.storages.RDBStorage(url)
        for (landscape_id,), own in trials.group_by("landscape_id", maintain_order=True):
            first = own.row(0, named=True)
            is_score = first.get("task_metric_direction") == "maximize"
            # The id at the end of the name identifies a study even if its label has changed.
            tag = f" #{landscape_id[:8]}{landscape_id[HASH_LENGTH:]}"
            name = f"{first['task_label']}: {first['method_label']}"[:400] + tag
            known = [old for old in optuna.get_all_study_names(storage) if old.endswith(tag)]
            study = optuna.create_study(
                storage=storage,
                study_name=known[0] if known else name,
                direction="maximize" if is_score else "minimize",
                load_if_exists=True,
            )
            held = {
                (trial.user_attrs.get("trial_id"), trial.user_attrs.get("status"))
                for trial in study.get_trials(False)
            }
            new = [
                row for row in own.rows(named=True) if (row["trial_id"], row["status"]) not in held
            ]
            axes: dict[str, BaseDistribution] = {
                axis: _distribution(own[axis]) for axis in ("lr", "memory") if own[axis].count()
            }
            study.add_trials(_trial(row, axes, is_score) for row in new)
            rows.append((study.study_name, own.height, len(new)))
    return pl.DataFrame(
        rows, {"study": pl.String, "trials": pl.Int64, "added": pl.Int64}, orient="row"
    )


@contextmanager
def _naming_a_full_disk(url: str) -> Iterator[None]:
    """Report a full disk as such. Optuna's own error would blame invalid data."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise ExplorerError(
                    f"Cannot write {url.removeprefix('sqlite:///')}: {cause}. Nothing is lost. "
                    "Make room on that disk, and run the same command again."
                ) from None
            cause = cause.__cause__ or cause.__context__
        raise


def _distribution(values: pl.Series) -> FloatDistribution:
    ordered = values.sort()
    return FloatDistribution(ordered[0], ordered[-1], log=values.name == "lr")


def _trial(row: dict[str, Any], axes: dict[str, BaseDistribution], is_score: bool) -> FrozenTrial:
    """A diverged trial is exported as complete, with an infinitely bad value."""
    worst = -math.inf if is_score else math.inf
    value = {"completed": row["loss"], "diverged": worst}.get(row["status"])
    return optuna.trial.create_trial(
        state=TrialState.FAIL if value is None else TrialState.COMPLETE,
        value=value,
        params={axis: row[axis] for axis in axes},
        distributions=axes,
        user_attrs={name: row[name] for name in _KEPT if row[name] is not None},
    )
