"""What the measures of a set of rivals say, in sentences.

Every range in brackets is a 95% interval. A trend or a lead is stated only where the table `claims`
calls it clear, which allows for how many the whole page tests.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from explorer.reports import formats
from explorer.reports.formats import estimate
from explorer.reports.phrases import NAMED, listed, name, names, places
from explorer.reports.sections import Curve, Landscape, Section

_UNIT = " decades of lr"


@dataclass(frozen=True)
class Finding:
    topic: str
    sentences: list[str]


def findings(section: Section) -> list[Finding]:
    if not section.ranked:
        return [Finding("No result", ["Every trial failed."])]
    topics = {
        "Widest basin": _widest(section),
        f"As {section.axis} grows": _narrowing(section),
        "Where learning stops": _stopping(section),
        "The edge": _edges(section),
        f"Best {section.noun}": _best_loss(section),
        "Which lr to use": _advice(section),
    }
    texts = {topic: list(sentences) for topic, sentences in topics.items()}
    return [Finding(topic, text) for topic, text in texts.items() if text]


def survival(section: Section) -> str:
    """Whether the ranking holds under the stricter target."""
    ranked = [it for it in section.ranked if it.ranking["strict_rank"] is not None]
    if len(ranked) < 2 or not any(it.ranking["strict_basin_width"] for it in ranked):
        return ""
    pairs = sorted((it.ranking["rank"], it.ranking["strict_rank"]) for it in ranked)
    if all(a[1] <= b[1] for a, b in itertools.pairwise(pairs)):
        tie = any(a[0] < b[0] and a[1] == b[1] for a, b in itertools.pairwise(pairs))
        caveat = ", though some now tie" * tie
        return f"The order survives the stricter target: no method passes another{caveat}."
    first = [it for it in ranked if it.ranking["strict_rank"] == 1]
    if any(it.ranking["rank"] == 1 for it in first):
        return "Under the stricter target the leader keeps its place, but the order below changes."
    return f"The order does not survive the stricter target: first place goes to {names(first)}."


def _widest(section: Section) -> Iterator[str]:
    if not section.ranked[0].ranking["mean_basin_width"]:
        if not any(curve.has_basin for curve in section.curves):
            reached = "reached the target" if section.distinct("target_loss") else "stayed finite"
            yield f"No method {reached} at any lr, so there is no basin."
        return
    if not section.shared:
        for it in section.ranked[:NAMED]:
            yield f"{name(it)} works over {_mean_width([it], _UNIT)}{_ranked_over(it, section)}."
        return
    ranks = itertools.groupby(section.ranked, key=lambda it: it.ranking["rank"])
    first, *others = (list(tied) for _, tied in ranks)
    verb, where = "each work" if first[1:] else "works", _ranked_over(first[0], section)
    yield f"{names(first)} {verb} over {_mean_width(first, _UNIT)}{where}."
    if others:
        second = others[0]
        verb = "are" if second[1:] else "is"
        yield f"Next {verb} {names(second)} with {_mean_width(second)}{_lead(first, second)}."
    if others[1:]:
        yield f"Last: {names(others[-1])}, with {_mean_width(others[-1])}."


def _lead(ahead: list[Landscape], behind: list[Landscape]) -> str:
    """Only neighbouring rows are compared, so among tied methods the two are named."""
    is_clear = ahead[-1].is_clear.get("lead")
    if is_clear is None:
        return ""
    verdict = "clearly behind" if is_clear else "not clearly behind"
    if ahead[1:] or behind[1:]:
        return f"; {name(behind[0])} is {verdict} {name(ahead[-1])}"
    return f", which is {verdict}"


def _narrowing(section: Section) -> Iterator[str]:
    falling, rising, level, unsure = _by_sign(section, "width_slope")
    unit = f"in decades for each tenfold {section.axis}"
    if falling:
        yield f"The basin narrows, {unit}, for {_slopes(falling, 'width_slope')}."
    if rising:
        yield f"The basin widens, {unit}, for {_slopes(rising, 'width_slope')}."
    closed = [
        it
        for it in section.ranked
        if it.measures["curves_learned"] and it.curves[-1].measures["learned"] is False
    ]
    if closed:
        yield f"The basin closes altogether for {names(closed)}."
    if level := [it for it in level if it.method not in {other.method for other in closed}]:
        yield f"No clear change in width for {names(level)}."
    if unsure:
        yield f"The change in width, {unit}, is {_slopes(unsure, 'width_slope')}."


def _stopping(section: Section) -> Iterator[str]:
    judged = [it for it in section.ranked if it.measures["curves_learned"] is not None]
    always = [it for it in judged if it.measures["curves_learned"] == it.measures["curves"]]
    never = [it for it in judged if not it.measures["curves_learned"]]
    partly = [it for it in judged if 0 < it.measures["curves_learned"] < it.measures["curves"]]
    if len(never) == len(judged) or (section.is_flat and not never):
        return
    if always and not section.is_flat:
        who = "Every method" if len(always) == len(judged) > 1 else names(always)
        yield f"{who} learned at every {section.axis} tried."
    alike = defaultdict(list)
    for it in sorted(partly, key=lambda it: -(it.measures["horizon"] or 0)):
        alike[_reach(it, section.axis)].append(it)
    for reach, group in alike.items():
        yield f"{names(group)} learned {reach}."
    if never:
        yield f"{names(never)} never reached the target."


def _reach(landscape: Landscape, axis: str) -> str:
    learned, missed = (
        [curve.at for curve in landscape.curves if curve.measures["learned"] is outcome]
        for outcome in (True, False)
    )
    if not missed:
        return f"at every {axis} that has a result"
    if learned[-1] == landscape.measures["horizon"] and not landscape.measures["horizon_open"]:
        return f"up to {places(axis, learned[-1:])}"
    return f"at {places(axis, learned)}, but not at {places(axis, missed)}"


def _edges(section: Section) -> Iterator[str]:
    falling, rising, level, unsure = _by_sign(section, "edge_exponent")
    power = f"as a power of {section.axis}"
    if falling:
        yield f"The highest stable lr falls, {power}, for {_slopes(falling, 'edge_exponent')}."
    if rising:
        yield f"The highest stable lr rises, {power}, for {_slopes(rising, 'edge_exponent')}."
    if level:
        yield f"No clear movement for {names(level)}."
    if unsure:
        yield f"Its exponent, {power}, is {_slopes(unsure, 'edge_exponent')}."


def _best_loss(section: Section) -> Iterator[str]:
    """At the longest memory of the ranking at which any method improved on its start."""
    for at in reversed(section.shared or section.measured):
        rivals = [
            (it, curve.measures)
            for it in section.ranked
            for curve in it.curves
            if curve.at == at and curve.measures["best_lr"] is not None
        ]
        if rivals:
            best, measures = min(rivals, key=lambda pair: section.sign * pair[1]["best_loss"])
            value = estimate(measures, "best_loss", formats.number)
            yield f"{name(best)} reaches {value}{_at(at, section)}."
            return


def _advice(section: Section) -> Iterator[str]:
    """Each method's best lr at the longest memory that it learned, the best-ranked first."""
    usable = [(it, curve) for it in section.ranked if (curve := _longest_learned(it))]
    if not usable:
        return
    sharing: dict[tuple[float | None, str], list[Landscape]] = defaultdict(list)
    for it, curve in usable:
        sharing[curve.at, estimate(curve.measures, "best_lr", formats.lr)].append(it)
    by_place = defaultdict(list)
    for (at, lr), own in list(sharing.items())[:NAMED]:
        by_place[at].append(f"{lr} for {names(own)}")
    for at, lrs in by_place.items():
        yield f"The best lr{_at(at, section)} is {'; '.join(lrs)}."
    if len(sharing) > NAMED:
        yield "The last table has the rest."
    leader, measures = usable[0][0], usable[0][0].measures
    if not section.is_flat and measures["transfer_lr"] is not None:
        regret = estimate(measures, "transfer_regret", lambda value: formats.number(value, 2))
        yield (
            f"One lr for every {section.axis}, {formats.lr(measures['transfer_lr'])}, costs "
            f"{name(leader)} {regret} in mean {section.noun}."
        )


def _longest_learned(landscape: Landscape) -> Curve | None:
    usable = [it for it in landscape.curves if it.has_basin and it.measures["best_lr"] is not None]
    return usable[-1] if usable else None


def _by_sign(section: Section, slope: str) -> list[list[Landscape]]:
    """Those whose slope is clearly below zero, clearly above, neither, and without an interval."""
    groups: list[list[Landscape]] = [[], [], [], []]
    falling, rising, level, unsure = groups
    fitted = (it for it in section.ranked if it.measures[slope] is not None)
    for it in sorted(fitted, key=lambda it: -abs(it.measures[slope])):
        if slope not in it.is_clear:
            unsure.append(it)
        elif not it.is_clear[slope]:
            level.append(it)
        else:
            (falling if it.measures[slope] < 0 else rising).append(it)
    return groups


def _slopes(landscapes: list[Landscape], slope: str) -> str:
    return listed(
        [f"{name(it)} at {estimate(it.measures, slope, formats.fixed)}" for it in landscapes]
    )


def _mean_width(tied: list[Landscape], unit: str = "") -> str:
    """Tied methods share a width, but perhaps not its interval."""
    rows, form = [it.ranking for it in tied], partial(formats.fixed, decimals=1)
    texts = {estimate(row, "mean_basin_width", form, unit) for row in rows}
    text = texts.pop() if len(texts) == 1 else form(rows[0]["mean_basin_width"]) + unit
    return f"at least {text}" if any(row["basin_open"] for row in rows) else text


def _ranked_over(landscape: Landscape, section: Section) -> str:
    low, high = landscape.ranking["ranked_from"], landscape.ranking["ranked_to"]
    if low == high:
        return _at(high, section)
    return f" on average over {section.axis} {formats.setting(low)} to {formats.setting(high)}"


def _at(at: float | None, section: Section) -> str:
    return "" if at is None else f" at {places(section.axis, [at])}"
