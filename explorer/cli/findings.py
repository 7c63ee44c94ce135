"""The short tables that end a sweep."""

import math
from typing import Any

import polars as pl

from explorer.analysis.trials.labels import LABELS, axis_name, grows_harder, is_choice
from explorer.cli.output import as_table, table_text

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
    losses, widths = [], []
    for landscape in landscapes.filter(_is_leading("landscape_id", curves, axis)).rows(named=True):
        own = {
            curve[axis]: curve
            for curve in by_landscape[landscape["landscape_id"],].rows(named=True)
        }
        method = [landscape[name] for name in labels]
        loss, width = (
            [cell(own[memory]) if memory in own else "" for memory in memories]
            for cell in (_loss, _width)
        )
        losses.append([*method, *loss])
        widths.append([*method, *width, *_trend(landscape, axis)])
    header = [name.removesuffix("_label") for name in labels] + [
        ("–" if axis == "memory" else "none") if memory is None else f"{memory:g}"
        for memory in memories
    ]
    trend = ["edge exponent", "horizon"] if grows_harder(axis) else ["lr exponent"]
    trend += ["best at", "lr"] * is_choice(axis)
    place, numeric = axis_name([], axis), range(len(labels), len(header) + len(trend))
    print(f"Tuned loss, at each {place}")
    print(table_text(header, losses, numeric))
    print(f"Basin width in decades of lr, at each {place} (≥: the basin runs past the lrs tried)")
    print(table_text([*header, *trend], widths, numeric), end="")
    if landscapes.height > MAX_ROWS:
        print(
            f"… and {landscapes.height - MAX_ROWS:,} that rank no higher, in the table `scaling`."
        )


def print_best_lrs(curves: pl.DataFrame, axis: str) -> None:
    """One row for each curve. An lr is offered only where it can be advised."""
    labels = ["task_label"] * (curves["task_label"].n_unique() > 1) + ["method_label"]
    context = dict.fromkeys(["memory", axis, "target_loss", "learned"])
    unset = [name for name in context if not curves[name].count()]
    shown = curves.filter(_is_leading("curve_id", curves, axis)).select(
        *labels,
        *dict.fromkeys(["memory", axis]),
        pl.col("best_loss", "target_loss"),
        "learned",
        pl.col("advised_lr").round_sig_figs(2).alias("best_lr"),
        pl.col("basin_low", "basin_high").round_sig_figs(2),
    )
    print(as_table(shown.drop(unset).rename(lambda name: name.removesuffix("_label")), "–"), end="")
    if curves.height > MAX_ROWS:
        print(
            f"… and {curves.height - MAX_ROWS:,} that rank no higher, in the table `sensitivity`."
        )


def _is_leading(key: str, curves: pl.DataFrame, axis: str) -> pl.Expr:
    """Choose the ids whose tuned losses have the best mean rank among their rivals."""
    contest = dict.fromkeys(["task_label", "memory", axis])
    rank = pl.col("best_loss").fill_null(math.inf).rank().over(*contest)
    ranks = curves.with_columns(_rank=rank).group_by(key, maintain_order=True).agg(pl.mean("_rank"))
    return pl.col(key).is_in(ranks.sort("_rank", maintain_order=True)[key][:MAX_ROWS].implode())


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
    optimum = ["none" if is_unset else shown("optimum_at", "g"), shown("optimum_lr", ".2g")]
    return [shown("best_lr_exponent", "+.2f"), *optimum * is_choice(axis)]


def _loss(curve: dict[str, Any]) -> str:
    loss = curve["best_loss"]
    return "failed" if loss is None else "diverged" if math.isinf(loss) else f"{loss:.4g}"


def _width(curve: dict[str, Any]) -> str:
    if curve["basin_width"] is None:
        return "failed"
    is_open = curve["basin_low_open"] or curve["basin_high_open"]
    return f"{'≥' if is_open else ''}{curve['basin_width']:.1f}"
