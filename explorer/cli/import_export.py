"""`explorer import` and `explorer export`."""

import sys
from typing import Annotated, Any

from typer import Argument, Context, Option

import explorer
from explorer.cli import options as shared
from explorer.text.words import counted, printable


def _column(text: str, metavar: str = "COL") -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


def import_results(
    context: Context,
    source: Annotated[
        str, Argument(help="A table, a folder of runs, MLflow's database or an Optuna storage.")
    ],
    store: shared.Store = None,
    store_flag: shared.StoreFlag = None,
    lr: Annotated[
        str | None, _column("The learning rate. Nested fields by path: config.lr.")
    ] = None,
    loss: Annotated[str | None, _column("The final loss or score. Optuna needs none.")] = None,
    maximize: Annotated[bool, Option("--maximize", help="Higher is better.")] = False,
    memory: Annotated[str | None, _column("The column to use as memory, such as width.")] = None,
    seed: Annotated[str | None, _column("The column that tells repeated runs apart.")] = None,
    by: Annotated[list[str] | None, _column("Columns that define a curve.", "COL,...")] = None,
    best_over: Annotated[
        list[str] | None, _column("At each lr, take the best over these columns.", "COL,...")
    ] = None,
    step: Annotated[str | None, _column("The training step; only a run's last is kept.")] = None,
    initial_loss: Annotated[str | None, _column("The loss before training.", "LOSS|COL")] = None,
    empty_diverged: Annotated[
        bool, Option("--empty-diverged", help="An empty loss is NaN, as pandas saves it.")
    ] = False,
    failed_diverged: Annotated[
        bool, Option("--failed-diverged", help="A failed run diverged, as Optuna stores NaN.")
    ] = False,
    name: Annotated[
        str | None,
        Option(help="Imports with the same name share curves.", show_default="the file's name"),
    ] = None,
    task: Annotated[str | None, _column("Methods are compared within a task.", "NAME|COL")] = None,
    bins: Annotated[
        float | None, Option(help="Bins in a decade of lr; 0 for none.", show_default="2 if random")
    ] = None,
    study: Annotated[str | None, Option(help="Which study of an Optuna storage.")] = None,
    sheet: Annotated[str | None, Option(help="Which sheet of a workbook.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, if it is ambiguous.")] = None,
    encoding: Annotated[
        str | None, Option(help="The file's encoding.", show_default="UTF-8")
    ] = None,
) -> None:
    """Add another tool's results to a store, to query and plot them like a sweep's.

    With no --store, it shows what the source holds, and suggests a command or names a choice.
    """
    store = shared.store_to_write(store, store_flag)
    # The flags have the same names as the function's arguments.
    options: dict[str, Any] = context.params | {"by": by or (), "best_over": best_over or ()}
    options["store"] = store
    del options["store_flag"]
    if store is None or lr is None:
        from explorer.cli.survey import show_source

        given = {
            name: value
            for name, value in options.items()
            if value or (name == "bins" and bins == 0)
        }
        show_source(given.pop("source"), given)
        if store or (lr and loss):  # this was meant to import, and not to look
            missing = " and ".join(
                flag for flag, value in (("--store", store), ("--lr", lr)) if not value
            )
            raise explorer.InputError(f"Nothing was imported. Give {missing}.")
        return
    result = explorer.import_results(**options)
    print(
        f"{counted(result.trials, 'trial')} ({result.diverged:,} diverged) on "
        f"{counted(result.curves, 'curve')}: {result.added:,} added to {result.store}"
    )
    for cause, count in result.skipped.items():
        print(f"Left out: {counted(count, 'row')} ({cause})")
    for note in result.notes:
        print(f"Note: {printable(note)}", file=sys.stderr)


def export(
    *,
    store: shared.Store = None,
    store_flag: shared.StoreFlag = None,
    optuna: Annotated[str, Option(metavar="URL", help="A storage, such as sqlite:///studies.db.")],
    where: shared.Where = None,
) -> None:
    """Write each landscape as an Optuna study, for optuna-dashboard."""
    from explorer.cli.output import Destination

    store = shared.one_store(store, store_flag)
    Destination("table", None).write(explorer.export_optuna(store, optuna, where=where))
