"""The median training curve of each method at its best lr, with the seeds' band."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from explorer.analysis import Tables
from explorer.reports.limits import evenly_spaced
from explorer.reports.sections import Row, Section, grouped

_MOST_STEPS = 40


class BestHistories(NamedTuple):
    # For each `curve_id`, rows of `step`, `lr`, the median `loss`, `lowest` and `highest`.
    lines: dict[str, list[Row]]
    # Whether all the lines are of the training loss. Otherwise all are of the held-out one.
    is_training: bool


def at_best_lrs(tables: Tables, section: Section) -> BestHistories:
    """A curve with no best lr is shown at the lr with its lowest loss."""
    best = [
        (curve.measures["curve_id"], min(points, key=lambda own: section.sign * own["loss"])["lr"])
        for curve in section.curves
        if (points := [point for point in curve.points if point["loss"] is not None])
    ]
    chosen = pl.LazyFrame(best, {"curve_id": pl.String, "lr": pl.Float64}, orient="row")
    trials = (
        tables.trials.filter(pl.col("status") != "failed", pl.col("role") != "import")
        .select("trial_id", "written_at", "curve_id", "lr", "status", "diverged_step")
        .join(chosen, on=["curve_id", "lr"])
        .collect()
    )
    history = tables.history_of(trials.lazy()).select("trial_id", "step", "train_loss", "loss")
    logged = history.collect().join(trials.select("trial_id", "curve_id"), on="trial_id")
    # The two losses are not comparable, so the chart takes the one that more curves have.
    name = max(["train_loss", "loss"], key=lambda it: logged.drop_nulls(it)["curve_id"].n_unique())
    series = logged.filter(pl.col(name).is_finite()).sort("step").group_by("trial_id")
    seeds = trials.join(series.agg("step", loss=name), on="trial_id", how="left")
    is_training = name == "train_loss"
    worst = math.inf if is_training else section.sign * math.inf
    by_curve = grouped(seeds.iter_rows(named=True), lambda seed: seed["curve_id"])
    lines = {key: line for key, own in by_curve.items() if (line := _line(own, worst))}
    return BestHistories(lines, is_training)


def _line(seeds: list[Row], worst: float) -> list[Row]:
    """The line ends where most seeds have ended or diverged."""
    ends = sorted(seed["step"][-1] for seed in seeds if seed["step"])
    logged = {step for seed in seeds for step in seed["step"] or () if step <= ends[len(ends) // 2]}
    steps = np.array(evenly_spaced(sorted(logged), _MOST_STEPS))
    losses = np.array([_at_steps(seed, steps, worst) for seed in seeds])
    ranges = zip(np.nanmedian(losses, 0), np.nanmin(losses, 0), np.nanmax(losses, 0), strict=True)
    return [
        {"step": step, "lr": seeds[0]["lr"], "loss": loss, "lowest": lowest, "highest": highest}
        for step, (loss, lowest, highest) in zip(steps.tolist(), ranges, strict=True)
        if math.isfinite(loss)
    ]


def _at_steps(seed: Row, steps: np.ndarray, worst: float) -> np.ndarray:
    """Seeds may log at different steps, so each is interpolated.

    One that stopped early keeps its last loss, and one that diverged is the worst from then on.
    """
    logged = seed["step"]
    losses = np.interp(steps, logged, seed["loss"]) if logged else np.full(len(steps), np.nan)
    if seed["status"] == "diverged":
        losses[steps >= (seed["diverged_step"] or (logged[-1] + 1 if logged else 0))] = worst
    return losses
