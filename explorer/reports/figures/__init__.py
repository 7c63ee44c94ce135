"""The charts of a task, by name. One with nothing to show is left out."""

import logging
from collections import defaultdict
from dataclasses import replace

import altair as alt

from explorer.analysis import Tables
from explorer.reports.figures import (
    basin_width,
    heat_map,
    importance,
    loss_curves,
    probes,
    scaling,
)
from explorer.reports.limits import evenly, within_limits
from explorer.reports.sections import Landscape, Section, sections

_MOST_PANELS, _MOST_LINES = 6, 8
_log = logging.getLogger("explorer")


def charts(tables: Tables) -> dict[str, alt.TopLevelMixin]:
    """Return every chart of the report, named by task and figure: `copy/heat_map`."""
    shown, omissions = within_limits(sections(tables))
    for omission in omissions + [text for it in shown for text in it.omissions]:
        _log.warning(omission)
    return {
        f"{it.drawn.task}/{name}": chart
        for it in shown
        for name, chart in figures(it.drawn, tables).items()
    }


def figures(section: Section, tables: Tables) -> dict[str, alt.TopLevelMixin]:
    if section.is_flat:
        drawn = {"heat_map": heat_map.draw(section.transposed())}
    else:
        drawn = {
            "heat_map": heat_map.draw(section),
            "loss_curves": loss_curves.draw(section),
            "basin_width": basin_width.draw(section),
        }
    for contest, rivals in section.contests.items():
        for name, group in _groups(rivals).items():
            panels = replace(section, landscapes=group).transposed()
            panels = replace(panels, landscapes=evenly(panels.landscapes, _MOST_PANELS))
            title = f"{name} at {contest}" if contest else name
            drawn[f"side_by_side/{title}"] = loss_curves.draw(panels)
    if any(landscape.fits for landscape in section.landscapes):
        drawn["scaling"] = scaling.draw(section)
    if rows := importance.rows_of(section, tables):
        drawn["importance"] = importance.draw(section, rows)
    return drawn | probes.draw_all(section)


def _groups(section: Section) -> dict[str, list[Landscape]]:
    """Methods to lay side by side: each architecture's, and all, a few at a time."""
    every, size = section.landscapes, _MOST_LINES
    if len(every) == 1 and not section.is_flat:
        return {}
    by_architecture = defaultdict(list)
    for landscape in every:
        by_architecture[landscape.measures["architecture_label"]].append(landscape)
    groups = {name: own for name, own in by_architecture.items() if name and 1 < len(own) <= size}
    if len(every) <= size:
        return {"all methods": every} | (groups if len(by_architecture) > 1 else {})
    if len(groups) == len(by_architecture):
        return groups
    return {
        f"methods {start + 1} to {min(start + size, len(every))}": every[start : start + size]
        for start in range(0, len(every), size)
    }
