"""Training curves: each seed's, behind the cells of the heat maps."""

import re

import polars as pl

from explorer.analysis import Tables
from explorer.catalog.inert import is_script
from explorer.reports.limits import evenly_spaced
from explorer.reports.sections import Section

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
