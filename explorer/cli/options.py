"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StoreArgument = Annotated[str, Argument(help="A folder such as runs/quickstart, or a URI.")]
Format = Annotated[
    str | None,
    Option("--format", help="table, csv, json or parquet.", show_default="by -o, else table"),
]
Output = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]
Where = Annotated[
    str | None, Option(metavar="SQL", help="Keep the trials that meet this condition.")
]
Target = Annotated[
    float | None, Option(metavar="LOSS", help="The loss that counts as learned, for every task.")
]
Against = Annotated[
    str | None, Option(metavar="COL", help="A numeric option to use instead of memory.")
]
AllRevisions = Annotated[
    bool, Option("--all-revisions", help="Include trials of outdated component revisions.")
]
