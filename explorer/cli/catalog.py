"""`explorer list` and `explorer init`."""

import shlex
import sys
from typing import Annotated

from typer import Argument

import explorer
from explorer.errors import InputError, suggest


def list_components(
    name: Annotated[
        str | None,
        Argument(help="One component, or one kind: task, architecture, optimizer, probe."),
    ] = None,
) -> None:
    """Show the components with their options and defaults, and the bundled search spaces."""
    import polars as pl

    from explorer.catalog.values import fold
    from explorer.cli.output import table_text
    from explorer.space.document import bundled_spaces

    options = explorer.components()
    if name is not None:
        wanted = [fold(name), fold(name).removesuffix("s")]
        chosen = options.filter(pl.col("name").is_in(wanted) | pl.col("kind").is_in(wanted))
        if chosen.is_empty():
            known = dict.fromkeys([*options["kind"], *options["name"]])
            raise InputError(f"There is no component {name!r}. {suggest(name, known)}")
        options = chosen
    for (kind, entry, summary), rows in options.group_by(
        "kind", "name", "summary", maintain_order=True
    ):
        print(f"{kind} {entry}: {summary}" if kind != entry else f"{kind}: {summary}")
        cells = rows.select("option", "default", "description").rows()
        _, _, *lines = table_text(["", "", ""], cells, ()).splitlines()
        print(*(f"    {line}" for line in lines), "", sep="\n")
    if name is None:
        print(f"Bundled search spaces: {', '.join(bundled_spaces())}")


def init(folder: Annotated[str, Argument(help="The folder to write to.")] = ".") -> None:
    """Write a commented search space, with a model, an optimizer and a task of your own."""
    files = explorer.init(folder)
    print(*files, sep="\n")
    print(f"Run it with: explorer sweep {shlex.quote(str(files[0]))}", file=sys.stderr)
