"""The short tables that end a sweep."""

from typing import Any

import polars as pl

from explorer.analysis.methods.standings import leader_sentence
from explorer.analysis.trials.labels import LABELS, axis_name, grows_harder
from explorer.cli.output import as_table, table_text
from explorer.text.words import printable

MAX_ROWS = 24


def print_findings(curves: pl.DataFrame, landscapes: pl.DataFrame, axis: str) -> None:
    labels = [
        name
        for name in LABELS[:-1]
        if landscapes[name].n_unique() > 1
        or (name in ("architecture_label", "optimizer_label") and any(landscapes[name]))
    ]
    has_memories = axis != "memory" and landscapes["memory"].n_unique() > 1
    landscapes = (
        landscapes.with_columns(
            memory_label=pl.col("memory").cast(pl.String).str.strip_suffix(".0").fill_null("")
        )
        if has_memories
        else landscapes
    )
    labels += ["memory_label"] * has_memories
    memories = curves[axis].unique().sort().to_list()
    by_landscape = curves.partition_by("landscape_id", as_dict=True)
    rows = []
    for landscape in landscapes.head(MAX_ROWS).iter_rows(named=True):
        own = {
            curve[axis]: curve
            for curve in by_landscape[landscape["landscape_id"],].rows(named=True)
        }
        widths = (_width(own[memory]) if memory in own else "" for memory in memories)
        rows.append([*(landscape[name] for name in labels), *widths, *_trend(landscape, axis)])
    name = axis_name([], axis)
    print(f"Basin width in decades of lr, at each {name} (≥: the basin runs past the lrs tried)")
    names = [name.removesuffix("_label") for name in labels]
    columns = [
        ("–" if axis == "memory" else "none") if memory is None else f"{memory:g}"
        for memory in memories
    ]
    trend = ["edge exponent", "horizon"] if grows_harder(axis) else ["lr exponent", "best at", "lr"]
    header = [*names, *columns, *trend]
    print(table_text(header, rows, numeric=range(len(names), len(header))), end="")
    if landscapes.height > MAX_ROWS:
        print(f"… and {landscapes.height - MAX_ROWS:,} more, in the table `scaling`.")


def print_best_lrs(curves: pl.DataFrame, axis: str) -> None:
    """One row for each curve. An lr is offered only where the target was reached."""
    labels = ["task_label"] * (curves["task_label"].n_unique() > 1) + ["method_label"]
    lrs = pl.col("best_lr", "basin_low", "basin_high").round_sig_figs(2)
    shown = curves.select(
        *labels,
        *dict.fromkeys(["memory", axis, "learned"]),
        pl.when(pl.col("basin_low").is_not_null()).then(lrs),
        pl.col("best_loss", "target_loss").round_sig_figs(3),
    )
    print(as_table(shown.rename(lambda name: name.removesuffix("_label")), "–"), end="")


def print_verdicts(verdicts: pl.DataFrame, axis: str) -> None:
    tasks = verdicts.partition_by("task_label", as_dict=True)
    for (task,), rows in list(tasks.items())[:MAX_ROWS]:
        if sentence := leader_sentence(rows, axis):
            print(printable(f"Verdict{f' on {task}' * (len(tasks) > 1)}: {sentence}"))


def _trend(landscape: dict[str, Any], axis: str) -> list[str]:
    def shown(name: str, form: str) -> str:
        return (
            "–"
            if landscape[name] is None
            else f"{round(landscape[name], 2 if form == '+.2f' else 99) + 0:{form}}"
        )

    if grows_harder(axis):
        return [
            shown("edge_exponent", "+.2f"),
            "≥" * bool(landscape["horizon_open"]) + shown("horizon", "g"),
        ]
    is_unset = landscape["optimum_at"] is None and landscape["optimum_lr"] is not None
    return [
        shown("best_lr_exponent", "+.2f"),
        "none" if is_unset else shown("optimum_at", "g"),
        shown("optimum_lr", ".2g"),
    ]


def _width(curve: dict[str, Any]) -> str:
    if curve["basin_width"] is None:
        return "failed"
    is_open = curve["basin_low_open"] or curve["basin_high_open"]
    return f"{'≥' if is_open else ''}{curve['basin_width']:.1f}"
