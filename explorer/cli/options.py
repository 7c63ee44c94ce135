"""The arguments that several commands share."""

from typing import Annotated

from typer import Argument, Option

StoreArgument = Annotated[str, Argument(help="A folder such as runs/quickstart, or a URI.")]
Target = Annotated[
    float | None, Option(metavar="LOSS", help="The loss that counts as learned, for every task.")
]
Against = Annotated[
    str | None, Option(metavar="COL", help="A numeric option to put in memory's place.")
]
AllRevisions = Annotated[
    bool, Option("--all-revisions", help="Include trials of components revised since.")
]
