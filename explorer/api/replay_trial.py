"""Training one stored trial again, for a close look."""

import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from explorer.catalog.architecture import MOST_ONE_HOT
from explorer.catalog.values import TUNED
from explorer.errors import InputError
from explorer.planning.editions import Editions
from explorer.space import SearchSpace, Trial, load_space
from explorer.store import Store, read_stores

if TYPE_CHECKING:
    from torch import Tensor, nn

    from explorer.training.feed import Batch
    from explorer.training.pack import Pack


class Examples(NamedTuple):
    """Sequences with the batch first. Targets and outputs cover the scored steps."""

    # (batch, time, input) floats. Symbols are one-hot, or (batch, time) ids beyond 16,384 of them
    # and for a model that sets `takes_ids`.
    inputs: "Tensor"
    # (batch, scored) classes, where −1 is not scored, or (batch, scored, output) floats.
    targets: "Tensor"
    # (batch, scored, output): the trained model's logits or predictions.
    outputs: "Tensor"


class _Pair(NamedTuple):
    model: "nn.Module"
    history: pl.DataFrame


class Replay(_Pair):
    """A trained trial, which unpacks as `model, history`.

    `model` is in evaluation mode, and maps (batch, time, input) to (batch, time, output). `history`
    has the columns of that table.
    """

    _pack: "Pack"

    def held_out(self) -> Examples:
        """Return the `inputs` and `targets` behind the trial's loss, with the model's `outputs`."""
        return self._answered(self._pack.feed.held_out())

    def batch(self, step: int) -> Examples:
        """Return the same for a training step, counted from 1, with the final model's outputs."""
        from explorer.training.feed import BLOCK

        steps = self._pack.feed.steps
        if not 1 <= step <= steps:
            raise InputError(f"There is no step {step}. Give one from 1 to {steps:,}.")
        block, index = divmod(step - 1, BLOCK)
        return self._answered([self._pack.feed.block(block)[index]])

    def _answered(self, batches: "Iterable[Batch]") -> Examples:
        import torch

        from explorer.models.layer import one_hot

        parts, symbols = [], self._pack.task.input_size
        for batch in batches:
            given = self._pack.examples(batch, self._pack.seed_of)
            inputs, targets = (tensor[0].transpose(0, 1) for tensor in given)
            if (
                inputs.dim() == 2
                and symbols <= MOST_ONE_HOT
                and self._pack.network.options.has_roles
            ):
                inputs = one_hot(inputs, symbols)
            with torch.no_grad():
                parts.append((inputs, targets, self.model(inputs)[:, -targets.shape[1] :]))
        return Examples(*(torch.cat(column) for column in zip(*parts, strict=True)))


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
    stores = [Store.existing(store)]
    trial, loaded = stored_trial(stores, trial_id, space)
    if trial.curve.script:
        raise InputError(
            "Your own script trained that trial, so Explorer has no model to return. Call it "
            f"with {trial.config(device)}."
        )

    from explorer.execution.rows import rows_of
    from explorer.training.loop import train_and_return_pack

    record, pack = train_and_return_pack([trial], loaded.files, device, "auto")
    again, stored = float(record.final_loss[0]), _row(stores, trial_id)["loss"]
    if stored is not None and not math.isclose(again, stored, rel_tol=0.01):
        logging.getLogger("explorer").warning(
            f"The replay's loss is {again:.4g}, and the stored one {stored:.4g}. Near the edge, "
            "rounding can do that. Otherwise something outside the trial's id has changed."
        )
    history = rows_of([trial], record).tables["history"]
    model = pack.as_module()
    replayed = Replay(model, history.select("trial_id", pl.exclude("trial_id")))
    replayed._pack = pack
    return replayed


def stored_trial(
    stores: Sequence[Store], trial_id: str, space: str | Path | Mapping[str, Any] | None = None
) -> tuple[Trial, SearchSpace]:
    """Rebuild a trial from `space`, or else from the search space in its sweep's manifest."""
    row = _row(stores, trial_id)
    if row["role"] == "import":
        raise InputError("That trial was imported, so Explorer does not know how to train it.")
    if space is not None:
        loaded = load_space(space)
    else:
        manifests = (manifest for store in stores for manifest in store.manifests)
        if (
            manifest := next(
                (manifest for manifest in manifests if manifest.sweep_id == row["sweep_id"]), None
            )
        ) is None:
            raise InputError(
                "The store has lost that trial's manifest. Give its search space as space=."
            )
        loaded = load_space(manifest.source, folder=Path(manifest.folder or "."))
    loaded = read_stores(stores, lambda opened: Editions(loaded, opened).space)
    return _trial_in(loaded, row), loaded


def _row(stores: Sequence[Store], trial_id: str) -> dict[str, Any]:
    def find(opened: list[Store]) -> pl.DataFrame:
        return pl.concat(store.trials().filter(trial_id=trial_id) for store in opened).collect()

    if (found := read_stores(stores, find)).is_empty():
        name = stores[0].folder.name
        raise InputError(f"{name} has no trial {trial_id!r}. Give a whole trial_id.")
    return found.row(0, named=True)


def _trial_in(space: SearchSpace, row: dict[str, Any]) -> Trial:
    options, resolved = json.loads(row["options"]), json.loads(row["resolved"])
    for curve in space.curves():
        curve = curve.in_round(row["round"]) if row["role"] == "tune" and curve.study else curve
        if curve.id == row["curve_id"]:
            tuned = {
                name.removeprefix("optimizer_"): value
                for name, value in resolved.items()
                if options.get(name) == TUNED
            }
            return Trial(curve.tuned_to(tuned), row["lr"], row["seed"])
    raise InputError(
        "The search space no longer gives that trial: its code or data has been edited, or a "
        "component revised. Restore them, or give a search space that names the old ones as space=."
    )
