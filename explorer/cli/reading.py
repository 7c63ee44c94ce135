"""`explorer query` and `explorer report`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import explorer
from explorer.cli.options import Against, AllRevisions, StoreArgument, Target
from explorer.errors import InputError, suggest


def query(
    store: StoreArgument,
    sql: Annotated[str, Argument(help="SQL over trials, sensitivity, scaling and the rest.")],
    form: Annotated[
        str | None,
        Option("--format", help="table, csv, json or parquet.", show_default="by -o, else table"),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write to this file.")] = None,
    target: Target = None,
    against: Against = None,
    all_revisions: AllRevisions = False,
) -> None:
    """Run SQL over a store's trials and measures."""
    from explorer.api.reading import check_output, write_output
    from explorer.cli.output import FORMATS, encode

    ending = output.suffix[1:].lower() if output else ""
    form = form.lower() if form else ending if ending in FORMATS else "table"
    if form not in FORMATS:
        raise InputError(f"There is no --format {form!r}. {suggest(form, FORMATS)}")
    if form == "parquet" and not output and sys.stdout.isatty():
        raise InputError("Parquet is not text. Add -o FILE.")
    file = check_output(output) if output else None
    result = explorer.query(store, sql, target=target, against=against, all_revisions=all_revisions)
    if file:
        write_output(file, encode(result, form))
    else:
        sys.stdout.buffer.write(encode(result, form))
        sys.stdout.flush()


def report(
    stores: Annotated[list[str], Argument(metavar="STORE...", help="One store, or several.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The file to write.", show_default="reports/STORE.html"),
    ] = None,
    where: Annotated[
        str | None, Option(metavar="SQL", help="Keep the trials that meet this condition.")
    ] = None,
    target: Target = None,
    against: Against = None,
    all_revisions: AllRevisions = False,
) -> None:
    """Draw stores as one HTML file that opens with no network."""
    print(
        explorer.report(
            stores, output, where=where, target=target, against=against, all_revisions=all_revisions
        )
    )
