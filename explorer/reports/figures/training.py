"""The chart of one cell's training curves.

It has no data until a cell is clicked. Then cells.js fills in the rows and the ranges of the axes.
"""

from typing import Literal

import altair as alt

from explorer.reports.figures import style

Scale = Literal["log", "linear"]
SCALES: tuple[Scale, ...] = "log", "linear"


def draw(scale: Scale) -> alt.TopLevelMixin:
    def y(field: str) -> alt.Y:
        axis = alt.Axis(title="loss", format=".3~g", tickCount=5)
        return alt.Y(
            f"{field}:Q",
            scale=alt.Scale(type=scale, domain=alt.ExprRef("losses"), nice=False),
            axis=axis,
        )

    def x(field: str) -> alt.X:
        steps = alt.Scale(domain=alt.ExprRef("steps"))
        return alt.X(
            f"{field}:Q",
            scale=steps,
            axis=alt.Axis(title="step", tickCount=5, tickMinStep=1, format="d"),
        )

    legend = style.top_legend(
        "seed", titleOrient="left", symbolType="stroke", symbolStrokeWidth=3, columns=16
    )
    seed = alt.Color(
        "seed:O",
        scale=alt.Scale(scheme=alt.SchemeParams("viridis", extent=[0, 0.9])),
        legend=legend,
    )
    ends = alt.Chart().transform_calculate(end="peek(datum.step)")
    diverged = alt.Chart().transform_filter(alt.datum.status == "diverged")
    layers = [
        alt.Chart().mark_rule(color=style.INK, strokeDash=[6, 3]).encode(y("target")),
        alt.Chart()
        .transform_flatten(["step", "loss"])
        .mark_line(strokeWidth=1.5, strokeCap="round")
        .encode(
            x("step"),
            y("loss"),
            color=seed,
            tooltip=["seed:O", "step:Q", alt.Tooltip("loss:Q", title="value")],
        ),
        ends.transform_filter(alt.datum.status == "completed")
        .mark_point(filled=True, size=50, opacity=1)
        .encode(
            x("end"),
            y("final"),
            color=seed,
            tooltip=["seed:O", alt.Tooltip("final:Q", title="held-out loss")],
        ),
        # A seed may diverge before its second logged step, and so have no other line.
        diverged.transform_calculate(
            end="length(datum.step) ? peek(datum.step) : 0",
            last="length(datum.step) ? peek(datum.loss) : datum.initial",
        )
        .mark_rule(aria=False, strokeWidth=1.5, strokeDash=[3, 2])
        .encode(x("end"), y("last"), x2="diverged_step:Q", y2=alt.value(0), color=seed),
        diverged.mark_point(shape=style.CROSS, size=70, opacity=1).encode(
            x("diverged_step"),
            y=alt.value(0),
            color=seed,
            tooltip=["seed:O", alt.Tooltip("diverged_step:Q", title="diverged at step")],
        ),
    ]
    return style.styled(alt.layer(*layers, data=style.inline([])).properties(width=560, height=170))
