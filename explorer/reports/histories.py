"""The training curves that the page shows when a cell of a heat map is clicked."""

import polars as pl

from explorer.analysis import Tables
from explorer.reports.limits import evenly_spaced
from explorer.reports.sections import Section

MOST_SEEDS = 7
# Limits on the logged steps that are kept for one trial, and for the whole page.
_MOST_STEPS, _FEWEST_STEPS, _PAGE_STEPS = 60, 8, 1_200_000


def training_curves(tables: Tables, sections: list[Section]) -> pl.DataFrame:
    """Return a row for each logged trial: its section, its cell, and its steps and losses."""
    cells = pl.LazyFrame(
        [
            (index, curve.cell(point), point["curve_id"], point["lr"])
            for index, section in enumerate(sections)
            for curve in section.curves
            for point in curve.points
        ],
        {"section": pl.Int64, "cell": pl.String, "curve_id": pl.String, "lr": pl.Float64},
        orient="row",
    )
    trials = (
        tables.trials.filter(pl.col("status") != "failed", pl.col("role") != "import")
        .select(
            *("trial_id", "written_at", "curve_id", "lr", "seed", "status", "diverged_step"),
            final=_rounded("loss"),
            target=_rounded("target_loss"),
        )
        .join(cells, on=["curve_id", "lr"])
        .filter(pl.col("seed").rank("ordinal").over("cell") <= MOST_SEEDS)
        .collect()
    )
    most = min(max(_PAGE_STEPS // max(trials.height, 1), _FEWEST_STEPS), _MOST_STEPS)
    loss = pl.coalesce("train_loss", "loss").cast(pl.Float64)
    logged = (
        tables.history_of(trials.lazy(), steps=_steps(sections, most))
        .select("trial_id", "step", loss=loss)
        .filter(pl.col("loss").is_finite())
        .sort("step")
        .group_by("trial_id")
        .agg("step", _rounded("loss"))
    )
    return (
        trials.lazy()
        .join(logged, on="trial_id", how="left")
        .filter(pl.col("step").is_not_null() | pl.col("diverged_step").is_not_null())
        .with_columns(pl.col("step", "loss").fill_null([]))
        .sort("cell", "seed")
        .select(
            "section", "cell", "seed", "status", "diverged_step", "final", "target", "step", "loss"
        )
        .collect()
    )


def _rounded(name: str) -> pl.Expr:
    """Round to three digits. A float64 would be written to JSON with many more."""
    return pl.col(name).round_sig_figs(3).cast(pl.Float32)


def _steps(sections: list[Section], most: int) -> list[int]:
    schedules = {
        (curve.measures["training_steps"], curve.measures["training_log_every"])
        for section in sections
        for curve in section.curves
        if curve.measures.get("training_log_every")
    }
    chosen = (evenly_spaced([*range(0, steps, every), steps], most) for steps, every in schedules)
    return sorted({step for steps in chosen for step in steps})
