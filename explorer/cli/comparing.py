"""`explorer compare`."""

import sys
import textwrap
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import explorer
from explorer.cli import options as shared
from explorer.cli.sweeps import interruptible, print_dry_run, print_errors
from explorer.text.words import printable

if TYPE_CHECKING:
    import polars as pl


def compare(
    store: shared.Store = None,
    mixer: Annotated[str | None, Option(metavar="FILE:CLASS", help="Your own mixer.")] = None,
    cell: Annotated[str | None, Option(metavar="FILE:CLASS", help="Your own cell.")] = None,
    architecture: Annotated[
        str | None, Option(metavar="NAME", help="A built-in architecture, or your whole model.")
    ] = None,
    optimizer: Annotated[
        str | None, Option(metavar="NAME", help="A built-in optimizer, or FILE:CLASS for your own.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="OPTION=VALUE", help="An option of the newcomer, as in heads=2."),
    ] = None,
    suite: Annotated[str, Option(help="small for a laptop, or full for a cluster.")] = "small",
    store_flag: shared.StoreFlag = None,
    dry_run: shared.DryRun = False,
    executor: shared.Executor = "ray",
    address: shared.Address = None,
    device: shared.Device = "auto",
    workers: shared.Workers = None,
    gpus_per_worker: shared.GpusPerWorker = 1.0,
    pack_timeout: shared.PackTimeout = None,
    report: shared.Report = None,
    no_report: shared.NoReport = False,
) -> None:
    """Find out whether a layer or an optimizer beats today's once tuned, or is easier to tune.

    The store is runs/compare unless you give one.
    """
    page = shared.report_choice(report, no_report)
    if (store := shared.store_to_write(store, store_flag)) is None:
        store = "runs/compare"
    options = dict(map(_assignment, settings or ()))
    running: dict[str, Any] = {
        "executor": executor.lower(),
        "device": device.lower(),
        "workers": workers,
        "gpus_per_worker": gpus_per_worker,
    }
    if dry_run:
        from explorer.api.suites import entered
        from explorer.store import Store
        from explorer.store.compacting import has_sweeps_of

        print("Checking the newcomer, and timing a few of its steps.", file=sys.stderr)
        entry = entered(mixer, cell, architecture, optimizer, options, suite)
        is_copied = entry.shipped and has_sweeps_of(Store(entry.shipped), Store(store))
        shipped = None if is_copied else entry.shipped
        plan = explorer.dry_run(entry.space, store=shipped or store, **running)
        print_dry_run(plan, "the field's store" if shipped else plan.store)
        return
    with interruptible():
        result = explorer.compare(
            mixer=mixer,
            cell=cell,
            architecture=architecture,
            optimizer=optimizer,
            options=options,
            suite=suite,
            store=store,
            address=address,
            pack_timeout=pack_timeout,
            report=page,
            first_table=_print_first,
            **running,
        )
    for task in result.unmeasured:
        print(f"On {printable(task)}, every trial of the newcomer diverged or failed: no verdict.")
    has_verdicts = _print_verdicts(result.verdicts)
    print(f"Store:  {result.store}")
    if result.report:
        print(f"Report: {result.report}")
    print_errors(result.errors)
    if not has_verdicts:
        raise Exit(1)


def _assignment(text: str) -> tuple[str, Any]:
    from explorer.space.yaml_text import parse_yaml

    key, equals, value = text.partition("=")
    if not equals or "." in key:
        raise explorer.InputError(
            f"--set {text}: Write OPTION=VALUE for the newcomer, as in --set heads=2. The suite "
            "itself is fixed: to change it, sweep the search space at the end of a report."
        )
    return key.strip(), parse_yaml(value, f"--set {text}")[1]


def _print_first(verdicts: "pl.DataFrame") -> None:
    print("Provisional, from the first lrs and seeds. The final table follows.\n", file=sys.stderr)
    _print_verdicts(verdicts, is_provisional=True)


def _print_verdicts(verdicts: "pl.DataFrame", is_provisional: bool = False) -> bool:
    """Return whether there are any."""
    from explorer.cli.output import table_text
    from explorer.reports.verdict_tables import matrix_of

    if (matrix := matrix_of(verdicts, is_provisional)) is None:
        return False
    file = sys.stderr if is_provisional else sys.stdout
    values = [value for own in matrix.columns.values() for value in own]
    lines = [(matrix.axis, values)]
    for title, block in matrix.blocks.items():
        lines.append((title, [""] * len(values)))
        lines += [(f"  {label}", [cell.text for cell in cells]) for label, cells in block.items()]
    # The columns of one heading are joined, so that a long heading widens only all of them.
    full = [texts for _, texts in lines if len(texts) == len(values)]
    widths = [max(len(texts[index]) for texts in full) for index in range(len(values))]

    def under_headings(texts: list[str]) -> list[str]:
        if len(texts) < len(values):  # each covers a whole heading
            return texts
        padded = map(str.ljust, texts, widths)
        return [" ".join(islice(padded, len(own))) for own in matrix.columns.values()]

    rows = ([label, *under_headings(texts)] for label, texts in lines)
    print(textwrap.fill(printable(" ".join(matrix.sentences)), 100), end="\n\n", file=file)
    print(table_text(["", *matrix.columns], rows, ()), file=file)
    print(*map(printable, matrix.notes), sep="\n", end="\n\n", file=file, flush=True)
    return True
