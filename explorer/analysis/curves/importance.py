"""The rounds of each tuned curve, and which of the tuned settings mattered."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from explorer.space.adaptive import Range, Tuning

_SCHEMA = {
    "curve_id": pl.String,
    "setting": pl.String,
    "importance": pl.Float64,
    "objective_importance": pl.Float64,
    "objective": pl.String,
    "rounds": pl.Int64,
    "evaluator": pl.String,
}


def capped(name: str) -> pl.Expr:
    """Cap a loss at the initial loss, so that a diverged round counts as an untrained model."""
    return pl.min_horizontal(name, "initial_loss")


def importance(
    rounds: pl.DataFrame, points: pl.DataFrame, plans: Mapping[str, Tuning]
) -> pl.DataFrame:
    """A row for lr and for each tuned setting of each study, under its first round's `curve_id`.

    `rounds` has each round's measures, `study_id` and `resolved`; `points` has their losses.
    """
    from explorer.analysis.curves.studies import importances  # Optuna takes a second to import

    losses = points.drop_nulls("loss").select("curve_id", "lr", capped("loss"))
    by_round = losses.partition_by("curve_id", as_dict=True, include_key=False)
    measured = rounds.drop_nulls("best_loss").with_columns(capped("best_loss"))
    rows = []
    for (study_id,), own in measured.group_by("study_id", maintain_order=True):
        if (plan := plans.get(study_id)) is None:
            continue
        settings = [_setting(text, own["tuned"][0]) for text in own["resolved"]]
        ranges = {name: plan.ranges[name] for name in settings[0]}
        of_objective = importances(ranges, list(zip(settings, own[plan.objective], strict=True)))
        trials = [
            (setting | {"lr": lr}, loss)
            for setting, curve_id in zip(settings, own["curve_id"], strict=True)
            for lr, loss in by_round[curve_id,].iter_rows()
        ]
        lrs = [setting["lr"] for setting, _ in trials]
        ranges = {"lr": Range(min=min(lrs), max=max(lrs), log=True)} | ranges
        of_loss = importances(ranges, trials)
        shared = plan.objective, own.height, "fanova"
        rows += [
            (own["curve_id"][0], name, of_loss.get(name), of_objective.get(name), *shared)
            for name in ranges
        ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _setting(resolved: str, tuned: str) -> dict[str, Any]:
    values = json.loads(resolved)
    return {name.removeprefix("optimizer_"): values[name] for name in tuned.split(", ")}
