"""Limits on how much of a large store is drawn, so that the page stays small and quick."""

from dataclasses import dataclass, replace

from explorer.reports.sections import Item, Landscape, Section

MOST_TASKS = 24
MOST_METHODS = 48
MOST_CURVES = 48
MOST_LRS = 150
MOST_PLACES = 12
MOST_METHODS_WITH_LAWS = 12
# The most heat-map cells for one task, and for the whole page.
TASK_CELLS, PAGE_CELLS = 6_000, 24_000


@dataclass(frozen=True)
class LimitedTask:
    """A whole task, the part of it that is drawn, and sentences on what was left out."""

    whole: Section
    drawn: Section
    omissions: list[str]

    @property
    def places(self) -> dict[str, Section]:
        """The groups that get findings and a ranking: those of the largest sizes or memories."""
        most = 1 if self.whole.is_one_method else MOST_PLACES
        return dict(list(self.whole.by_place.items())[-most:])


def within_limits(sections: list[Section]) -> tuple[list[LimitedTask], list[str]]:
    """Return the tasks to show, and a sentence on the others if any were left out."""
    kept = sections[:MOST_TASKS]
    cells = min(TASK_CELLS, PAGE_CELLS // max(len(kept), 1))
    note = f"Only the first {len(kept)} of {len(sections):,} tasks are shown. Filter with --where."
    return [_limited(section, cells) for section in kept], [note] * (len(sections) > len(kept))


def _limited(section: Section, cells: int) -> LimitedTask:
    kept: dict[str, Landscape] = {}
    room = cells
    for landscape in section.ranked + [
        landscape for landscape in section.landscapes if not landscape.ranking
    ]:
        thinned = _thinned(landscape, cells)
        room -= sum(len(curve.points) for curve in thinned.curves)
        if kept and (room < 0 or len(kept) == MOST_METHODS):
            break
        kept[landscape.method] = thinned
    whole = replace(
        section,
        landscapes=[landscape for landscape in section.landscapes if landscape.method in kept],
    )
    ranked = (section.law_of(curve) for landscape in section.ranked for curve in landscape.curves)
    lawful = list(
        dict.fromkeys([*filter(None, ranked), *(law["landscape_id"] for law in section.laws)])
    )
    drawn = replace(
        section,
        landscapes=[kept[landscape.method] for landscape in whole.landscapes],
        laws=[
            law for law in section.laws if law["landscape_id"] in lawful[:MOST_METHODS_WITH_LAWS]
        ],
    )
    parts = []
    if len(lawful) > MOST_METHODS_WITH_LAWS:
        parts.append(
            f"the laws of the {MOST_METHODS_WITH_LAWS} best-ranked of {len(lawful):,} methods"
        )
    if len(kept) < len(section.landscapes):
        parts.append(f"the {len(kept)} best-ranked of {len(section.landscapes):,} methods")
    if len(drawn.curves) < len(whole.curves):
        parts.append(f"{len(drawn.curves):,} of {len(whole.curves):,} curves, evenly spaced")
    if any(len(curve.points) > MOST_LRS for curve in whole.curves):
        parts.append(f"at most {MOST_LRS} lrs of a curve, evenly spaced")
    note = (
        f"The charts of {section.task} show only {', and '.join(parts)}. The findings and the "
        "ranking use every trial. Use --where to draw other parts."
    )
    places = (
        f"Only the largest {MOST_PLACES} of {len(section.by_place):,} settings are ranked here."
    )
    has_more = len(section.by_place) > MOST_PLACES and not section.is_one_method
    return LimitedTask(section, drawn, [note] * bool(parts) + [places] * has_more)


def _thinned(landscape: Landscape, cells: int) -> Landscape:
    lrs = min(max(len(curve.points) for curve in landscape.curves), MOST_LRS)
    curves = evenly_spaced(landscape.curves, min(MOST_CURVES, cells // lrs))
    return replace(
        landscape,
        curves=[replace(curve, points=evenly_spaced(curve.points, MOST_LRS)) for curve in curves],
    )


def evenly_spaced(items: list[Item], most: int) -> list[Item]:
    """Return at most `most` evenly spaced items, including the first and the last."""
    if len(items) <= most:
        return items
    return [items[round(i * (len(items) - 1) / (most - 1))] for i in range(most)]
