"""The data behind "Compare two methods": each pair's rows of the table `comparison`, as text."""

from typing import Any

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.methods.comparison import NO_RESULT
from explorer.reports import formats
from explorer.reports.sections import Row, Section

_PAGE_ROWS = 20_000


def pair_choices(tables: Tables, section: Section, tasks: int) -> dict[str, Any] | None:
    """Return the `methods`, best first, and the `rows` of each pair under the key "i j", i < j.

    `first` is the pair to start with.
    """
    places = max(len({curve.at for curve in section.curves}), 1)
    methods = section.by_loss[: max(int((2 * _PAGE_ROWS / tasks / places) ** 0.5), 2)]
    if len(methods) < 2 or section.is_one_method:
        return None
    curves = {
        curve.measures["curve_id"]: (index, curve)
        for index, landscape in enumerate(methods)
        for curve in landscape.curves
    }
    loss = formats.for_column(curve.measures["best_loss"] for _, curve in curves.values())
    is_offered = pl.all_horizontal(pl.col("curve_id_a", "curve_id_b").is_in(list(curves)))
    rows: dict[str, list[list[Any]]] = {}
    for row in tables.with_unmatched(tables.pairs.filter(is_offered)).iter_rows(named=True):
        sides = curves[row["curve_id_a"]], curves[row["curve_id_b"]]
        (i, a), (j, b) = sorted(sides, key=lambda side: side[0])
        own = [
            [
                curve.width_text(2),
                formats.lr(curve.advised_lr),
                loss(curve.measures["best_loss"]),
            ]
            for curve in (a, b)
        ]
        names = [curve.method for _, curve in sides]
        verdicts = (
            _verdict(row, "basin_width", names, formats.fixed),
            _verdict(row, "best_loss", names, loss),
        )
        rows.setdefault(f"{i} {j}", []).append([a.name, *own, *verdicts, row["unmatched"]])
    first = min(([int(number) for number in key.split()] for key in rows), default=[0, 1])
    return {"methods": [landscape.method for landscape in methods], "rows": rows, "first": first}


def _verdict(row: Row, measure: str, names: list[str], form: formats.Format) -> str:
    """Name the method that is ahead, so that the text holds whichever is shown first."""
    name, verdict = f"{measure}_difference", row[f"{measure}_verdict"]
    if not row[name] or verdict.startswith("equal") or verdict == NO_RESULT:
        return str(verdict)
    is_a = row[name] > 0
    ends = row[f"{name}_lower"], row[f"{name}_upper"]
    lower, upper = ends if is_a else (None if end is None else -end for end in reversed(ends))
    gap = formats.estimate({"x": abs(row[name]), "x_lower": lower, "x_upper": upper}, "x", form)
    if verdict[1:].startswith(" is "):
        return f"{names[verdict[0] == 'b']}{verdict[1:]}, by {gap}"
    higher = "wider" if measure == "basin_width" else "higher"
    seeds = row[f"{measure}_seeds_to_settle"]
    obstacle = row["obstacle"] if measure == "basin_width" else None
    remedy = (
        f"; about {seeds:,} seeds would settle it" if seeds else f"; {obstacle}" * bool(obstacle)
    )
    return f"{verdict}: {names[not is_a]} measured {higher} by {gap}{remedy}"
