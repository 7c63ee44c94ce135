"""Warnings about weak results, each with the change to the search space that would help."""

from typing import Any

import polars as pl

from explorer.analysis.curves.measures import IS_OPEN
from explorer.analysis.stats.intervals import BINNED, TOO_FEW_SEEDS
from explorer.analysis.stats.resampling import MIN_SEEDS
from explorer.analysis.trials.labels import axis_name
from explorer.analysis.trials.settings import NAMES
from explorer.catalog import CATALOG
from explorer.custom.code.options import CUSTOM
from explorer.text.numbers import setting_text, size_texts
from explorer.text.words import counted, listed

_EXAMPLES = 2


def cautions(curves: pl.DataFrame, axis: str, is_refined: bool = False) -> list[str]:
    """`curves` is the table `sensitivity`, with the columns `is_unsettled` and `first_seeds`."""
    best, at_end = pl.col("best_lr"), pl.col("best_at_end")
    at_end &= pl.col("lrs") > 1
    at_low_end = at_end & (best <= pl.col("lr_min"))
    lower, higher = (
        ("Lower refine.min_lr, or raise refine.max_trials", "Raise refine.max_lr or max_trials")
        if is_refined
        else ("Try lower lrs, or add `refine: true`", "Try higher lrs, or add `refine: true`")
    )
    more = "Add seeds"
    if curves["method_label"].n_unique() > 1:
        more += ", or let `seeds: {min: 5, max: 25}` add them where a comparison is open"
    if "import_name" in curves.columns and not curves["import_name"].null_count():
        lower, higher, more = "Try lower lrs", "Try higher lrs", "Add seeds"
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
        (pl.col("best_loss").is_infinite(), "most seeds diverged at every lr", lower),
        (
            pl.col("is_unsettled"),
            "refinement has not reached its resolution",
            "Run the sweep again, or raise refine.max_trials",
        ),
        (
            pl.col("seeds_disagree") & pl.col("first_seeds").is_null(),
            "the seeds disagree on whether, or over how wide a range, it learns",
            more,
        ),
        (
            pl.col("interval_note") == BINNED,
            "the lrs are binned, so the best lr is a bin's middle, and there are no intervals",
            "For intervals, repeat a grid of lrs with several seeds",
        ),
        (
            pl.col("interval_note") == TOO_FEW_SEEDS,
            "there are too few seeds for intervals",
            f"Use {MIN_SEEDS} seeds or more",
        ),
    ]
    found = outdated(curves)
    for condition, problem, change in kinds:
        if (chosen := curves.filter(condition)).height:
            found.append(f"{on_curves(chosen, curves, axis)}, {problem}. {change}.")
    return found


def on_curves(chosen: pl.DataFrame, curves: pl.DataFrame, axis: str) -> str:
    """Return "On 3 curves (lstm at memory 8; lstm at memory 32; …)", for some of the `curves`."""
    has_tasks = curves["task_label"].n_unique() > 1
    names = [
        f"{row['task_label']}: " * has_tasks + row["method_label"] + place_of(row, curves, axis)
        for row in chosen.head(_EXAMPLES + 1).rows(named=True)
    ]
    return f"On {counted(chosen.height, 'curve')} ({listed(names, _EXAMPLES)})"


def outdated(curves: pl.DataFrame) -> list[str]:
    """A caution if any of these curves was trained before one of its components was revised."""
    names: set[str] = set()
    stale: set[str] = set()
    for kind in (kind for kind in CATALOG if f"{kind}_revision" in curves.columns):
        code = f"{kind}_code_hash"
        groups = curves.group_by(
            name=pl.col(kind) if kind in NAMES else pl.lit(kind),
            is_own=pl.col(code).is_not_null() if code in curves.columns else pl.lit(False),
            revision=f"{kind}_revision",
        ).agg("curve_id")
        for name, is_own, revision, curve_ids in groups.iter_rows():
            entry = CUSTOM.get(kind) if is_own else CATALOG[kind].get(name)
            if entry and isinstance(revision, int) and revision < entry.revision:
                names.add(name)
                stale.update(curve_ids)
    if not names:
        return []
    return [
        f"On {counted(len(stale), 'curve')}, the trials are from an older revision of how Explorer "
        f"trains {', '.join(sorted(names))}, so their numbers may be wrong. Run the sweep again."
    ]


def tuning_cautions(rounds: pl.DataFrame, ended: list[str], by_width: list[str]) -> list[str]:
    """Warn about the table `tuning`, given the studies that ended and those tuned for width."""
    study, width = pl.col("study_id"), pl.col("basin_width")
    is_finished = study.is_in(ended) | (pl.col("round") < pl.col("round").max().over(study))
    kinds = {
        "tuning has not ended, so there is no result yet. Run the sweep again; if every setting "
        "fails, `explorer status` says why": ~study.is_in(ended),
        "a tuned setting failed again and again, so it counted as the worst. The table `tuning` "
        "has its `failed` trials, and `explorer status` says why": (
            (pl.col("failed") > 0) & is_finished
        ),
        "the widest basin in tuning was open, so a wider one may have lost. Widen lr": (
            study.is_in(by_width) & IS_OPEN & (width >= width.max().over(study) - 1e-6)
        ),
    }
    counts = {
        text: rounds.filter(condition)["study_id"].n_unique() for text, condition in kinds.items()
    }
    return [f"On {counted(count, 'curve')}, {text}." for text, count in counts.items() if count]


def place_of(curve: dict[str, Any], curves: pl.DataFrame, axis: str) -> str:
    """Return " at memory 8" for one of the `curves`, which are rows of the table `sensitivity`."""

    def named(column: str) -> str:
        text = size_texts(curves[column].unique()).get(curve[column]) or setting_text(curve[column])
        return f"{axis_name([curve], column)} {text}"

    place = "" if curve[axis] is None else f" at {named(axis)}"
    if axis != "memory" and curve[axis] is None:
        place = f" with no {axis_name([curve], axis)}"
    if axis != "memory" and curve["memory"] is not None:
        place += f" and {named('memory')}"
    return place
