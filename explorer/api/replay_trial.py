"""Training one stored trial again, for a close look."""

import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from explorer.catalog.values import TUNED
from explorer.errors import InputError
from explorer.space import SearchSpace, Trial, load_space
from explorer.store import Store, read_stores

if TYPE_CHECKING:
    from torch import nn


class Replay(NamedTuple):
    # The trained model, in evaluation mode. It maps (batch, time, input) to (batch, time, output).
    model: "nn.Module"
    # The columns of the table `history`.
    history: pl.DataFrame


def replay(
    store: str | Path,
    trial_id: str,
    *,
    space: str | Path | Mapping[str, Any] | None = None,
    device: str = "cpu",
) -> Replay:
    """Train a stored trial again in this process. Nothing is written.

    This imports the classes that the trial's search space names, so replay only stores you trust.

    Args:
        trial_id: the trial's id in the table `trials`.
        space: the trial's search space. It is needed only if its code or data files have moved.
        device: a torch device.
    """
    opened = Store.existing(store)
    found = read_stores([opened], lambda it: it[0].trials().filter(trial_id=trial_id).collect())
    if found.is_empty():
        raise InputError(f"{opened.folder.name} has no trial {trial_id!r}. Give a whole trial_id.")
    row = found.row(0, named=True)
    if row["role"] == "import":
        raise InputError("That trial was imported, so Explorer does not know how to train it.")
    if space is not None:
        loaded = load_space(space)
    else:
        manifest = next((it for it in opened.manifests if it.sweep_id == row["sweep_id"]), None)
        if manifest is None:
            raise InputError(
                "The store has lost that trial's manifest. Give its search space as space=."
            )
        loaded = load_space(manifest.source, folder=Path(manifest.folder or "."))
    trial = _trial_in(loaded, row)

    from explorer.execution.rows import rows_of
    from explorer.training.loop import train_and_return_pack

    record, pack = train_and_return_pack([trial], loaded.files, device, "auto")
    again, stored = float(record.final_loss[0]), row["loss"]
    if stored is not None and not math.isclose(again, stored, rel_tol=0.01):
        logging.getLogger("explorer").warning(
            f"The replay's loss is {again:.4g}, and the stored one {stored:.4g}. Near the edge, "
            "rounding can do that. Otherwise something outside the trial's id has changed."
        )
    history = rows_of([trial], record).tables["history"]
    model = pack.as_module()
    return Replay(model, history.select("trial_id", pl.exclude("trial_id")))


def _trial_in(space: SearchSpace, row: dict[str, Any]) -> Trial:
    options, resolved = json.loads(row["options"]), json.loads(row["resolved"])
    for curve in space.curves():
        curve = curve.in_round(row["round"]) if row["role"] == "tune" and curve.study else curve
        if curve.id == row["curve_id"]:
            tuned = {
                name.removeprefix("optimizer_"): value
                for name, value in resolved.items()
                if options[name] == TUNED
            }
            return Trial(curve.tuned_to(tuned), row["lr"], row["seed"])
    raise InputError(
        "The search space no longer gives that trial: its code or data has been edited, or a "
        "component revised. Restore them, or give a search space that names the old ones as space=."
    )
