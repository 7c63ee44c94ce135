"""The arguments that several commands share, and the rules for combining them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explorer.errors import InputError
from explorer.text.uris import without_credentials

# Every command that has a store takes it by position or by --store.
Store = Annotated[
    str | None, Argument(help="Where trials are kept: a folder such as runs/quickstart, or a URI.")
]
# It is a list, so that a second store is refused and does not replace the first.
StoreFlag = Annotated[
    list[str] | None, Option("--store", help="The store, in place of the argument.")
]
StoreFlags = Annotated[
    list[str] | None,
    Option("--store", help="The store, in place of the argument. Repeat it to read several."),
]

# What is read, and where the result goes.
Format = Annotated[
    str | None,
    Option(
        "--format",
        help="table, csv, json, parquet, latex or markdown.",
        show_default="by -o, else table",
    ),
]
Output = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]
Report = Annotated[
    Path | None,
    Option(
        "--report", "--output", "-o", help="The report's file.", show_default="reports/NAME.html"
    ),
]
NoReport = Annotated[bool, Option("--no-report", help="Write no report.")]
Where = Annotated[
    str | None, Option(metavar="SQL", help="Keep the trials that meet this condition.")
]
Target = Annotated[
    float | None, Option(metavar="LOSS", help="The loss that counts as learned, for every task.")
]
Against = Annotated[
    str | None, Option(metavar="COL", help="A numeric option to use instead of memory.")
]
Sweep = Annotated[
    str | None, Option(metavar="NAME", help="Keep the trials of one sweep, by its name or id.")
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


def existing_stores(
    by_position: str | Sequence[str] | None, by_flag: str | Sequence[str] | None
) -> list[str]:
    """Return the stores of a command that reads, which needs at least one."""
    if stores := _agreed(by_position, by_flag):
        return stores
    raise InputError(
        "No store is given. Name its folder or URI after the command, or with --store, as in "
        "--store runs/quickstart."
    )


def one_store(by_position: str | None, by_flag: Sequence[str] | None) -> str:
    """Return the store of a command that takes exactly one."""
    first, *others = existing_stores(by_position, by_flag)
    if set(others) - {first}:
        raise InputError("This command takes one store. Run it once for each.")
    return first


def store_to_write(by_position: str | None, by_flag: Sequence[str] | None) -> str | None:
    """Return the store of a command that may create one, or None if none is given.

    A new store that is given by position must look like a path. Otherwise the stray last word of
    `--memory 2 4` or `--set a=1 b=2` would become a store, and the wrong trials would run.
    """
    if by_position and "/" not in by_position.partition("=")[0] and not Path(by_position).is_dir():
        raise InputError(
            f"The argument {without_credentials(by_position)!r} is not expected. If it is a new "
            "store, write --store before it. If it is one more value of a flag, repeat the flag."
        )
    if by_position and Path(by_position).suffix.lower() in (".html", ".yaml", ".yml"):
        raise InputError(
            f"{without_credentials(by_position)!r} is a file's name, where the store is expected. "
            "If it is the report, write -o before it."
        )
    return one_store(by_position, by_flag) if by_position or by_flag else None


def report_choice(report: Path | None, no_report: bool) -> Path | bool:
    """Return the `report` argument of `explorer.sweep` and `explorer.compare`."""
    if report and no_report:
        raise InputError("--report (or -o) and --no-report contradict each other. Keep one.")
    return report or not no_report


def _agreed(*ways: str | Sequence[str] | None) -> list[str]:
    """Return the stores that were given, and refuse an argument and a flag that disagree."""
    by_position, by_flag = ([way] if isinstance(way, str) else list(way or ()) for way in ways)
    if (
        by_position
        and by_flag
        and {*map(os.path.normpath, by_position)} != {*map(os.path.normpath, by_flag)}
    ):
        first, second = (", ".join(map(without_credentials, way)) for way in (by_position, by_flag))
        raise InputError(
            f"The store is given twice: {first} as an argument, and {second} with --store. "
            "Keep one of the two."
        )
    return by_position or by_flag
