"""The short table that ends a sweep: one row for each landscape."""

from typing import Any

import polars as pl

from explorer.analysis.labels import LABELS, axis_name
from explorer.cli.output import table_text

MAX_ROWS = 24


def print_findings(curves: pl.DataFrame, landscapes: pl.DataFrame, axis: str) -> None:
    labels = [
        name
        for name in LABELS[:-1]
        if name in ("architecture_label", "optimizer_label") or landscapes[name].n_unique() > 1
    ]
    memories = curves[axis].unique().sort().to_list()
    by_landscape = curves.partition_by("landscape_id", as_dict=True)
    rows = []
    for landscape in landscapes.head(MAX_ROWS).iter_rows(named=True):
        own = {
            curve[axis]: curve
            for curve in by_landscape[landscape["landscape_id"],].rows(named=True)
        }
        exponent, horizon = landscape["edge_exponent"], landscape["horizon"]
        at_least = "≥" if landscape["horizon_open"] else ""
        rows.append(
            [
                *(landscape[name] for name in labels),
                *(_width(own[memory]) if memory in own else "" for memory in memories),
                "–" if exponent is None else f"{exponent + 0:+.2f}",
                "–" if horizon is None else f"{at_least}{horizon:g}",
            ]
        )
    name = axis_name([], axis)
    print(f"Basin width in decades of lr, at each {name} (≥: the basin runs past the lrs tried)")
    names = [name.removesuffix("_label") for name in labels]
    columns = ["–" if memory is None else f"{memory:g}" for memory in memories]
    header = [*names, *columns, "edge exponent", "horizon"]
    print(table_text(header, rows, numeric=range(len(names), len(header))), end="")
    if landscapes.height > MAX_ROWS:
        print(f"… and {landscapes.height - MAX_ROWS:,} more, in the table `scaling`.")


def _width(curve: dict[str, Any]) -> str:
    if curve["basin_width"] is None:
        return "failed"
    is_open = curve["basin_low_open"] or curve["basin_high_open"]
    return f"{'≥' if is_open else ''}{curve['basin_width']:.1f}"
