"""The sentences that sum up a group of methods, computed from their measures.

Every range in brackets is a 95% interval. A trend or a lead is stated only if the table `claims`
or `comparison` marks it as clear, which corrects for the number of tests on the whole page.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial

from explorer.analysis.methods.matching import NOUNS, Model, differences
from explorer.reports import formats
from explorer.reports.formats import estimate
from explorer.reports.phrases import NAMED, at_text, axis_values, listed, name, names
from explorer.reports.sections import Curve, Landscape, Row, Section, grouped

_UNIT = " decades of lr"
# For each fitted slope: what changes, the verbs for a fall and a rise, and what the number means.
_TRENDS = {
    "width_slope": ("The basin", "narrows", "widens", "The change in decades per tenfold {axis}"),
    "edge_exponent": ("The edge", "falls", "rises", "Its power-law exponent"),
    "best_lr_exponent": ("The best lr", "falls", "rises", "Its power-law exponent"),
}


def findings(section: Section, said: Collection[str] = ()) -> dict[str, list[str]]:
    """Return the sentences under each heading, less those already `said`, and no empty heading."""
    if not section.ranked:
        return {"No result": ["At every lr, most trials failed."]}
    has_edge_trends = any("edge_exponent" in landscape.is_clear for landscape in section.ranked)
    topics = {
        f"Tuned {section.noun}": _best_loss(section),
        "Basin width": _widest(section),
        f"As {section.axis} grows": itertools.chain(
            closing(section), trends(section, "width_slope")
        ),
        "Where learning stops" if section.grows_harder else "Where it learns": _stopping(section),
        "The edge": iter(()) if section.laws else trends(section, "edge_exponent"),
        "Where it diverges": iter(()) if has_edge_trends else _diverging(section),
        "Which lr to use": _advice(section),
    }
    if section.is_choice and not section.is_flat:
        del topics[f"Tuned {section.noun}"]
        moving = trends(section, "best_lr_exponent")
        topics = {"Best lr": moving, f"Best {section.axis}": _optima(section)} | topics
    unsaid = {topic: [text for text in own if text not in said] for topic, own in topics.items()}
    return {topic: sentences for topic, sentences in unsaid.items() if sentences}


def stricter_ranking(section: Section) -> str:
    """Say whether the ranking holds under the stricter target."""
    ranked = [
        landscape for landscape in section.ranked if landscape.ranking["strict_rank"] is not None
    ]
    if len(ranked) < 2 or not any(landscape.ranking["strict_basin_width"] for landscape in ranked):
        return ""
    pairs = sorted(
        (landscape.ranking["rank"], landscape.ranking["strict_rank"]) for landscape in ranked
    )
    if all(a[1] <= b[1] for a, b in itertools.pairwise(pairs)):
        tie = any(a[0] < b[0] and a[1] == b[1] for a, b in itertools.pairwise(pairs))
        caveat = ", although some methods now tie" * tie
        return f"The ranking survives the stricter target: no method overtakes another{caveat}."
    first = [landscape for landscape in ranked if landscape.ranking["strict_rank"] == 1]
    if any(landscape.ranking["rank"] == 1 for landscape in first):
        return "Under the stricter target the best method stays first, but the others change order."
    return f"The ranking changes under the stricter target: first place goes to {names(first)}."


def _widest(section: Section) -> Iterator[str]:
    if not section.ranked[0].ranking["mean_basin_width"]:
        if not any(curve.has_basin for curve in section.curves):
            reached = "reached the target" if section.distinct("target_loss") else "stayed finite"
            yield f"No method {reached} at any lr, so there is no basin."
        return
    if not section.shared:
        for landscape in section.ranked[:NAMED]:
            width = _mean_width([landscape], _UNIT)
            yield f"{name(landscape)} works over {width}{_ranked_over(landscape, section)}."
        return
    first, *others = grouped(
        section.ranked, lambda landscape: round(landscape.ranking["mean_basin_width"], 6)
    ).values()
    verb, where = "each work" if first[1:] else "works", _ranked_over(first[0], section)
    yield f"{names(first)} {verb} over {_mean_width(first, _UNIT)}{where}."
    if first[1:]:
        yield from _unmatched(first[0], first[1])
    if others:
        second = others[0]
        verb = "are" if second[1:] else "is"
        yield f"Next {verb} {names(second)} with {_mean_width(second)}{_lead(first, second)}."
        yield from _unmatched(first[-1], second[0])
    if others[1:]:
        yield f"The narrowest measured is {_mean_width(others[-1])}, for {names(others[-1])}."


def _lead(ahead: list[Landscape], behind: list[Landscape]) -> str:
    """Only neighbours in the ranking are compared, so after a tie both methods are named."""
    is_clear = ahead[-1].ranking["lead_is_clear"]
    if is_clear is None:
        return ""
    verdict = "clearly behind" if is_clear else "not clearly behind"
    is_mean = ahead[0].ranking["ranked_from"] != ahead[0].ranking["ranked_to"]
    if ahead[1:] or behind[1:]:
        return f"; {name(behind[0])} is {verdict} {name(ahead[-1])}"
    return f", which is {verdict}" + " at one or more of them" * (is_mean and is_clear)


def _unmatched(a: Landscape, b: Landscape) -> Iterator[str]:
    if options := differences(*(Model.of(landscape.ranked_curve.measures) for landscape in (a, b))):
        yield f"{name(a)} and {name(b)} differ in {listed([NOUNS[option] for option in options])}."


def closing(section: Section) -> Iterator[str]:
    if closed := [landscape for landscape in section.ranked if landscape.is_clear.get("collapse")]:
        largest = axis_values(section, [max(landscape.curves[-1].at or 0 for landscape in closed)])
        yield f"The basin collapses for {names(closed)}: by {largest}, no lr reaches the target."


def trends(section: Section, slope: str) -> Iterator[str]:
    """Describe a fitted slope. A landscape whose basin collapses is never said to stay the same."""

    def trend(landscape: Landscape) -> str:
        if slope not in landscape.is_clear:
            return "untested"
        if not landscape.is_clear[slope]:
            return "" if landscape.has_closed else "level"
        return "falling" if landscape.measures[slope] < 0 else "rising"

    fitted = (landscape for landscape in section.ranked if landscape.measures[slope] is not None)
    groups = grouped(sorted(fitted, key=lambda landscape: -abs(landscape.measures[slope])), trend)
    subject, falls, rises, measure = _TRENDS[slope]
    verbs = {"falling": falls, "rising": rises}
    for kind, verb in verbs.items():
        slopes = [
            f"{estimate(landscape.measures, slope, formats.fixed)} for {name(landscape)}"
            for landscape in groups[kind]
        ]
        if slopes:
            fit = measure.format(axis=section.axis)
            yield f"{subject} {verb} as {section.axis} grows. {fit} is {listed(slopes)}."
    if slopes := [
        f"{formats.fixed(landscape.measures[slope])} for {name(landscape)}"
        for landscape in groups["untested"]
    ]:
        fit = measure.format(axis=section.axis).replace("Its", f"{subject}’s")
        place = f" in {section.axis}" * slope.endswith("exponent")
        yield f"{fit}{place} is {listed(slopes)}, with too few seeds for a test."
    if groups["level"]:
        is_all = len(groups["level"]) == len(section.ranked) > 2
        who = "any method" if is_all else names(groups["level"])
        yield f"{subject} shows no clear change for {who}."


def _stopping(section: Section) -> Iterator[str]:
    judged = [
        landscape
        for landscape in section.ranked
        if landscape.measures["curves_learned"] is not None
    ]
    always = [
        landscape
        for landscape in judged
        if landscape.measures["curves_learned"] == landscape.measures["curves"]
    ]
    never = [landscape for landscape in judged if not landscape.measures["curves_learned"]]
    partly = [
        landscape
        for landscape in judged
        if 0 < landscape.measures["curves_learned"] < landscape.measures["curves"]
    ]
    if len(never) == len(judged) or (section.is_flat and not never):
        return
    if always and not section.is_flat:
        who = "Every method" if len(always) == len(judged) > 1 else names(always)
        yield f"{who} learned at every {section.axis} tried."
    partly.sort(key=lambda landscape: -(landscape.measures["horizon"] or 0))
    for where, group in grouped(
        partly, lambda landscape: _where_learned(landscape, section)
    ).items():
        yield f"{names(group)} learned {where}."
    if never:
        yield f"{names(never)} never reached the target."


def _where_learned(landscape: Landscape, section: Section) -> str:
    learned, missed = (
        [curve.at for curve in landscape.curves if curve.measures["learned"] is outcome]
        for outcome in (True, False)
    )
    if not missed:
        return f"at every {section.axis} that has a result"
    reaches_horizon = learned[-1] == landscape.measures["horizon"] and landscape.grows_harder
    if reaches_horizon and not landscape.measures["horizon_open"]:
        return f"up to {axis_values(section, learned[-1:])}"
    return f"at {axis_values(section, learned)}, but not at {axis_values(section, missed)}"


def _diverging(section: Section) -> Iterator[str]:
    """Say where each method diverges or blows up, at the memory of the headlines."""

    def where(curve: Curve) -> str:
        if curve.around_edge:
            return f"between lr {' and '.join(map(formats.lr, curve.around_edge))}"
        results = [point for point in curve.points if point["loss"] is not None]
        lrs = [
            formats.lr(point["lr"])
            for point in results
            if math.isinf(point["loss"]) or curve.has_blown_up(point["loss"])
        ]
        if len(lrs) == len(results):
            return "at every lr tried"
        return f"at lr {listed(lrs)}" if lrs else ""

    pairs = sorted(section.contenders, key=lambda pair: pair[1].measures["edge_lr"] or 0)
    groups = grouped(pairs, lambda pair: where(pair[1]))
    stable = [landscape for landscape, _ in groups.pop("", [])]
    place = at_text(pairs[0][1].at, section) if pairs and not section.is_flat else ""
    if clauses := [
        f"{names([landscape for landscape, _ in own])} {text}" for text, own in groups.items()
    ]:
        more = "; the table of curves has the others" * bool(clauses[NAMED:])
        subject = f"The median {section.noun}" if section.has_seeds else "Training"
        yield f"{subject} blows up{place} for {'; for '.join(clauses[:NAMED])}{more}."
    if stable:
        who = names(stable) if clauses or not stable[1:] else "any of the methods"
        yield f"No lr that was tried makes {who} blow up{place}."


def _best_loss(section: Section) -> Iterator[str]:
    """Give each method's tuned loss at the headlines' memory. Many are left to the ranking."""
    pairs = section.contenders
    losses = [
        f"{estimate(curve.measures, 'best_loss', section.loss_text)} for {name(landscape)}"
        for landscape, curve in pairs
    ]
    if 0 < len(pairs) <= NAMED + 1:
        yield f"It is {listed(losses)}{at_text(pairs[0][1].at, section)}."


def _optima(section: Section) -> Iterator[str]:
    """Give each method's joint optimum of the lr and the axis, the best first."""
    found = [(landscape, curve) for landscape in section.ranked if (curve := landscape.optimum)]
    found.sort(key=lambda pair: section.sign * pair[1].measures["best_loss"])
    for landscape, curve in found[:NAMED]:
        value, lr = (
            estimate(curve.measures, "best_loss", section.loss_text),
            curve.measures["best_lr"],
        )
        end = " That is an end of the values tried." * bool(landscape.measures["optimum_at_end"])
        place = f"{at_text(curve.at, section)} with lr {formats.lr(lr)}"
        end += _as_good(landscape, curve, section)
        yield f"{name(landscape)} is best{place}, where it reaches {value}.{end}"
    if found[NAMED:]:
        yield "The ranking has those of the other methods."


def _as_good(landscape: Landscape, best: Curve, section: Section) -> str:
    """Name the values whose results lie inside the best one's interval."""
    worse_end = best.measures["best_loss_upper" if section.sign > 0 else "best_loss_lower"]
    limit = section.sign * (best.measures["best_loss"] if worse_end is None else worse_end)
    close = [
        curve.at
        for curve in landscape.curves
        if curve is not best
        and curve.advised_lr
        and section.sign * curve.measures["best_loss"] <= limit
    ]
    return f" It is not clearly worse at {axis_values(section, close)}." if close else ""


def _advice(section: Section) -> Iterator[str]:
    """Give each method's best lr at the longest memory that it learned, or at its optimum."""
    usable = [
        (landscape, curve) for landscape in section.ranked if (curve := _longest_learned(landscape))
    ]
    if not usable:
        return
    sharing: dict[tuple[float | None, str], list[Landscape]] = defaultdict(list)
    for landscape, curve in usable:
        sharing[curve.at, estimate(_within_basin(curve.measures), "best_lr", formats.lr)].append(
            landscape
        )
    by_place = defaultdict(list)
    for (at, lr), own in list(sharing.items())[:NAMED]:
        by_place[at].append(f"{lr} for {names(own)}")
    for at, lrs in by_place.items():
        yield f"The best lr{at_text(at, section)} is {'; '.join(lrs)}."
    if len(sharing) > NAMED:
        yield "The table “Measures of each curve” has the best lrs of the other methods."
    leader, measures = usable[0][0], usable[0][0].measures
    if not section.is_flat and measures["transfer_lr"] is not None:
        regret = estimate(measures, "transfer_regret", lambda value: formats.number(value, 2))
        yield (
            f"If {name(leader)} uses lr {formats.lr(measures['transfer_lr'])} at every "
            f"{section.axis}, its mean {section.noun} is {regret} worse than with the best lrs."
        )


def _within_basin(measures: Row) -> Row:
    """The best lr's interval is symmetric, so it may reach lrs that are known to fail."""
    lower, upper = measures["best_lr_lower"], measures["best_lr_upper"]
    low = 0 if measures["basin_low_open"] else measures["basin_low"] or 0
    high = math.inf if measures["basin_high_open"] else measures["basin_high"] or math.inf
    return measures | {
        "best_lr_lower": lower and max(lower, low),
        "best_lr_upper": upper and min(upper, high),
    }


def _longest_learned(landscape: Landscape) -> Curve | None:
    learned = [
        curve for curve in landscape.curves if curve.advised_lr and curve.measures["learned"]
    ]
    usable = learned or [curve for curve in landscape.curves if curve.advised_lr]
    if landscape.is_choice:
        return landscape.optimum if landscape.optimum in usable else None
    return usable[-1] if usable else None


def _mean_width(tied: list[Landscape], unit: str = " decades") -> str:
    """Tied methods have the same width. Its interval is shown only if that is the same too."""
    rows, form = [landscape.ranking for landscape in tied], partial(formats.fixed, decimals=1)
    texts = {estimate(row, "mean_basin_width", form, unit) for row in rows}
    text = texts.pop() if len(texts) == 1 else form(rows[0]["mean_basin_width"]) + unit
    return f"at least {text}" if any(row["basin_open"] for row in rows) else text


def _ranked_over(landscape: Landscape, section: Section) -> str:
    low, high = landscape.ranking["ranked_from"], landscape.ranking["ranked_to"]
    if not section.grows_harder and len(landscape.curves) > 1:
        return f" on average over the values of {section.axis}"
    if low == high:
        return at_text(high, section)
    return f" on average over {section.axis} {section.setting(low)} to {section.setting(high)}"
