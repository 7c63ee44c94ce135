"""The table of results for a paper: each method's tuned loss on each task, at each memory."""

import math
from collections.abc import Iterator

from explorer.analysis import Tables
from explorer.analysis.methods.comparison import UNCLEAR, VERDICTS, from_both_sides
from explorer.reports import formats
from explorer.reports.sections import Curve, Section, ascending, grouped
from explorer.text.papers import Entry, Heading, results_as_latex, results_as_markdown

*_, _EQUAL = VERDICTS["best_loss"]


def results(tables: Tables, sections: list[Section]) -> dict[str, str]:
    """Return the content of results.tex and results.md."""
    pairs = from_both_sides(tables.pairs).select("curve_id_a", "curve_id_b", "best_loss_verdict")
    verdicts = {(a, b): verdict for a, b, verdict in pairs.iter_rows()}
    headings: list[Heading] = []
    columns = []
    for section in sections:
        bold = set(_among_the_best(section, verdicts))
        by_memory = grouped(section.curves, lambda curve: curve.at)
        for at in ascending(by_memory):
            place = f"{section.axis} {section.setting(at)}" * (
                at is not None or not section.is_flat
            )
            headings.append((section.task, place))
            columns.append(_column(by_memory[at], bold))
    methods = dict.fromkeys(curve.method for section in sections for curve in section.curves)
    rows = {method: [column.get(method, Entry()) for column in columns] for method in methods}
    caption = " ".join(_caption(sections, [entry for own in rows.values() for entry in own]))
    return {
        "results.tex": results_as_latex(caption, headings, rows),
        "results.md": results_as_markdown(caption, headings, rows),
    }


def _among_the_best(section: Section, verdicts: dict[tuple[str, str], str]) -> Iterator[str]:
    """The ids of each contest's best curve, and of those that a test did not find worse."""
    for rivals in grouped(section.curves, lambda curve: curve.contest).values():
        costs = {
            curve.measures["curve_id"]: section.sign * loss
            for curve in rivals
            if (loss := curve.measures["best_loss"]) is not None and math.isfinite(loss)
        }
        if costs and len(rivals) > 1:
            best = min(costs, key=costs.__getitem__)
            for key, cost in costs.items():
                if cost == costs[best] or verdicts.get((best, key)) in (UNCLEAR, _EQUAL):
                    yield key


def _column(curves: list[Curve], bold: set[str]) -> dict[str, Entry]:
    losses = [curve.measures["best_loss"] for curve in curves]
    # One tiny loss would give all of a column exponents, as in 2.08e0.
    small, large = (
        formats.for_column(loss for loss in losses if loss and abs(loss) >= least)
        for least in (0, 0.1)
    )

    def form(loss: float | None) -> str:
        return (small if abs(loss or 0) < 0.1 else large)(loss)

    return {
        curve.method: Entry("diverged")
        if math.isinf(loss)
        else Entry(
            form(loss) + "†" * (curve.measures["learned"] is False),
            formats.bounds(curve.measures, "best_loss", form),
            curve.measures["curve_id"] in bold,
        )
        for curve in curves
        if (loss := curve.measures["best_loss"]) is not None
    }


def _caption(sections: list[Section], entries: list[Entry]) -> Iterator[str]:
    metrics = grouped(sections, lambda section: (section.metric, section.sign))
    named = (
        f"{metric} ({'lower' if sign > 0 else 'higher'} is better)"
        + f" on {', '.join(section.task for section in own)}" * (len(metrics) > 1)
        for (metric, sign), own in metrics.items()
    )
    yield f"Tuned {'; '.join(named)}."
    has_intervals = any(entry.interval for entry in entries)
    if has_intervals:
        yield "An entry is the median over seeds, with its 95% interval."
    if any(entry.is_bold for entry in entries):
        has_sizes = any(len(section.by_place) > 1 for section in sections)
        best = "Bold marks the best of each column" + " at each size" * has_sizes
        yield best + (
            ", and those that a test does not find clearly worse than it, after allowing for all "
            "the comparisons made."
            if has_intervals
            else ". There are too few seeds to test whether the others are worse."
        )
    if any(entry.value.endswith("†") for entry in entries):
        yield "† No learning rate reached the task's target."
