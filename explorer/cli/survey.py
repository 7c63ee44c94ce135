"""`explorer import` with no store: a preview of the source."""

import shlex
from pathlib import Path
from typing import Any

import explorer
from explorer.cli.output import Destination
from explorer.imports.names import is_lr
from explorer.imports.sources import read_source
from explorer.imports.survey import columns_of, suggested
from explorer.imports.table import Table
from explorer.imports.trackers.run import Wanted
from explorer.text.uris import without_credentials
from explorer.text.words import counted, listed, printable

_CHOICES = {
    "lr": "Choose --lr, the column of the lr that was set",
    "loss": "Choose --loss, the column by which runs are judged",
    "by": "Give these to --by if they tell methods apart, or else to --best-over, --seed or --step",
    "maximize": "Add --maximize if higher is better in this column",
}


def show_source(source: str, given: dict[str, Any]) -> None:
    """`given` has the flags that the user gave, under the names of `import_results`."""
    reading = (given.get(flag) for flag in ("study", "sheet", "encoding"))
    table = read_source(source, Wanted(given.get("lr"), given.get("loss")), *reading)
    _show_columns(table)
    flags, choices = suggested(table, given)
    store = flags.pop("store", f"runs/{table.title or Path(table.origin).resolve().stem}")
    problems = [
        f"{_CHOICES[flag]}: {listed(names, 12, ', ') or 'no column is clearly it'}."
        for flag, names in choices.items()
    ]
    if not problems:
        try:
            result = explorer.import_results(source, store=store, dry_run=True, **flags)
        except explorer.InputError as error:
            problems = [str(error)]
    print("\nNothing was written.", end=" ")
    if problems:
        print("No command is suggested, because this is left to you:\n")
        print("\n".join(f"- {printable(problem)}" for problem in problems))
        if flags:
            print(f"\nThe flags so far: {printable(shlex.join(_words(flags)))}")
        return
    left_out = ", ".join(f"{count:,} ({cause})" for cause, count in result.skipped.items())
    print(
        f"This command would import {counted(result.trials, 'trial')} on "
        f"{counted(result.curves, 'curve')}{left_out and f', and leave out {left_out}'}:"
    )
    command = ["explorer", "import", without_credentials(source), "--store", store, *_words(flags)]
    print(f"\n  {printable(shlex.join(command))}")


def _show_columns(table: Table) -> None:
    rows = counted(table.cells.height, table.unit if table.is_of_runs else "row")
    names = f": {listed(list(map(str, table.row_ids.head(4))))}" * table.is_of_runs
    print(printable(f"{table.origin} has {rows}{names}"), flush=True)
    columns, notes = columns_of(table), list(table.notes)
    notes += [
        f"{name!r} is empty. A logged lr is no substitute if it followed a schedule."
        for name in columns.filter(filled=0)["column"]
        if is_lr(name, None)
    ]
    constant = columns.filter(columns["values"] < 2)
    if 8 < constant.height < columns.height:
        columns = columns.filter(columns["values"] > 1)
        notes.append(f"These never vary: {listed(constant['column'].to_list(), 40, ', ')}")
    Destination("table", None).write(columns)
    for note in notes:
        print(printable(note))


def _words(flags: dict[str, Any]) -> list[str]:
    words = []
    for name, given in flags.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            words += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    return words
