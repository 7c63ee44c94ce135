"""What a report opens with: three sentences on a task, and one table over all tasks."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from explorer.analysis import Tables
from explorer.reports import formats
from explorer.reports.findings import closing, trends
from explorer.reports.laws import law_sentences
from explorer.reports.measure_tables import MOST_RANKED, Group, Table
from explorer.reports.phrases import at_text, marked, name, names
from explorer.reports.sections import Curve, Landscape, Row, Section, grouped


def answer(section: Section, tables: Tables) -> list[str]:
    """Which method is better once tuned, which is easier to tune, and which lr to use."""
    if not section.ranked:
        return ["No lr has a result: most of its trials failed."]
    if not any(curve.measures["completed"] for curve in section.curves):
        return ["Every trial diverged or failed. The cautions below say what to try."]
    if len(section.by_place) > 1:
        return answer(section.headlined, tables)
    verdicts = _verdicts(section, tables)
    if not any(curve.has_basin or curve.advised_lr for curve in section.curves):
        reached = "reached the target" if section.has_targets else "stayed finite"
        return [*verdicts, f"No method {reached} at any learning rate (lr)."]
    if not section.is_choice and (laws := law_sentences(section)):
        return [*verdicts[:1], *laws]
    if not section.contenders or (section.is_choice and not section.is_flat):
        return [*verdicts[:1], *_on_a_chosen_axis(section)][:3]
    return [*verdicts, _advice(*section.contenders[0], section), *closing(section)][:3]


def _verdicts(section: Section, tables: Tables) -> list[str]:
    if len(pairs := section.contenders) < 2:
        return []
    place = at_text(pairs[0][1].at, section)
    if found := tables.headlines([curve.measures["curve_id"] for _, curve in pairs], marked):
        return [f"At{place.removeprefix(' at')}, i{found[0][1:]}", *found[1:]] if place else found
    if diverged := [landscape for landscape, curve in pairs if not curve.measures["completed"]]:
        return [f"Every trial of {names(diverged)} diverged or failed{place}."]
    return ["There are too few seeds to say which method is better."]


def _advice(leader: Landscape, curve: Curve, section: Section) -> str:
    measures, lr = curve.measures, curve.advised_lr
    accuracy = measures["best_accuracy"]
    result = f"a tuned {section.metric} of {section.loss_text(measures['best_loss'])}"
    result += "" if accuracy is None else f" and an accuracy of {accuracy:.0%}"
    sentence = f"{name(leader)} reaches {result}{at_text(curve.at, section)}"
    if lr is not None:
        sentence += f": use learning rate (lr) {formats.lr(lr)}"
    if measures["basin_width"]:
        low, high = (formats.lr(measures[end]) for end in ("basin_low", "basin_high"))
        sentence += f", in a working range of {low} to {high}"
    return f"{sentence}."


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
    value, lr = section.loss_text(curve.measures["best_loss"]), curve.advised_lr
    where = at_text(curve.at, section) + ("" if lr is None else f" with lr {formats.lr(lr)}")
    return f"The best {section.metric} measured is {value}, for {name(leader)}{where}."


@dataclass(frozen=True)
class Overview:
    sentence: str
    table: Table


def overview(tables: Tables, sections: list[Section]) -> Overview | None:
    """Each method on each task, in order of its mean rank in tuned loss."""
    if len(sections) < 2 or not any(section.ranked for section in sections):
        return None
    by_method = grouped(
        (landscape for section in sections for landscape in section.ranked),
        lambda landscape: landscape.method,
    )

    def key(row: Row) -> tuple[str, float | None]:
        return row["method_label"], None if tables.axis == "memory" else row["memory"]

    rows = {key(row): row for row in tables.overview.rows(named=True)}
    totals = {method: rows.get(key(own[0].measures), {}) for method, own in by_method.items()}
    order = sorted(totals, key=lambda method: totals[method].get("mean_loss_rank", math.inf))

    def width(row: Row) -> str:
        return formats.at_least(formats.fixed(row.get("mean_basin_width")), row.get("basin_open"))

    forms = {
        section.task: formats.for_column(own.ranking["best_loss"] for own in section.ranked)
        for section in sections
    }
    groups = []
    for method in order[:MOST_RANKED]:
        own = {landscape.measures["task_label"]: landscape for landscape in by_method[method]}
        cells = [
            (forms[section.task](landscape.ranking["best_loss"]), _detail(landscape, width))
            if (landscape := own.get(section.task))
            else (formats.MISSING, "")
            for section in sections
        ]
        means = formats.fixed(totals[method].get("mean_loss_rank"), 1), width(totals[method])
        colour = by_method[method][0].look.colour
        groups.append(Group(method, colour, [[*((mean, "") for mean in means), *cells]]))
    headings = ["mean rank", "mean width", *(section.task for section in sections)]
    table = Table(headings, groups, sections[0].method_heading)
    lead = "No task was run by every method, so there is no mean."
    if first := totals[order[0]]:
        tasks = formats.extent([first["tasks"]], "task")
        lead = (
            f"The methods are in order of their mean rank in tuned loss over {tasks}. Each task's "
            "section says which of its differences are clear."
        )
    return Overview(sections[0].in_own_words(lead), table)


def _detail(landscape: Landscape, width: Callable[[Row], str]) -> str:
    curve = landscape.ranked_curve
    mark = " †" * curve.measures["best_at_end"]
    missed = "not learned" if curve.measures["learned"] is False else "no lr advised"
    lr = f"lr {formats.lr(curve.advised_lr)}{mark}" if curve.advised_lr else missed
    place = f" at {curve.name}" * (len(landscape.curves) > 1)
    return f"{lr}{place} · width {width(landscape.ranking)}"
