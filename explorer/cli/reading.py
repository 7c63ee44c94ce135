"""`explorer query`, `explorer predict` and `explorer report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import explorer
from explorer.cli.options import Against, AllRevisions, Format, Output, StoreArgument, Target, Where

_ADVICE = (
    *("lr_lower", "lr_upper", "basin_low", "basin_high", "basin_closed"),
    *("extrapolation", "holdout_error", "holdout_in_basin"),
)


def query(
    store: StoreArgument,
    sql: Annotated[str, Argument(help="SQL over trials, sensitivity, scaling and the rest.")],
    form: Format = None,
    output: Output = None,
    where: Where = None,
    target: Target = None,
    against: Against = None,
    all_revisions: AllRevisions = False,
) -> None:
    """Run SQL over a store's trials and measures."""
    from explorer.cli.output import Destination

    Destination(form, output).write(
        explorer.query(
            store, sql, where=where, target=target, against=against, all_revisions=all_revisions
        )
    )


def predict(
    store: StoreArgument,
    memory: Annotated[
        float, Option("--memory", "--at", help="The memory, or value of --against, to predict for.")
    ],
    form: Format = None,
    output: Output = None,
    where: Where = None,
    target: Target = None,
    against: Against = None,
    all_revisions: AllRevisions = False,
    check: Annotated[
        bool, Option("--check", help="Train at each advised lr, and say whether it learned.")
    ] = False,
) -> None:
    """Recommend an lr for a memory that was not run, from how the basin moves."""
    import polars as pl

    from explorer.cli.output import Destination

    destination = Destination(form, output)
    advice = explorer.predict(
        store,
        memory,
        where=where,
        target=target,
        against=against,
        all_revisions=all_revisions,
        check=check,
    )
    if destination.form in ("table", "latex", "markdown"):
        # The axis is the column just before `lr`. If it is not memory, each memory has its own row.
        axis = advice.columns[advice.columns.index("lr") - 1]
        places = ["memory"] if axis != "memory" and advice["memory"].count() else []
        names = ["task_label", "method_label", *places, axis]
        checks = ["check_learned", "check_loss"] * check
        notes = pl.concat_str("note", *["check_note"] * check, separator=" ", ignore_nulls=True)
        advice = advice.select(*names, "lr", *checks, *_ADVICE, note=notes.fill_null(""))
    destination.write(advice)


def report(
    stores: Annotated[list[str], Argument(metavar="STORE...", help="One store, or several.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The file to write.", show_default="reports/STORE.html"),
    ] = None,
    figures: Annotated[
        str | None, Option(metavar="DIR", help="Also write each chart as a file in this folder.")
    ] = None,
    figure_format: Annotated[str, Option(help="svg, pdf or png.")] = "svg",
    where: Where = None,
    target: Target = None,
    against: Against = None,
    all_revisions: AllRevisions = False,
) -> None:
    """Write a report on one or more stores, as one HTML file that works offline."""
    page = explorer.report(
        stores,
        output,
        figures=figures,
        figure_format=figure_format,
        where=where,
        target=target,
        against=against,
        all_revisions=all_revisions,
    )
    print(page)
