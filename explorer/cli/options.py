"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StoreArgument = Annotated[str, Argument(help="A folder such as runs/quickstart, or a URI.")]
Format = Annotated[
    str | None,
    Option(
        "--format",
        help="table, csv, json, parquet, latex or markdown.",
        show_default="by -o, else table",
    ),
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

# How a sweep runs.
DryRun = Annotated[bool, Option("--dry-run", help="Count trials and packs, and estimate the time.")]
Executor = Annotated[str, Option(help="ray, or local to train in this process on one core or GPU.")]
Address = Annotated[
    str | None,
    Option(help="A running cluster: HOST:PORT or auto.", show_default="RAY_ADDRESS, else local"),
]
Device = Annotated[str, Option(help="cpu, cuda, or auto for CUDA if there are GPUs.")]
Workers = Annotated[
    int | None, Option(help="The most packs to train at once.", show_default="all that fit")
]
GpusPerWorker = Annotated[float, Option(help="The share of a GPU for each worker.")]
PackTimeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The time limit of one pack.", show_default="by its size"),
]
Report = Annotated[Path | None, Option(help="The report's file.", show_default="reports/NAME.html")]
NoReport = Annotated[bool, Option("--no-report", help="Write no report.")]
