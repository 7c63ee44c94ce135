"""`explorer status`, `explorer logs` and `explorer compact`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import explorer
from explorer.cli import options as shared
from explorer.errors import InputError
from explorer.text.words import counted, duration, printable

if TYPE_CHECKING:
    import polars as pl

_COUNTS = "planned", "completed", "diverged", "failed", "missing"
_SHOWN_ERRORS = 10


def status(
    store: shared.Store = None,
    store_flag: shared.StoreFlag = None,
    form: shared.Format = None,
    output: shared.Output = None,
) -> None:
    """Count each sweep's trials, and group its errors. This is safe during a sweep."""
    from explorer.cli.output import Destination

    destination = Destination(form, output)
    sweeps = explorer.status(shared.one_store(store, store_flag))
    if destination.form == "table":
        destination.write_bytes(_status_text(sweeps).encode())
    else:
        # Each sweep has a list of errors, which only these two formats can hold.
        is_nested = destination.form in ("json", "parquet")
        destination.write(sweeps if is_nested else sweeps.drop("errors"))


def logs(
    store: shared.Store = None,
    trial_id: Annotated[str | None, Argument(help="The trial's id, or its start.")] = None,
    store_flag: shared.StoreFlag = None,
    output: shared.Output = None,
) -> None:
    """Print what a trial of your own `train` or `command` printed."""
    from explorer.cli.output import Destination

    if store_flag and not trial_id:
        store, trial_id = None, store
    if not trial_id:
        raise InputError(
            "Give a store, by position or with --store, and a trial_id, as in "
            "`explorer logs runs/my 3fa9c2`."
        )
    text = explorer.logs(shared.one_store(store, store_flag), trial_id)
    if not text:
        print("That trial printed nothing, or was not a script's.", file=sys.stderr)
    Destination("table", output).write_bytes(text.encode())


def compact(store: shared.Store = None, store_flag: shared.StoreFlag = None) -> None:
    """Merge a store's small files. This is safe to interrupt, and to run during a sweep."""
    tables = explorer.compact(shared.one_store(store, store_flag))
    for table, before, after in tables.iter_rows():
        if before:
            print(f"{table}: {counted(before, 'file')} → {after:,}")


def _status_text(sweeps: "pl.DataFrame") -> str:
    from explorer.cli.output import table_text

    rows = [
        [
            sweep["name"],
            sweep["sweep_id"][:8],
            *(f"{sweep[name]:,}" for name in _COUNTS),
            duration(sweep["seconds"]) if sweep["seconds"] else "–",
            f"{last:%Y-%m-%d %H:%M %Z}" if (last := sweep["last_written_at"]) else "–",
        ]
        for sweep in sweeps.iter_rows(named=True)
    ]
    header = ["sweep", "id", *_COUNTS, "compute", "last trial"]
    text = table_text(header, rows, numeric=range(2, 8))
    for name, count in sweeps.select("name", "may_add").iter_rows():
        if count:
            text += (
                f"\nRefinement or more seeds may add up to {count:,} trials to {printable(name)}.\n"
            )
    for name, sweep_id, errors in sweeps.select("name", "sweep_id", "errors").iter_rows():
        if errors:
            text += f"\nErrors of {printable(name)} ({sweep_id[:8]}):\n"
        for group in errors[:_SHOWN_ERRORS]:
            text += f"  {counted(group['trials'], 'trial')}: {printable(str(group['error']))}\n"
        if hidden := len(errors[_SHOWN_ERRORS:]):
            text += f"  … and {hidden:,} more; --format json gives them all.\n"
    return text
