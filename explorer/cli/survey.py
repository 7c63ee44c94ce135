"""`explorer import` with no flags."""

import shlex
from pathlib import Path

from explorer.cli.output import Destination
from explorer.imports.names import is_lr
from explorer.imports.runs import Roles
from explorer.imports.sources import read_source
from explorer.imports.survey import columns_of, suggested
from explorer.imports.trackers.run import Wanted
from explorer.text.uris import without_credentials
from explorer.text.words import counted, listed, printable


def show_source(source: str, store: str | None, lr: str | None, **reading: str | None) -> None:
    """`reading` has the flags that say how to read it: study, sheet, decimal and encoding."""
    table = read_source(
        source, Wanted(lr, None), reading["study"], reading["sheet"], reading["encoding"]
    )
    rows = counted(table.cells.height, table.unit if table.is_of_runs else "row")
    names = f": {listed(list(map(str, table.row_ids.head(4))))}" * table.is_of_runs
    print(printable(f"{table.origin} has {rows}{names}"))
    columns = columns_of(table)
    constant = columns.filter(columns["values"] < 2)
    if constant.height > 8 and constant.height < columns.height:
        columns = columns.filter(columns["values"] > 1)
        table.notes.append(f"These never vary: {listed(constant['column'].to_list(), 40, ', ')}")
    empty = (
        name
        for index, name in enumerate(table.names)
        if is_lr(name, None) and not table.text(index).count()
    )
    table.notes += [
        f"{name!r} is empty. A logged lr is no substitute if it followed a schedule."
        for name in empty
    ]
    Destination("table", None).write(columns)
    for note in table.notes:
        print(printable(note))
    name = table.title or Path(table.origin).resolve().stem
    command = [
        "explorer",
        "import",
        without_credentials(source),
        "--store",
        store or f"runs/{name}",
    ]
    command += [word for flag, value in reading.items() if value for word in (f"--{flag}", value)]
    if (found := suggested(table, reading["decimal"], lr)) is None:
        print("\nNo filled column is named like an lr, or none like a loss. Name them yourself:")
        command += ["--lr", lr or "COLUMN", "--loss", "COLUMN"]
    else:
        print("\nNothing was written. This command is a guess from the columns, so check it:")
        command += _flags(found.roles) + ["--maximize"] * found.maximize
    print(f"\n  {printable(shlex.join(command))}")
    if found and found.refusal:
        print(f"\nAs it stands, it would be refused. {printable(found.refusal)}")


def _flags(roles: Roles) -> list[str]:
    return [
        word
        for role, names in vars(roles).items()
        for name in ([names] if isinstance(names, str) else names or [])
        for word in (f"--{role.replace('_', '-')}", name)
    ]
