"""The charts of a task, by name. A chart with nothing to show is left out."""

import math
from dataclasses import replace

import altair as alt

from explorer.analysis import Tables
from explorer.reports.best_histories import at_best_lrs
from explorer.reports.figures import (
    basin_width,
    basins,
    heat_map,
    importance,
    laws,
    loss_curves,
    probes,
    progress,
    scaling,
    sizes,
)
from explorer.reports.limits import evenly_spaced
from explorer.reports.sections import Landscape, Section, grouped

MOST_PANELS, _MOST_LINES = 18, 8


def figures(section: Section, tables: Tables) -> dict[str, alt.TopLevelMixin]:
    if section.is_flat:
        drawn = {"heat_map": heat_map.draw(section.transposed())}
    else:
        drawn = {
            "heat_map": heat_map.draw(section),
            "loss_curves": loss_curves.draw(section),
            "basin_width": basin_width.draw(section),
        }
        if any(map(math.isfinite, section.distinct("best_loss"))):
            drawn["tuned_loss"] = basin_width.draw_loss(section)
        if section.distinct("best_accuracy"):
            drawn["accuracy"] = basin_width.draw_accuracy(section)
    for memory, ranked_together in section.by_place.items():
        for name, group in _groups(ranked_together).items():
            panels = replace(section, landscapes=group).transposed()
            panels = replace(panels, landscapes=evenly_spaced(panels.landscapes, MOST_PANELS))
            title = f"{name} at {memory}" if memory else name
            drawn[f"side_by_side/{title}"] = loss_curves.draw(panels)
    if (histories := at_best_lrs(tables, section)).lines:
        drawn["training_curves"] = progress.draw(section, histories)
    if section.laws:
        drawn["scaling"] = laws.draw(section)
    elif any(landscape.fits for landscape in section.landscapes):
        drawn["scaling"] = scaling.draw(section)
    if rows := importance.rows_of(section, tables):
        drawn["importance"] = importance.draw(section, rows)
    if any(curve.has_basin for curve in section.curves):
        shown = section if section.is_one_method else section.headlined
        by_loss = [landscape for landscape, _ in shown.contenders] or shown.ranked
        drawn["basins"] = basins.draw(shown, shown.landscapes if section.is_one_method else by_loss)
    return drawn | sizes.draw_all(section) | probes.draw_all(section)


def _groups(section: Section) -> dict[str, list[Landscape]]:
    """Choose which methods to draw side by side: all if they are few, and each architecture's."""
    every, size = section.landscapes, _MOST_LINES
    if len(every) == 1 and not section.is_flat:
        return {}
    by_architecture = grouped(every, lambda landscape: landscape.measures["architecture_label"])
    groups = {name: own for name, own in by_architecture.items() if name and 1 < len(own) <= size}
    if len(every) <= size:
        return {"all methods": every} | (groups if len(by_architecture) > 1 else {})
    if len(groups) == len(by_architecture):
        return groups
    return {
        f"methods {start + 1} to {min(start + size, len(every))}": every[start : start + size]
        for start in range(0, len(every), size)
    }
