"""The charts. Each is a module that draws one section, with one entry in `FIGURES`."""

from collections.abc import Callable

import altair as alt

from explorer.analysis import Tables
from explorer.reports.figures import basin_width, heat_map, loss_curves
from explorer.reports.sections import Section, sections

FIGURES: dict[str, Callable[[Section], alt.TopLevelMixin]] = {
    "heat_map": heat_map.draw,
    "loss_curves": loss_curves.draw,
    "basin_width": basin_width.draw,
}


def charts(tables: Tables) -> dict[str, alt.TopLevelMixin]:
    """Return every chart of the report, named by task and figure: `copy/heat_map`."""
    return {
        f"{section.task}/{name}": draw(section)
        for section in sections(tables)
        for name, draw in FIGURES.items()
    }
