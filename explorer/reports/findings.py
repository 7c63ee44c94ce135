"""What a task's measures say, in sentences. Every range in brackets is a 95% interval."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from explorer.reports import formats
from explorer.reports.formats import estimate
from explorer.reports.sections import Landscape, Section

_NAMED = 4
_LEADS = {
    True: ", and on the same seeds it is clearly behind",
    False: "; the difference is not clear",
    None: "",
}
# Stands on each side of a method's name, which the page sets off from the words around it.
_MARK = "\x1f"


@dataclass(frozen=True)
class Finding:
    topic: str
    sentences: list[str]


def parts(sentence: str) -> list[str]:
    """Words and methods' names, in turn."""
    return sentence.split(_MARK)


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
        return "The order survives the stricter target: no method passes another."
    first = [it for it in ranked if it.ranking["strict_rank"] == 1]
    if any(it.ranking["rank"] == 1 for it in first):
        return "Under the stricter target the leader keeps its place, but the order below changes."
    return f"The order does not survive the stricter target: first place goes to {_names(first)}."


def _widest(section: Section) -> Iterator[str]:
    leader = section.ranked[0]
    if not leader.ranking["mean_basin_width"]:
        if not any(curve.has_basin for curve in section.curves):
            reached = "reached the target" if section.distinct("target_loss") else "stayed finite"
            yield f"No method {reached} at any lr, so there is no basin."
        return
    low, high = (formats.setting(leader.ranking[end]) for end in ("ranked_from", "ranked_to"))
    where = (
        f" on average over {section.axis} {low} to {high}" if low != high else _at(leader, section)
    )
    tied = [it for it in section.ranked if it.ranking["rank"] == 1]
    verb, others = "each work" if tied[1:] else "works", section.ranked[len(tied) :]
    yield f"{_names(tied)} {verb} over {_mean_width(leader, ' decades of lr')}{where}."
    if others:
        verdict = _LEADS[tied[-1].ranking["lead_is_clear"]]
        yield f"Next is {_name(others[0])} with {_mean_width(others[0])}{verdict}."
    if others[1:]:
        last = [it for it in others if it.ranking["rank"] == others[-1].ranking["rank"]]
        yield f"Last: {_names(last)}, with {_mean_width(last[0])}."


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
        yield f"The basin closes altogether for {_names(closed)}."
    if level := [it for it in level if it.method not in {other.method for other in closed}]:
        yield f"No clear change in width for {_names(level)}."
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
        who = "Every method" if len(always) == len(judged) > 1 else _names(always)
        yield f"{who} learned at every {section.axis} tried."
    for place, group in itertools.groupby(
        sorted(partly, key=lambda it: -(it.measures["horizon"] or 0)),
        key=lambda it: it.measures["horizon"],
    ):
        if place is None:
            yield f"{_names(list(group))} learned some curves only."
        else:
            yield f"{_names(list(group))} learned up to {section.axis} {formats.setting(place)}."
    if never:
        yield f"{_names(never)} never reached the target."


def _edges(section: Section) -> Iterator[str]:
    falling, rising, level, unsure = _by_sign(section, "edge_exponent")
    power = f"as a power of {section.axis}"
    if falling:
        yield f"The highest stable lr falls, {power}, for {_slopes(falling, 'edge_exponent')}."
    if rising:
        yield f"The highest stable lr rises, {power}, for {_slopes(rising, 'edge_exponent')}."
    if level:
        yield f"No clear movement for {_names(level)}."
    if unsure:
        yield f"Its exponent, {power}, is {_slopes(unsure, 'edge_exponent')}."


def _best_loss(section: Section) -> Iterator[str]:
    usable = [it for it in section.ranked if it.ranking["best_lr"] is not None]
    if usable:
        best = min(usable, key=lambda it: section.sign * it.ranking["best_loss"])
        value = estimate(best.ranked_curve.measures, "best_loss", formats.number)
        yield f"{_name(best)} reaches {value}{_at(best, section)}."


def _advice(section: Section) -> Iterator[str]:
    usable = [
        it
        for it in section.ranked
        if it.ranked_curve.has_basin and it.ranking["best_lr"] is not None
    ]
    if not usable:
        return
    sharing: dict[str, list[Landscape]] = {}
    for it in usable:
        sharing.setdefault(estimate(it.ranked_curve.measures, "best_lr", formats.lr), []).append(it)
    lrs = [f"{lr} for {_names(own)}" for lr, own in sharing.items()]
    others = " The ranking has the rest." * (len(lrs) > _NAMED)
    yield f"The best lr{_at(usable[0], section)} is {'; '.join(lrs[:_NAMED])}.{others}"
    measures = usable[0].measures
    if not section.is_flat and measures["transfer_lr"] is not None:
        regret = estimate(measures, "transfer_regret", lambda value: formats.number(value, 2))
        yield (
            f"One lr for every {section.axis}, {formats.lr(measures['transfer_lr'])}, costs "
            f"{_name(usable[0])} {regret} in mean {section.noun}."
        )


def _by_sign(section: Section, slope: str) -> list[list[Landscape]]:
    """Those whose slope is clearly below zero, clearly above, neither, and without an interval."""
    groups: list[list[Landscape]] = [[], [], [], []]
    fitted = (it for it in section.ranked if it.measures[slope] is not None)
    for it in sorted(fitted, key=lambda it: -abs(it.measures[slope])):
        lower, upper = it.measures[f"{slope}_lower"], it.measures[f"{slope}_upper"]
        groups[3 if lower is None else 0 if upper < 0 else 1 if lower > 0 else 2].append(it)
    return groups


def _slopes(landscapes: list[Landscape], slope: str) -> str:
    return _listed(
        [f"{_name(it)} at {estimate(it.measures, slope, formats.fixed)}" for it in landscapes]
    )


def _mean_width(landscape: Landscape, unit: str = "") -> str:
    row = landscape.ranking
    text = estimate(row, "mean_basin_width", lambda value: formats.fixed(value, 1), unit)
    return f"at least {text}" if row["basin_open"] else text


def _at(landscape: Landscape, section: Section) -> str:
    at = landscape.ranking["ranked_to"]
    return "" if at is None else f" at {section.axis} {formats.setting(at)}"


def _name(landscape: Landscape) -> str:
    return _MARK + landscape.method.replace(_MARK, " ") + _MARK


def _names(landscapes: list[Landscape]) -> str:
    return _listed([_name(it) for it in landscapes])


def _listed(texts: list[str]) -> str:
    if len(texts) > _NAMED + 1:
        texts = [*texts[:_NAMED], f"{len(texts) - _NAMED:,} more"]
    separator = "; " if any("," in text for text in texts) else ", "
    return " and ".join(filter(None, [separator.join(texts[:-1]), texts[-1]]))
