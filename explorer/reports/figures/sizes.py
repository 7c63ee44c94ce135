"""Basin width against a model's parameters, or against the size of its state."""

import altair as alt

from explorer.reports import formats
from explorer.reports.figures import axes, style
from explorer.reports.sections import Section

SIZES = {"parameters": "parameters", "state_size": "state size (numbers kept between steps)"}


def draw_all(section: Section) -> dict[str, alt.TopLevelMixin]:
    charts = {f"width_by_{size}": _draw(section, size) for size in SIZES}
    return {name: chart for name, chart in charts.items() if chart is not None}


def _draw(section: Section, size: str) -> alt.TopLevelMixin | None:
    # An import's column of either name is a setting of its own, and may be text.
    methods = [
        landscape
        for landscape in section.ranked
        if "import_name" not in landscape.measures or not landscape.measures["import_name"]
    ]
    rows = [
        {
            "method": landscape.method,
            "size": float(landscape.ranking[size]),
            "width": landscape.ranking["mean_basin_width"],
            "lower": landscape.ranking["mean_basin_width_lower"],
            "upper": landscape.ranking["mean_basin_width_upper"]
            or landscape.ranking["mean_basin_width"],
            "text": formats.at_least(
                formats.estimate(landscape.ranking, "mean_basin_width", formats.fixed),
                landscape.ranking["basin_open"],
            ),
        }
        for landscape in methods
        if landscape.ranking[size]
    ]
    if len(rows) < 2 or not section.grows_harder:
        return None
    low, high = min(row["size"] for row in rows) / 1.5, max(row["size"] for row in rows) * 1.5
    ticks = {tick: formats.setting(tick) for tick in axes.round_ticks(low, high)}
    top = max(1, 1.3 * max(row["width"] for row in rows))
    y = alt.Y(
        "width:Q",
        scale=alt.Scale(domain=[0, top]),
        axis=alt.Axis(title="basin width (decades of lr)", tickCount=5),
    )
    colour, _ = style.method_channels(section, "circle")
    base = alt.Chart().encode(
        axes.LogAxis(SIZES[size], low, high, ticks).x("size"), y, color=colour
    )
    tooltip = [
        "method:N",
        alt.Tooltip("size:Q", title=size, format=","),
        alt.Tooltip("text:N", title="basin width"),
    ]
    layers = [
        base.mark_rule(aria=False, opacity=0.45, clip=True).encode(y="lower:Q", y2="upper:Q"),
        base.mark_point(filled=True, size=80, opacity=1).encode(tooltip=tooltip),
    ]
    names = [landscape.method for landscape in section.landscapes]
    chart = alt.layer(*layers, data=style.inline(rows), width=300, height=220)
    return style.styled(chart.add_params(style.legend_lines(names)))
