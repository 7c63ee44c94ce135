"""Loss against step at each curve's best lr: a panel for each memory, a line for each method."""

from collections import defaultdict

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import panels, style
from explorer.reports.figures.loss_curves import LossScale
from explorer.reports.limits import evenly_spaced
from explorer.reports.sections import Row, Section, ascending

_HEIGHT, MOST_MEMORIES, _MOST_STEPS = 230, 6, 40


def draw(section: Section, lines: dict[str, list[Row]]) -> alt.TopLevelMixin:
    """`lines` is as `histories.at_best_lrs` returns it."""
    steps = [step for line in lines.values() for step in line]
    is_training = all(step["is_training"] for step in steps)
    scale = LossScale.around(
        section,
        [step["loss"] for step in steps],
        [step[end] for step in steps for end in ("lowest", "highest")],
        "training loss" if is_training else section.metric,
    )
    rows: dict[str, list[Row]] = defaultdict(list)
    for at in evenly_spaced(ascending({curve.at for curve in section.curves}), MOST_MEMORIES):
        for curve in (curve for curve in section.curves if curve.at == at):
            place = f"{section.axis} {curve.name}" * (at is not None or not section.is_flat)
            for step in evenly_spaced(lines.get(curve.measures["curve_id"], []), _MOST_STEPS):
                rows[" · ".join(filter(None, [place, section.panel_of(curve.look)]))].append(
                    {"method": curve.method, "step": step["step"], "lr": formats.lr(step["lr"])}
                    | {end: scale.clipped(step[end]) for end in ("loss", "lowest", "highest")}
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
