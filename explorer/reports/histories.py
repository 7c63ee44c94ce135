"""Training curves: each seed's behind a cell of a heat map, and their medians at the best lrs."""

import math
import re

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.curves.points import median
from explorer.catalog.inert import is_script
from explorer.reports.limits import evenly_spaced
from explorer.reports.sections import Row, Section, grouped

_MOST_SEEDS, MOST_METRICS = 7, 12
_LIKE_A_KEY = re.compile(r"[^_]{20}|(?=[^_]*\d)[^_]{12}")
# Limits on the logged steps that are kept for one trial, and for the whole page.
_MOST_STEPS, _FEWEST_STEPS, _PAGE_STEPS = 60, 8, 1_200_000


def training_curves(tables: Tables, sections: list[Section]) -> pl.DataFrame:
    """Return a row for each line: its section, cell and metric, and its steps and values.

    The values are in `loss`. The training loss has an empty `metric`. Every seed that diverged
    has its rows, and so do the first few of the others.
    """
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
            initial=_rounded("initial_loss"),
            final=_rounded("loss"),
            target=_rounded("target_loss"),
        )
        .join(cells, on=["curve_id", "lr"])
        .filter(
            (pl.col("status") == "diverged")
            | (pl.col("seed").rank("ordinal").over("cell", "status") <= _MOST_SEEDS)
        )
        .collect()
    )
    most = min(max(_PAGE_STEPS // max(trials.height, 1), _FEWEST_STEPS), _MOST_STEPS)
    if any(is_script(curve.measures) for section in sections for curve in section.curves):
        values = _lines_of_scripts(tables, trials, most)
    else:
        history = tables.history_of(trials.lazy(), steps=_steps(sections, most))
        loss = pl.coalesce("train_loss", "loss").cast(pl.Float64)
        values = history.select("trial_id", "step", metric=pl.lit(""), loss=loss)
    logged = (
        values.filter(pl.col("loss").is_finite())
        .sort("step")
        .group_by("trial_id", "metric")
        .agg("step", _rounded("loss"))
    )
    return (
        trials.lazy()
        .join(logged, on="trial_id", how="left")
        .filter(pl.col("step").is_not_null() | pl.col("diverged_step").is_not_null())
        .with_columns(pl.col("step", "loss").fill_null([]), pl.col("metric").fill_null(""))
        .sort("cell", "metric", "seed")
        .select(
            *("section", "cell", "metric", "seed", "status", "diverged_step", "final", "target"),
            *("initial", "step", "loss"),
        )
        .collect()
    )


def at_best_lrs(tables: Tables, section: Section) -> dict[str, list[Row]]:
    """For each `curve_id`, the median, lowest and highest loss over seeds at each logged step.

    A curve with no best lr is shown at the lr with its lowest loss. A seed that has diverged counts
    as the worst from then on, and the line ends where most have.
    """
    best = [
        (curve.measures["curve_id"], min(points, key=lambda own: section.sign * own["loss"])["lr"])
        for curve in section.curves
        if (points := [point for point in curve.points if point["loss"] is not None])
    ]
    chosen = pl.LazyFrame(best, {"curve_id": pl.String, "lr": pl.Float64}, orient="row")
    trials = (
        tables.trials.filter(pl.col("status") != "failed", pl.col("role") != "import")
        .select("trial_id", "written_at", "curve_id", "lr", "diverged_step")
        .join(chosen, on=["curve_id", "lr"])
        .collect()
        .lazy()
    )
    is_training = pl.col("train_loss").count().over("curve_id") > 0
    logged = (
        tables.history_of(trials)
        .join(trials.select("trial_id", "curve_id"), on="trial_id")
        .select(
            *("curve_id", "trial_id", "step"),
            loss=pl.when(is_training).then("train_loss").otherwise("loss").cast(pl.Float64),
            is_training=is_training,
        )
        .filter(pl.col("loss").is_finite())
    )
    is_lost = pl.col("loss").is_null() & (pl.col("step") >= pl.col("diverged_step"))
    worst = pl.when("is_training").then(math.inf).otherwise(section.sign * math.inf)
    loss = pl.when(is_lost).then(worst).otherwise("loss")
    steps = (
        logged.select("curve_id", "step", "is_training")
        .unique()
        .join(trials, on="curve_id")
        .join(logged.drop("is_training"), on=["curve_id", "trial_id", "step"], how="left")
        .group_by("curve_id", "lr", "step", "is_training")
        .agg(loss=median(loss), lowest=loss.min(), highest=loss.max())
        .filter(pl.col("loss").is_finite())
        .sort("curve_id", "step")
    )
    return dict(grouped(steps.collect().iter_rows(named=True), lambda row: row["curve_id"]))


def _lines_of_scripts(tables: Tables, trials: pl.DataFrame, most: int) -> pl.LazyFrame:
    """A script logs each metric at steps of its own, so each is thinned by itself."""
    has_both = pl.col("train_loss").count().over("trial_id") > 0
    lines = {
        "": pl.when(has_both).then("train_loss").otherwise("loss"),
        "held-out loss": pl.when(has_both).then("loss"),
    }
    # A name is made of what the script printed, which could be a key.
    names = (name for name in tables.metric_names if not _LIKE_A_KEY.search(name))
    further = "accuracy", "grad_norm", *(f"metric_{name}" for name in names)
    lines |= {name: pl.col(name) for name in further}
    wide = (
        tables.with_metrics(tables.history_of(trials.lazy()))
        .select("trial_id", "step", *(line.alias(name) for name, line in lines.items()))
        .collect()
    )
    shown = [name for name in lines if not name or wide[name].count()][:MOST_METRICS]
    most = max(min(most, _PAGE_STEPS // max(trials.height * len(shown), 1)), _FEWEST_STEPS)
    place, last = pl.int_range(pl.len()), pl.len().cast(pl.Int64) - 1
    is_kept = (place % (last // most + 1) == 0) | (place == last)
    return (
        wide.lazy()
        .cast(dict.fromkeys(shown, pl.Float64))
        .unpivot(shown, index=["trial_id", "step"], variable_name="metric", value_name="loss")
        .drop_nulls("loss")
        .sort("step")
        .filter(is_kept.over("trial_id", "metric"))
    )


def _rounded(name: str) -> pl.Expr:
    """Round to four digits. A float64 would be written to JSON with many more."""
    return pl.col(name).round_sig_figs(4).cast(pl.Float32)


def _steps(sections: list[Section], most: int) -> list[int]:
    schedules = {
        (curve.measures["training_steps"], curve.measures["training_log_every"])
        for section in sections
        for curve in section.curves
        if curve.measures.get("training_log_every")
    }
    chosen = (evenly_spaced([*range(0, steps, every), steps], most) for steps, every in schedules)
    return sorted({step for steps in chosen for step in steps})
