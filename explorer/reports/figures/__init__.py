"""The charts of one section: those in `FIGURES`, and one for each quantity that was probed."""

from collections.abc import Callable

import altair as alt

from explorer.analysis import Tables
from explorer.reports.figures import basin_width, heat_map, loss_curves, probes
from explorer.reports.sections import Section, sections

FIGURES: dict[str, Callable[[Section], alt.TopLevelMixin]] = {
    "heat_map": heat_map.draw,
    "loss_curves": loss_curves.draw,
    "basin_width": basin_width.draw,
}


def charts(tables: Tables) -> dict[str, alt.TopLevelMixin]:
    """Return every chart of the report, named by task and figure: `copy/heat_map`.

    A probe's charts are named by quantity: `copy/sharpness`.
    """
    named: dict[str, alt.TopLevelMixin] = {}
    for section in sections(tables):
        drawn = {name: draw(section) for name, draw in FIGURES.items()} | probes.draw_all(section)
        named |= {f"{section.task}/{name}": chart for name, chart in drawn.items()}
    return named
