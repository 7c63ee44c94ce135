"""What a report opens with: three sentences on a task, and one table over all tasks."""

import re
from dataclasses import dataclass

import polars as pl

from explorer.analysis import Tables
from explorer.analysis.methods.standings import against_rivals
from explorer.reports import formats
from explorer.reports.figures.style import method_colour
from explorer.reports.findings import closing, trends
from explorer.reports.measure_tables import MOST_RANKED, Group, Table
from explorer.reports.phrases import at_text, marked, name, names
from explorer.reports.sections import Curve, Landscape, Row, Section, grouped


def answer(section: Section, verdicts: pl.DataFrame) -> list[str]:
    if not section.ranked:
        return ["Every trial failed."]
    if not any(curve.has_basin for curve in section.curves):
        reached = "reached the target" if section.distinct("target_loss") else "stayed finite"
        return [
            f"No method {reached} at any learning rate (lr). The cautions below say what to try."
        ]
    if len(section.by_memory) > 1:
        return answer(section.headlined, verdicts)
    pairs = section.contenders
    if not pairs or not (section.grows_harder or section.is_flat):
        return _on_a_chosen_axis(section)
    if not section.distinct("target_loss"):
        return _without_target(section, pairs)
    tied = [pair for pair in pairs if pair[1].width == pairs[0][1].width]
    (leader, curve), others = pairs[0], pairs[len(tied) :]
    verdict = against_rivals(verdicts, curve.measures["curve_id"], marked)
    claim = "learns" if len(pairs) == 1 else "is the easiest to tune"
    if tied[1:]:
        claim = f"ties with {names([landscape for landscape, _ in tied[1:]])} for the widest basin"
    elif re.search("not clearly|narrower|within", verdict):
        claim = "has the widest basin"
    sentences = [f"{name(leader)} {claim}{at_text(curve.at, section)}{_advice(curve)}"]
    if verdict:
        sentences.append(f"Compared seed by seed, its basin is {verdict}.")
    elif others and others[0][1].has_basin:
        second, own = others[0]
        sentences.append(
            f"Next is {name(second)}, with {own.width_text(1)} decades against "
            f"{curve.width_text(1)}; “Compare two methods” says whether that gap is real."
        )
    elif others:
        sentences.append("No other method learned there.")
    return [*sentences, *closing(section)][:3]


def _advice(curve: Curve) -> str:
    lr, accuracy = curve.advised_lr, curve.measures["best_accuracy"]
    use = "" if lr is None else f": use learning rate (lr) {formats.number(lr, 2)}"
    result = "" if accuracy is None or lr is None else f", for an accuracy of {accuracy:.0%}"
    low, high = (formats.number(curve.measures[end], 2) for end in ("basin_low", "basin_high"))
    return f"{use}{result}, in a working range of {low} to {high}."


def _without_target(section: Section, pairs: list[tuple[Landscape, Curve]]) -> list[str]:
    leader, curve = min(pairs, key=lambda pair: section.sign * pair[1].measures["best_loss"])
    sentences = [_best(leader, curve, section)]
    known = [pair for pair in pairs if pair[1].measures["relative_sensitivity"] is not None]
    if len(known) > 1:
        calm, own = min(known, key=lambda pair: pair[1].measures["relative_sensitivity"])
        reaches = formats.number(own.measures["best_loss"])
        sentences.append(f"{name(calm)} is the least sensitive to the lr, and reaches {reaches}.")
    return sentences


def _on_a_chosen_axis(section: Section) -> list[str]:
    usable = [
        (landscape, curve)
        for landscape in section.ranked
        for curve in landscape.curves
        if curve.advised_lr
    ]
    if not usable:
        return [f"No lr improved on the initial {section.noun}."]
    leader, curve = min(usable, key=lambda pair: section.sign * pair[1].measures["best_loss"])
    # Each trend is a pair of sentences, which are joined so that the answer stays within three.
    moving = [text.replace(". Its", ": its") for text in trends(section, "best_lr_exponent")]
    return [_best(leader, curve, section), *moving][:3]


def _best(leader: Landscape, curve: Curve, section: Section) -> str:
    value, lr = formats.number(curve.measures["best_loss"]), curve.advised_lr
    where = at_text(curve.at, section) + ("" if lr is None else f" with lr {formats.lr(lr, 3)}")
    return f"{name(leader)} has the best {section.metric}, {value},{where}.".replace(",.", ".")


@dataclass(frozen=True)
class Overview:
    sentence: str
    table: Table


def overview(tables: Tables, sections: list[Section]) -> Overview | None:
    """Each method on each task, in the order of the table `overview`."""
    if len(sections) < 2 or not any(section.ranked for section in sections):
        return None
    by_method = grouped(
        (landscape for section in sections for landscape in section.ranked),
        lambda landscape: landscape.method,
    )

    def key(row: Row) -> tuple[str, float | None]:
        return row["method_label"], None if tables.axis == "memory" else row["memory"]

    rows = {key(row): row | {"place": i} for i, row in enumerate(tables.overview.rows(named=True))}
    totals = {method: rows.get(key(own[0].measures), {}) for method, own in by_method.items()}
    order = sorted(totals, key=lambda method: totals[method].get("place", len(rows)))
    has_targets = any(section.distinct("target_loss") for section in sections)
    measure = "mean_basin_width" if has_targets else "relative_sensitivity"

    def value(row: Row) -> str:
        return formats.at_least(
            formats.fixed(row.get(measure)), has_targets and row.get("basin_open")
        )

    forms = {
        section.task: formats.for_column(
            c.measures["best_loss"] for c in section.curves if c.has_basin
        )
        for section in sections
    }
    groups = []
    for method in order[:MOST_RANKED]:
        own = {landscape.measures["task_label"]: landscape for landscape in by_method[method]}
        cells = [
            (value(landscape.ranking), _detail(landscape, forms[section.task]))
            if (landscape := own.get(section.task))
            else (formats.MISSING, "")
            for section in sections
        ]
        colour = method_colour(by_method[method][0].colour_index)
        groups.append(Group(method, colour, [[(value(totals[method]), ""), *cells]]))
    table = Table(
        ["mean", *(section.task for section in sections)], groups, sections[0].method_heading
    )
    first = totals[order[0]]
    lead = "No task was run by every method, so there is no mean."
    if first.get(measure) is not None:
        tied = [marked(method) for method in order if value(totals[method]) == value(first)]
        what = "has the widest basin" if has_targets else "is the least sensitive to the lr"
        ties = f", level with {len(tied) - 1:,} more" * bool(tied[1:])
        lead = (
            f"Over {formats.extent([first['tasks']], 'task')}, {tied[0]} {what} on average{ties}."
        )
        worst = [
            max(section.ranked, key=lambda own: section.sign * own.ranking["best_loss"])
            for section in sections
            if section.ranked[1:]
        ]
        if count := sum(landscape.method == order[0] for landscape in worst):
            lead += f" But its best result is the worst of all on {count} of them."
        lead = "No method learned any task." if has_targets and not first[measure] else lead
    return Overview(sections[0].in_own_words(lead), table)


def _detail(landscape: Landscape, form: formats.Format) -> str:
    usable = [curve for curve in landscape.curves if curve.advised_lr]
    if not usable:
        return "not learned"
    curve = landscape.ranked_curve if landscape.ranked_curve in usable else usable[-1]
    accuracy = curve.measures["best_accuracy"]
    result = form(curve.measures["best_loss"]) if accuracy is None else f"{accuracy:.0%}"
    place = f" at {curve.name}" * (len(landscape.curves) > 1)
    mark = " †" * curve.measures["best_at_end"]
    return f"{result} with lr {formats.even_lr(curve.advised_lr)}{mark}{place}"
