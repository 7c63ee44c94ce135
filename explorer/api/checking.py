"""`predict --check`: training at the advised lr, to see whether it learns."""

import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.curves.points import counted_loss, median
from explorer.api.replay_trial import stored_trial
from explorer.catalog import SettingError
from explorer.errors import InputError
from explorer.execution.resources import Resources
from explorer.execution.rows import train_to_rows
from explorer.execution.scripts.worker import Allowance, end_scripts
from explorer.machine import local_gpus
from explorer.space import Curve, Trial
from explorer.training.process import one_thread

_SCHEMA = {
    "landscape_id": pl.String,
    "check_learned": pl.Boolean,
    "check_loss": pl.Float64,
    "check_share_learned": pl.Float64,
    "check_note": pl.String,
}
_MOST_SEEDS = 5


def checked(advice: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """Add the result of training each advised lr in this process, on the landscape's own seeds.

    Nothing is stored: a curve of one lr would count as a basin of no width.
    """
    device, rows = Resources().choose_device(local_gpus()), []
    try:
        with one_thread():
            for row in advice.drop_nulls("lr").iter_rows(named=True):
                rows.append({"landscape_id": row["landscape_id"]} | _check(row, tables, device))
    finally:
        end_scripts()
    found = pl.DataFrame(rows, _SCHEMA)
    return advice.join(found, on="landscape_id", how="left", maintain_order="left")


def _check(row: dict[str, Any], tables: Tables, device: str) -> dict[str, Any]:
    axis, at = tables.axis, row[tables.axis]
    own = tables.trials.filter(pl.col("role") != "tune", landscape_id=row["landscape_id"]).collect()
    # A tuned optimizer keeps the values that won at the nearest memory.
    nearest = own.sort((pl.col(axis) / at).log().abs(), "trial_id").row(0, named=True)
    try:
        trial, space = stored_trial(tables.stores, nearest["trial_id"])
        curve = _moved(trial.curve, axis, at)
    except (InputError, SettingError) as error:
        return {"check_note": f"Not checked: {error}"}
    logging.getLogger("explorer").warning(f"Training {row['method_label']} at lr {row['lr']:.2g}.")
    pack = [Trial(curve, row["lr"], seed) for seed in space.seeds[:_MOST_SEEDS]]
    with TemporaryDirectory() as scratch:
        allowed = Allowance(str(Path(scratch, "trial_folders")))
        parts, _ = train_to_rows(pack, space.files, device, "auto", allowed)
    if cause := next((part.error for part in parts if part.error), None):
        return {"check_note": f"The check failed: {cause}"}
    results = pl.concat(part.tables["trials"] for part in parts)
    given = tables.target if tables.target is not None else row.get("task_target")
    target = pl.col("target_loss").median() if given is None else pl.lit(given)
    found = results.select(
        check_loss=median(counted_loss()),
        check_learned=median(counted_loss()) <= target,
        check_share_learned=(counted_loss() <= target).mean(),
    ).row(0, named=True)
    is_known = found["check_learned"] is not None
    return found if is_known else found | {"check_note": "There is no target. Give --target."}


def _moved(curve: Curve, axis: str, at: float) -> Curve:
    """The same curve at another memory, or at another value of an option."""
    if axis == "memory":
        curve.task.check_memory(at)
        curve = replace(curve, memory=at)
    for part in curve.components:
        if axis in part.columns():
            option, value = axis.partition("_")[2], part.columns()[axis]
            if isinstance(value, int) and not float(at).is_integer():
                raise SettingError(option, f"{axis} takes whole numbers, and {at:g} is not one.")
            changed: Any = part.with_options({option: int(at) if isinstance(value, int) else at})
            changed.check()
            curve = replace(curve, **{part.kind: changed})
    curve.resolved().architecture.check()
    return curve
