"""Why nothing was learned: the likely cause of each such curve, and the `--set` that tests it."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import polars as pl

from explorer.analysis.cautions import on_curves
from explorer.analysis.curves.points import median
from explorer.analysis.methods.matching import is_whole_model
from explorer.store import Manifest

Row = Mapping[str, Any]
Diagnosis = tuple[str, list[str]]

# A loss sits on a known plateau if it is within this share of it.
_NEAR = 0.1
# A loss is still falling if the second half of training went this share of the remaining way.
_FALLING = 0.15
_MORE_STEPS, _MORE_LR = 4, 100


def stuck(curves: pl.DataFrame) -> pl.DataFrame:
    """The curves of a method that learned at no memory, or of a memory that no method learned."""
    learned = pl.col("learned")
    is_alone = ~learned.any().over("landscape_id") | ~learned.any().over("task_label", "memory")
    return curves.filter(is_alone & ~learned)


def halfway_losses(trials: pl.LazyFrame, history: pl.LazyFrame) -> pl.DataFrame:
    """Each curve's median held-out loss halfway through training, and its final training loss."""
    step, loss = pl.col("step"), pl.col("loss")
    is_early = loss.is_not_null() & step.is_between(1, step.max() / 2)
    return (
        history.group_by("trial_id")
        .agg(halfway=loss.sort_by(step).filter(is_early.sort_by(step)).last())
        .join(trials.select("trial_id", "curve_id", "train_loss"), on="trial_id")
        .group_by("curve_id")
        .agg(median(pl.col(name)).alias(name) for name in ("halfway", "train_loss"))
        .collect()
    )


def advice(curves: pl.DataFrame, sweep: Manifest, axis: str) -> dict[str, list[str]]:
    """Map a sentence on each cause to its overrides.

    `curves` has the `stuck` rows of `sensitivity`, with `lowest_lr` and the `halfway_losses`.
    """
    ids, changes = defaultdict(list), defaultdict[str, dict[str, str]](dict)
    for curve in curves.sort("memory", "lr_max").iter_rows(named=True):
        if found := _range_of_lrs(curve, sweep) or _training(curve, sweep):
            ids[found[0]].append(curve["curve_id"])
            changes[found[0]] |= {change.partition("=")[0]: change for change in found[1]}
    return {
        f"{on_curves(curves.filter(pl.col('curve_id').is_in(ids[cause])), curves, axis)}, "
        f"nothing was learned{cause}": list(overrides.values())
        for cause, overrides in changes.items()
    }


def _range_of_lrs(curve: Row, sweep: Manifest) -> Diagnosis | None:
    def widened(end: str, lr: float) -> list[str]:
        if isinstance(sweep.source["lr"], Mapping):
            return [f"lr.{end}={lr:.10g}"]
        nearer = math.sqrt(lr * {"min": min, "max": max}[end](sweep.lrs))
        return [f"lr=[{', '.join(f'{rate:.10g}' for rate in sorted([*sweep.lrs, nearer, lr]))}]"]

    lowest, low, high = curve["lowest_lr"], min(sweep.lrs), max(sweep.lrs)
    if low == high and not sweep.refine:
        lrs = ", ".join(f"{low * factor:.10g}" for factor in (0.01, 0.1, 1, 10, 100))
        return ", and only one lr was tried.", [f"lr=[{lrs}]"]
    if sweep.refine and math.isfinite(curve["best_loss"]):  # it has widened the range already
        return None
    if lowest >= high and curve["best_loss"] <= (curve["initial_loss"] or math.inf) and lowest < 10:
        cause = ", and the highest lr did best, so the lrs may be too low."
        return cause, widened("max", high * _MORE_LR)
    # If the loss did not move at a tiny lr, a lower one has nothing to offer.
    if lowest <= low and (curve["best_lr"] or low > 1e-3 or math.isinf(curve["best_loss"])):
        cause = ", and the lowest lr did best, so the lrs may be too high."
        return cause, widened("min", low / _MORE_LR)
    return None


def _training(curve: Row, sweep: Manifest) -> Diagnosis | None:
    if curve["train_loss"] is None:  # every lr diverged, or a user's function trained it
        return None
    best, halfway, target = curve["best_loss"], curve["halfway"], curve["target_loss"]
    longer = _scaled(sweep, "training", "steps", _MORE_STEPS, curve)
    own, has_options = f"architecture.{curve['architecture']}", not is_whole_model(curve)
    pairs = curve["task"] == "associative_recall" and curve.get("task_pairs")
    is_on_plateau = pairs and abs(best - math.log(pairs)) < _NEAR * math.log(pairs)
    if is_on_plateau and has_options and not curve["architecture_convolution"]:
        return (
            ": the loss is stuck at ln(pairs), so the model knows the values but not their keys. "
            "A convolution lets it see a key and its value together.",
            [f"{own}.convolution=4"],
        )
    # Elsewhere the two losses come from the same data, but may score different steps.
    has_own_data = (curve.get("task_test_factor") or 1) > 1 or curve.get("task_content")
    if has_own_data and curve["train_loss"] <= target:
        return (
            " on held-out data, though the training loss reached the target. The model does not "
            "generalise to those data, so more steps are unlikely to help.",
            [],
        )
    is_falling = halfway is not None and halfway - best > _FALLING * (halfway - target)
    # With no evaluation halfway, it may have been falling for all that is known.
    if (is_falling and not is_on_plateau) or halfway is None:
        verb = "was" if is_falling else "may have been"
        return f", but the loss {verb} still falling, so it may need more steps.", longer
    if is_on_plateau or best > (1 - _NEAR) * (curve["baseline_loss"] or math.inf):
        return ": the loss is on a plateau. Plateaus often end suddenly, given more steps.", longer
    size = "parameters" if curve.get("architecture_parameters") else "hidden"
    factor = {"parameters": 4, "hidden": 2}[size]
    return (
        ": the loss fell and then stopped short of the target, so the model may be too small.",
        _scaled(sweep, "architecture", size, factor, curve) if has_options else [],
    )


def _scaled(sweep: Manifest, kind: str, option: str, factor: int, curve: Row) -> list[str]:
    """Multiply an option in each entry for this curve's component. An axis stays an axis."""
    given = sweep.source[kind]
    entries = [
        entry if isinstance(entry, Mapping) else {"name": entry}
        for entry in (given if isinstance(given, list) else [given])
    ]
    name = curve.get(kind)
    own = [i for i, entry in enumerate(entries) if name in (None, entry.get("name"))]
    overrides = []
    for index in own or [0]:
        value = entries[index].get(option) if own else None
        value = curve[f"{kind}_{option}"] if value is None else value
        scaled = (
            [factor * number for number in value] if isinstance(value, list) else factor * value
        )
        place = [str(index)] if own[1:] else [name] * bool(name)
        overrides.append(f"{'.'.join([kind, *place, option])}={json.dumps(scaled)}")
    return overrides
