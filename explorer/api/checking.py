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


def checked(advice: pl.DataFrame, axes: list[str], tables: Tables) -> pl.DataFrame:
    """Add the result of training each advised lr in this process, on the landscape's own seeds.

    Nothing is stored: a curve of one lr would count as a basin of no width.
    """
    device, rows = Resources().choose_device(local_gpus()), []
    try:
        with one_thread():
            for row in advice.drop_nulls("lr").iter_rows(named=True):
                result = _check(row, axes, tables, device)
                rows.append({"landscape_id": row["landscape_id"]} | result)
    finally:
        end_scripts()
    found = pl.DataFrame(rows, _SCHEMA)
    return advice.join(found, on="landscape_id", how="left", maintain_order="left")


def _check(row: dict[str, Any], axes: list[str], tables: Tables, device: str) -> dict[str, Any]:
    # A tuned setting that has no law keeps the value that won on the nearest curve.
    nearest = tables.trials.filter(curve_id=row["nearest_curve_id"]).select(pl.min("trial_id"))
    tuned = [name for name in row["tuned"].split(", ") if row.get(name) is not None]
    try:
        trial, space = stored_trial(tables.stores, nearest.collect().item())
        curve = _moved(trial.curve, {name: row[name] for name in axes}, {n: row[n] for n in tuned})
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


def _moved(curve: Curve, place: dict[str, float], tuned: dict[str, float]) -> Curve:
    """The same curve at other values of the memory or of options. Tuned ones may be rounded."""
    at = place | tuned
    if "memory" in at:
        curve = replace(curve, memory=at["memory"])
    for part in curve.components:
        options = {}
        for name in at.keys() & part.columns().keys():
            option, is_whole = name.partition("_")[2], isinstance(part.columns()[name], int)
            if is_whole and name in place and not at[name].is_integer():
                raise SettingError(
                    option, f"{name} takes whole numbers, and {at[name]:g} is not one."
                )
            options[option] = round(at[name]) if is_whole else at[name]
        if options:
            changed: Any = part.with_options(options)
            changed.check()
            curve = replace(curve, **{part.kind: changed})
    if curve.memory is not None:
        curve.task.check_memory(curve.memory)
    curve.resolved().architecture.check()
    return curve
