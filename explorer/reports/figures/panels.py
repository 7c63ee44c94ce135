"""Small multiples: one panel for each landscape of a section."""

import textwrap
from collections.abc import Callable, Iterable, Mapping

import altair as alt

from explorer.reports import formats
from explorer.reports.figures.style import INK, inline, styled, tooltip
from explorer.reports.sections import Curve, Landscape, Row, Section, grouped

# A panel's width, by the number of columns.
_WIDTHS = {1: 560, 2: 470, 3: 298}
_MOST_COLUMNS = max(_WIDTHS)
_CHARACTER_WIDTH = 8
_TITLE_LINES = 3


def small_multiples(
    section: Section,
    layers: list[alt.Chart],
    rows_of: Callable[[Landscape], Iterable[Row]],
    height: int,
) -> alt.TopLevelMixin:
    landscapes, columns = _arranged(section.landscapes)
    panels = {landscape.method: rows_of(landscape) for landscape in landscapes}
    return faceted(panels, layers, height, columns)


def faceted(
    panels: Mapping[str, Iterable[Row]],
    layers: list[alt.Chart],
    height: int,
    columns: int | None = None,
    parameters: Iterable[alt.Parameter] = (),
) -> alt.TopLevelMixin:
    """`panels` has the rows under each title."""
    columns = columns or _columns(len(panels))
    width = _WIDTHS[columns]
    titles = [_title_lines(title, width // _CHARACTER_WIDTH) for title in panels]
    rows = [{"panel": panel, **row} for panel, own in enumerate(panels.values()) for row in own]
    # Titles are passed as data, because quotes in a label would break a Vega expression.
    header = alt.Header(
        title=None,
        labelExpr="titles[datum.value]",
        labelAnchor="start",
        labelColor=INK,
        labelFontSize=13,
        labelFontWeight=600,
        labelPadding=3,
    )
    # The chart is built in one call, because each of Altair's chained methods copies every layer.
    chart = alt.FacetChart(
        data=inline(rows),
        spec=alt.LayerChart(layer=layers, width=width, height=height),
        facet=alt.Facet("panel:O", header=header),
        columns=columns,
        spacing=18,
        params=[
            alt.VariableParameter(name="titles", value=titles),
            *(own.param for own in parameters),
        ],
        resolve=alt.Resolve(axis=alt.AxisResolveMap(x="independent", y="independent")),
    )
    return styled(chart)


def point_facts(section: Section, curve: Curve, point: Row) -> Row:
    """Return the fields of the tooltip for one lr."""
    outcomes = [
        f"{point[name]} {name}" for name in ("completed", "diverged", "failed") if point[name]
    ]
    loss = section.loss_text(point["loss"])
    low, high = (section.loss_text(point[end]) for end in ("lowest_loss", "highest_loss"))
    if low != high:
        loss += f" (from {low} to {high})"
    facts = {"at": curve.name, "lr": point["lr"], "loss": loss, "seeds": ", ".join(outcomes)}
    facts["lr_text"] = formats.lr(point["lr"])
    return facts if point["accuracy"] is None else facts | {"accuracy": f"{point['accuracy']:.1%}"}


def point_tooltip(section: Section) -> list[alt.Tooltip]:
    return [
        tooltip("at:N", section.axis),
        tooltip("lr_text:N", section.lr_name),
        tooltip("loss:N", "median " * section.has_seeds + section.metric),
        *[alt.Tooltip("accuracy:N")] * bool(section.distinct("best_accuracy")),
        alt.Tooltip("seeds:N", title="runs" if section.distinct("import_name") else "seeds"),
    ]


def _arranged(landscapes: list[Landscape]) -> tuple[list[Landscape], int]:
    """Order the panels and count their columns: one per architecture or optimizer, if that fits."""
    for label in "architecture_label", "optimizer_label":
        columns = grouped(landscapes, lambda landscape: landscape.measures.get(label, ""))  # noqa: B023
        is_grid = len({len(column) for column in columns.values()}) == 1
        if is_grid and 1 < len(columns) <= _MOST_COLUMNS:
            rows = zip(*columns.values(), strict=True)
            return [landscape for row in rows for landscape in row], len(columns)
    return landscapes, _columns(len(landscapes))


def _columns(panels: int) -> int:
    return 2 if panels == 4 else min(panels, _MOST_COLUMNS)


def _title_lines(method: str, characters: int) -> list[str]:
    lines = textwrap.wrap(method, characters) or [""]
    if len(lines) <= _TITLE_LINES:
        return lines
    # Long names tend to differ at their ends, where the options and the optimizer are.
    return [*lines[: _TITLE_LINES - 1], "…" + method[1 - characters :]]
