"""What weakens a set of curves, each with the change that would mend it."""

from typing import Any

import polars as pl

from explorer.analysis.labels import axis_name
from explorer.analysis.resampling import MIN_SEEDS
from explorer.words import counted

_NAMED = 2


def cautions(curves: pl.DataFrame, axis: str, is_refined: bool = False) -> list[str]:
    """`curves` is the table `sensitivity`, with `is_unsettled`."""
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
            pl.col("is_unsettled"),
            "refinement has not reached its resolution",
            "Run the sweep again, or raise refine.max_trials",
        ),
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


def tuning_cautions(rounds: pl.DataFrame, won: list[str], by_width: list[str]) -> list[str]:
    """`rounds` is the table `tuning`. The lists are of studies: finished, and tuned for width."""
    study, width = pl.col("study_id"), pl.col("basin_width")
    is_open = pl.col("basin_low_open") | pl.col("basin_high_open")
    kinds = {
        "tuning has not ended, so there is no result yet. Run the sweep again; if a setting always "
        "fails, narrow its range": ~study.is_in(won),
        "the widest basin in tuning was open, so a wider one may have lost. Widen lr": (
            study.is_in(by_width) & is_open & (width >= width.max().over(study) - 1e-6)
        ),
    }
    counts = {text: rounds.filter(it)["study_id"].n_unique() for text, it in kinds.items()}
    return [f"On {counted(count, 'curve')}, {text}." for text, count in counts.items() if count]


def _name(curve: dict[str, Any], axis: str, with_task: bool) -> str:
    place = "" if curve[axis] is None else f" at {axis_name([curve], axis)} {curve[axis]:g}"
    return f"{curve['task_label']}: " * with_task + curve["method_label"] + place
