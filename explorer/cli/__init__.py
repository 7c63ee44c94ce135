"""The command line. Results go to standard output, and everything else to standard error."""

import logging
import sys
from typing import Annotated

import typer

from explorer import ExplorerError, InputError, __version__
from explorer.cli import catalog, comparing, doctor, import_export, reading, stores, sweeps
from explorer.execution.local import LocalExecutor

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(sweeps.sweep)
app.command()(comparing.compare)
app.command()(stores.status)
app.command()(stores.logs)
app.command()(reading.query)
app.command()(reading.report)
app.command()(reading.predict)
app.command("import")(import_export.import_results)
app.command()(import_export.export)
app.command()(stores.compact)
app.command("list")(catalog.list_components)
app.command()(catalog.init)
app.command()(doctor.doctor)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Map which learning rates work, and how that range moves as memory grows."""


def main() -> None:
    """Exit with 0 when done, 1 if some work failed, 2 for bad input and 130 if interrupted."""
    LocalExecutor.owns_process = True
    notes = logging.StreamHandler()
    notes.setFormatter(logging.Formatter("Note: %(message)s"))
    logging.getLogger("explorer").addHandler(notes)
    try:
        app(prog_name="explorer")
    except ExplorerError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
