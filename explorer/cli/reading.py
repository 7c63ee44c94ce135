"""`explorer query`, `explorer predict` and `explorer report`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import explorer
from explorer.cli import options as shared
from explorer.text.numbers import read_size

if TYPE_CHECKING:
    import polars as pl

_ADVICE = (
    *("basin_low", "basin_high", "basin_closed", "edge_lr", "extrapolation"),
    *("holdout_error", "holdout_regret", "holdout_in_basin"),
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
    at: Annotated[
        list[str],
        Option(
            "--memory",
            "--at",
            metavar="[NAME=]NUMBER",
            help="The memory, or value of --against, to predict for. With a NAME, any numeric "
            "option or imported column; repeat it for several.",
        ),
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
    """Recommend an lr for a memory or a size that was not run, from how the optimum moves."""
    from explorer.cli.output import Destination

    destination = Destination(form, output)
    values: dict[str, float] = {}
    for text in at:
        name, _, number = text.rpartition("=")
        if name.strip() in values:
            raise explorer.InputError(f"--at gives {name or 'the memory'} twice. Give one value.")
        values[name.strip()] = _number(number)
    advice = explorer.predict(
        shared.existing_stores(store, store_flags),
        values.pop("", None),
        at=values,
        where=where,
        target=target,
        against=against,
        all_revisions=all_revisions,
        sweep=sweep,
        check=check,
    )
    if destination.form in ("table", "latex", "markdown"):
        advice = _for_people(advice, check)
    destination.write(advice)


def _number(text: str) -> float:
    if (number := read_size(text)) is None:
        raise explorer.InputError(
            f"--at needs a number such as 4096, 7e9 or 7B, and {text!r} is not one."
        )
    return number


def _for_people(advice: "pl.DataFrame", check: bool) -> "pl.DataFrame":
    import polars as pl

    from explorer.analysis.landscapes.law_points import memory_name

    # After the names come the memory, the other axes, the lr and the tuned settings.
    columns = advice.columns[advice.columns.index("memory") : advice.columns.index("basin_low")]
    checks = ["check_learned", "check_loss"] * check
    notes = pl.concat_str("note", *["check_note"] * check, separator=" ", ignore_nulls=True)
    is_scaled = pl.col("batch_retuned").any() | (columns.index("lr") > 1)
    shown = advice.select(
        *("task_label", "method_label", *columns, *checks, *_ADVICE),
        pl.when(is_scaled).then("batch_retuned"),
        note=notes.fill_null(""),
    )
    shown = shown.select(column for column in shown if column.count() or column.name == "lr")
    name = memory_name(advice)
    return shown if name in shown else shown.rename({"memory": name}, strict=False)


def report(
    stores: Annotated[list[str] | None, Argument(help="One store, or several.")] = None,
    store_flags: shared.StoreFlags = None,
    output: shared.Report = None,
    figures: Annotated[
        str | None, Option(metavar="DIR", help="Also write each chart and the results table here.")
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
