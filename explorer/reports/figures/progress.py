"""Loss against step at each curve's best lr: a panel for each memory, a line for each method."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import altair as alt

from explorer.reports import formats
from explorer.reports.best_histories import BestHistories
from explorer.reports.figures import panels, style
from explorer.reports.figures.loss_curves import LossScale
from explorer.reports.limits import evenly_spaced
from explorer.reports.sections import Curve, Row, Section, ascending

_HEIGHT, MOST_MEMORIES = 230, 6


def draw(section: Section, histories: BestHistories) -> alt.TopLevelMixin:
    steps = [step for line in histories.lines.values() for step in line]
    scale = LossScale.around(
        section,
        [step["loss"] for step in steps],
        [step[end] for step in steps for end in ("lowest", "highest")],
        "training loss" if histories.is_training else section.metric,
    )
    rows: dict[str, list[Row]] = defaultdict(list)
    for title, curve in _in_panels(section):
        for step in histories.lines.get(curve.measures["curve_id"], []):
            rows[title].append(
                {"method": curve.method, "step": step["step"], "lr": formats.lr(step["lr"])}
                | {end: scale.framed(step[end]) for end in ("loss", "lowest", "highest")}
                | {"text": section.loss_text(step["loss"])}
            )
    colour, dash = style.method_channels(section, has_panels=len(rows) > 1)
    x = alt.X(
        "step:Q", scale=alt.Scale(nice=False, zero=True), axis=alt.Axis(tickCount=5, tickMinStep=1)
    )
    base = alt.Chart().encode(x, scale.y("loss"), color=colour)
    tooltip = ["method:N", "lr:N", "step:Q", style.tooltip("text:N", scale.title)]
    layers = [
        base.mark_area(aria=False, opacity=0.13).encode(scale.y("lowest"), y2="highest:Q"),
        base.mark_line(aria=False, strokeWidth=1.7).encode(strokeDash=dash),
        base.mark_point(filled=True, size=4, opacity=1).encode(tooltip=tooltip),
    ]
    names = style.legend_lines([landscape.method for landscape in section.landscapes])
    return panels.faceted(rows or {"": []}, layers, _HEIGHT, parameters=[names])


def _in_panels(section: Section) -> Iterator[tuple[str, Curve]]:
    """Each drawn curve, with the title of the panel that it shares with its rivals."""
    memories = evenly_spaced(ascending({curve.at for curve in section.curves}), MOST_MEMORIES)
    sizes = {"": section} if section.is_one_method else section.by_place
    for (size, rivals), at in itertools.product(sizes.items(), memories):
        for curve in (curve for curve in rivals.curves if curve.at == at):
            memory = f"{section.axis} {curve.name}" * (at is not None or not section.is_flat)
            yield " · ".join(filter(None, [memory, size, rivals.panel_of(curve.look)])), curve
