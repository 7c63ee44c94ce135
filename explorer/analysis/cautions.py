"""What weakens a set of curves, each with the change that would mend it."""

from typing import Any

import polars as pl

from explorer.analysis.resampling import MIN_SEEDS
from explorer.words import counted

_NAMED = 2


def cautions(curves: pl.DataFrame, axis: str, is_refined: bool = False) -> list[str]:
    """`curves` is the table `sensitivity`."""
    best, at_end = pl.col("best_lr"), pl.col("best_at_end")
    at_low_end = at_end & (best <= pl.col("lr_min"))
    lower, higher = (
        ("Lower refine.min_lr, or raise refine.max_trials", "Raise refine.max_lr or max_trials")
        if is_refined
        else ("Try lower lrs, or add `refine: true`", "Try higher lrs, or add `refine: true`")
    )
    if "import_name" in curves.columns and not curves["import_name"].null_count():
        lower, higher = "Try lower lrs", "Try higher lrs"
    kinds = [
        (at_low_end, "the best lr is the lowest tried, so a better one may lie below", lower),
        (
            at_end & ~at_low_end,
            "the best lr is the highest tried, so a better one may lie above",
            higher,
        ),
        (pl.col("basin_low_open"), "the basin is open below, so its width is a lower bound", lower),
        (
            pl.col("basin_high_open"),
            "the basin is open above, so its width is a lower bound",
            higher,
        ),
        (pl.col("best_loss").is_infinite(), "every lr diverged", lower),
        (
            pl.col("seeds_disagree"),
            "the seeds disagree on whether, or over how wide a range, it learns",
            "Add seeds",
        ),
        (
            pl.col("interval_note").is_not_null(),
            "there are too few seeds for intervals",
            f"Use {MIN_SEEDS} seeds or more",
        ),
    ]
    has_tasks = curves["task_label"].n_unique() > 1
    found = []
    for condition, problem, change in kinds:
        if count := (chosen := curves.filter(condition)).height:
            names = [_name(row, axis, has_tasks) for row in chosen.head(_NAMED).rows(named=True)]
            listed = "; ".join([*names, "…"] if count > _NAMED else names)
            found.append(f"On {counted(count, 'curve')} ({listed}), {problem}. {change}.")
    return found


def _name(curve: dict[str, Any], axis: str, with_task: bool) -> str:
    place = "" if curve[axis] is None else f" at {axis} {curve[axis]:g}"
    return f"{curve['task_label']}: " * with_task + curve["method_label"] + place
