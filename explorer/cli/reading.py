"""`explorer query`, `explorer predict` and `explorer report`."""

from typing import Annotated

from typer import Argument, Option

import explorer
from explorer.cli import options as shared

_ADVICE = (
    *("lr_lower", "lr_upper", "basin_low", "basin_high", "basin_closed"),
    *("extrapolation", "holdout_error", "holdout_in_basin"),
)


def query(
    store: shared.Store = None,
    sql: Annotated[
        str | None, Argument(help="SQL over trials, sensitivity, scaling and the rest.")
    ] = None,
    store_flags: shared.StoreFlags = None,
    form: shared.Format = None,
    output: shared.Output = None,
    where: shared.Where = None,
    target: shared.Target = None,
    against: shared.Against = None,
    all_revisions: shared.AllRevisions = False,
    sweep: shared.Sweep = None,
) -> None:
    """Run SQL over a store's trials and measures."""
    from explorer.cli.output import Destination

    if store_flags and sql is None and store not in store_flags:
        store, sql = None, store  # The only argument is the query.
    if sql is None:
        raise explorer.InputError(
            "Give both a store and a query, as in: explorer query runs/quickstart 'SHOW TABLES'. "
            "The store may also be given with --store."
        )
    stores = shared.existing_stores(store, store_flags)
    Destination(form, output).write(
        explorer.query(
            stores,
            sql,
            where=where,
            target=target,
            against=against,
            all_revisions=all_revisions,
            sweep=sweep,
        )
    )


def predict(
    *,
    store: shared.Store = None,
    store_flags: shared.StoreFlags = None,
    memory: Annotated[
        float, Option("--memory", "--at", help="The memory, or value of --against, to predict for.")
    ],
    form: shared.Format = None,
    output: shared.Output = None,
    where: shared.Where = None,
    target: shared.Target = None,
    against: shared.Against = None,
    all_revisions: shared.AllRevisions = False,
    sweep: shared.Sweep = None,
    check: Annotated[
        bool, Option("--check", help="Train at each advised lr, and say whether it learned.")
    ] = False,
) -> None:
    """Recommend an lr for a memory that was not run, from how the basin moves."""
    import polars as pl

    from explorer.cli.output import Destination

    destination = Destination(form, output)
    advice = explorer.predict(
        shared.existing_stores(store, store_flags),
        memory,
        where=where,
        target=target,
        against=against,
        all_revisions=all_revisions,
        sweep=sweep,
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
    stores: Annotated[list[str] | None, Argument(help="One store, or several.")] = None,
    store_flags: shared.StoreFlags = None,
    output: shared.Report = None,
    figures: Annotated[
        str | None, Option(metavar="DIR", help="Also write each chart as a file in this folder.")
    ] = None,
    figure_format: Annotated[str, Option(help="svg, pdf or png.")] = "svg",
    where: shared.Where = None,
    target: shared.Target = None,
    against: shared.Against = None,
    all_revisions: shared.AllRevisions = False,
    sweep: shared.Sweep = None,
) -> None:
    """Write a report on one or more stores, as one HTML file that works offline."""
    page = explorer.report(
        shared.existing_stores(stores, store_flags),
        output,
        figures=figures,
        figure_format=figure_format,
        where=where,
        target=target,
        against=against,
        all_revisions=all_revisions,
        sweep=sweep,
    )
    print(page)
