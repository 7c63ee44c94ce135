"""The table of results for a paper: each method's tuned loss on each task, at each memory."""

import math
from collections.abc import Iterator

from explorer.analysis import Tables
from explorer.analysis.methods.comparison import UNCLEAR, UNKNOWN, VERDICTS, from_both_sides
from explorer.reports import formats
from explorer.reports.sections import Curve, Row, Section, ascending, grouped
from explorer.text.papers import Entry, Heading, results_as_latex, results_as_markdown

*_, _EQUAL = VERDICTS["best_loss"]
_BEST = "the best"
_MOST_EXTRA_DIGITS = 2


def results(tables: Tables, sections: list[Section]) -> dict[str, str]:
    """Return the content of results.tex and results.md."""
    pairs = from_both_sides(tables.pairs).select("curve_id_a", "curve_id_b", "best_loss_verdict")
    verdicts = {(a, b): verdict for a, b, verdict in pairs.iter_rows()}
    standings = dict(pair for section in sections for pair in _standings(section, verdicts))
    is_tested = bool(set(standings.values()) - {_BEST, UNKNOWN})
    # If nothing was tested, the caption says so once, and no entry needs a mark.
    standings = {key: it for key, it in standings.items() if is_tested or it == _BEST}
    headings: list[Heading] = []
    columns = []
    for section in sections:
        by_memory = grouped(section.curves, lambda curve: curve.at)
        for at in ascending(by_memory):
            place = f"{section.axis} {section.setting(at)}" * (
                at is not None or not section.is_flat
            )
            headings.append((section.task, place))
            columns.append(_column(by_memory[at], standings))
    sizes = (size for section in sections for size in section.by_place.values())
    methods = dict.fromkeys(curve.method for size in sizes for curve in size.curves)
    rows = {method: [column.get(method, Entry()) for column in columns] for method in methods}
    entries = [entry for column in columns for entry in column.values()]
    caption = " ".join(_caption(sections, entries, is_tested))
    return {
        "results.tex": results_as_latex(caption, headings, rows),
        "results.md": results_as_markdown(caption, headings, rows),
    }


def _standings(section: Section, verdicts: dict[tuple[str, str], str]) -> Iterator[tuple[str, str]]:
    """Each curve's id with `_BEST`, or with the verdict between its best rival and it."""
    for rivals in grouped(section.curves, lambda curve: curve.contest).values():
        costs = {
            curve.measures["curve_id"]: section.sign * loss
            for curve in rivals
            if (loss := curve.measures["best_loss"]) is not None and math.isfinite(loss)
        }
        if costs and len(rivals) > 1:
            best = min(costs, key=costs.__getitem__)
            for key, cost in costs.items():
                yield key, _BEST if cost == costs[best] else verdicts.get((best, key), UNKNOWN)


def _column(curves: list[Curve], standings: dict[str, str]) -> dict[str, Entry]:
    rows = {
        curve.method: curve.measures for curve in curves if curve.measures["best_loss"] is not None
    }
    # One tiny loss would give all of a column exponents, as in 2.08e0.
    by_size = grouped(rows.values(), lambda row: abs(row["best_loss"]) < 0.1)
    forms = {is_small: _format(own) for is_small, own in by_size.items()}

    def entry(row: Row) -> Entry:
        if math.isinf(row["best_loss"]):
            return Entry("diverged")
        standing = standings.get(row["curve_id"])
        marks = "†" * (row["learned"] is False) + "‡" * (standing == UNKNOWN)
        form = forms[abs(row["best_loss"]) < 0.1]
        interval = formats.bounds(row, "best_loss", form)
        return Entry(form(row["best_loss"]) + marks, interval, standing in (_BEST, UNCLEAR, _EQUAL))

    return {method: entry(row) for method, row in rows.items()}


def _format(rows: list[Row]) -> formats.Format:
    """The format with the fewest digits among those that round away the fewest intervals."""
    losses = [row["best_loss"] for row in rows]
    return min(
        (formats.for_column(losses, extra) for extra in range(_MOST_EXTRA_DIGITS + 1)),
        key=lambda form: sum(not formats.bounds(row, "best_loss", form) for row in rows),
    )


def _caption(sections: list[Section], entries: list[Entry], is_tested: bool) -> Iterator[str]:
    metrics = grouped(sections, lambda section: (section.metric, section.sign))
    named = (
        f"{metric} ({'lower' if sign > 0 else 'higher'} is better)"
        + f" on {', '.join(section.task for section in own)}" * (len(metrics) > 1)
        for (metric, sign), own in metrics.items()
    )
    yield f"Tuned {'; '.join(named)}."
    if any(entry.interval for entry in entries):
        yield (
            "An entry is the median over seeds, with its 95% interval. Each seed is scored at the "
            "learning rate that is best for the other seeds."
        )
    if any(entry.is_bold for entry in entries):
        has_sizes = any(len(section.by_place) > 1 for section in sections)
        best = "Bold marks the best of each column" + " at each size" * has_sizes
        yield best + (
            ", and those that a test does not find clearly worse than it, after allowing for all "
            "the comparisons made."
            if is_tested
            else ". There are too few seeds to test whether the others are worse."
        )
    if any("†" in entry.value for entry in entries):
        yield "† No learning rate reached the task's target."
    if any("‡" in entry.value for entry in entries):
        yield "‡ There are too few seeds to test whether this is worse than the best."
