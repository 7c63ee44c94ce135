"""Which of the tuned settings mattered: a panel for each method, and a dot for each memory."""

from dataclasses import replace

import altair as alt

from explorer.analysis import Tables
from explorer.reports import formats
from explorer.reports.figures import axes, panels, style
from explorer.reports.sections import Row, Section

_ROW_HEIGHT = 28
# fANOVA takes about a second for each curve.
_MOST_CURVES = 24


def rows_of(section: Section, tables: Tables) -> dict[str, list[Row]]:
    """The rows of `importance` for the section's first tuned curves, by method."""
    tuned = [curve for curve in section.curves if curve.measures["tuned"]][:_MOST_CURVES]
    if not tuned:
        return {}
    studies = dict(tables.stored_curves.select("curve_id", "study_id").iter_rows())
    rows: dict[str, list[Row]] = {}
    for curve in tuned:
        rounds = tables.tuning.filter(study_id=studies[curve.measures["curve_id"]])
        shares = tables.importance_of(rounds).select("setting", "importance").drop_nulls()
        for setting, share in shares.iter_rows():
            row = {"at": curve.name, "setting": setting, "importance": share}
            rows.setdefault(curve.method, []).append(row | {"text": formats.fixed(share, 3)})
    return rows


def draw(section: Section, rows: dict[str, list[Row]]) -> alt.TopLevelMixin:
    section = replace(
        section,
        landscapes=[landscape for landscape in section.landscapes if landscape.method in rows],
    )
    settings = list(dict.fromkeys(row["setting"] for own in rows.values() for row in own))
    axis = alt.Axis(title="share of the loss’s variance", format="%", tickCount=5)
    share = alt.Scale(domain=[0, 1])
    y = alt.Y("setting:N", title=None, scale=alt.Scale(domain=settings))
    bars = alt.Chart().mark_bar(aria=False, color="#d8dce0")
    dots = alt.Chart().mark_point(filled=True, size=60, opacity=1)
    layers = [
        bars.encode(alt.X("mean(importance):Q", scale=share, axis=axis), y),
        dots.encode(
            alt.X("importance:Q", scale=share, axis=axis),
            y,
            color=axes.curve_colour(section, "circle"),
            tooltip=[
                style.tooltip("at:N", section.axis),
                alt.Tooltip("setting:N"),
                alt.Tooltip("text:N", title="importance"),
            ],
        ),
    ]
    height = _ROW_HEIGHT * len(settings)
    return panels.small_multiples(section, layers, lambda landscape: rows[landscape.method], height)
