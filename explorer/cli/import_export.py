"""`explorer import` and `explorer export`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

import explorer
from explorer.cli.options import StoreArgument, Where
from explorer.text.words import counted


def _column(text: str, metavar: str = "COL") -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


def import_results(
    source: Annotated[
        str, Argument(help="CSV, TSV, Parquet, JSON(L), a Ray Tune folder or an Optuna storage.")
    ],
    store: Annotated[str, Option(help="The store to add to, or to make.")],
    lr: Annotated[str, _column("The learning rate. Nested fields by path: config.lr.")],
    loss: Annotated[str | None, _column("The final loss or score. Optuna needs none.")] = None,
    maximize: Annotated[bool, Option("--maximize", help="Higher is better.")] = False,
    memory: Annotated[str | None, _column("What plays memory's part: width, tokens.")] = None,
    seed: Annotated[str | None, _column("What tells repeats of one setting apart.")] = None,
    by: Annotated[list[str] | None, _column("What tells curves apart.", "COL,...")] = None,
    best_over: Annotated[
        list[str] | None, _column("Take the best setting of these at each lr.", "COL,...")
    ] = None,
    step: Annotated[str | None, _column("Keep each run's last row by this.")] = None,
    initial_loss: Annotated[str | None, _column("The loss before training.", "LOSS|COL")] = None,
    empty_diverged: Annotated[
        bool, Option("--empty-diverged", help="An empty loss is NaN, as pandas saves it.")
    ] = False,
    name: Annotated[
        str | None, Option(help="Imports of one name share curves.", show_default="the file's")
    ] = None,
    task: Annotated[str | None, _column("Methods are compared within a task.", "NAME|COL")] = None,
    bins: Annotated[
        float | None, Option(help="Bins in a decade of lr; 0 for none.", show_default="2 if random")
    ] = None,
    study: Annotated[str | None, Option(help="Which study of an Optuna storage.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, if it is ambiguous.")] = None,
    encoding: Annotated[str | None, Option(help="Of a text file.", show_default="UTF-8")] = None,
) -> None:
    """Add another tool's results to a store, to query and draw them like any others."""
    from explorer.cli.output import printable

    result = explorer.import_results(
        source,
        store=store,
        lr=lr,
        loss=loss,
        maximize=maximize,
        memory=memory,
        seed=seed,
        by=by or (),
        best_over=best_over or (),
        step=step,
        initial_loss=initial_loss,
        empty_diverged=empty_diverged,
        name=name,
        task=task,
        bins=bins,
        study=study,
        decimal=decimal,
        encoding=encoding,
    )
    print(
        f"{counted(result.trials, 'trial')} ({result.diverged:,} diverged) on "
        f"{counted(result.curves, 'curve')}: {result.added:,} added to {result.store}"
    )
    for cause, count in result.skipped.items():
        print(f"Left out: {counted(count, 'row')} ({cause})")
    for note in result.notes:
        print(f"Note: {printable(note)}", file=sys.stderr)


def export(
    store: StoreArgument,
    optuna: Annotated[str, Option(metavar="URL", help="A storage, such as sqlite:///studies.db.")],
    where: Where = None,
) -> None:
    """Write each landscape as an Optuna study, for optuna-dashboard."""
    from explorer.cli.output import Destination

    Destination("table", None).write(explorer.export_optuna(store, optuna, where=where))
