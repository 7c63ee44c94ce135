"""`explorer status` and `explorer compact`."""

from typing import Annotated

from typer import Option

import explorer
from explorer.cli.options import StoreArgument
from explorer.errors import InputError, suggest
from explorer.text.words import counted, duration, printable

_COUNTS = "planned", "completed", "diverged", "failed", "missing"
_SHOWN_ERRORS = 10


def status(
    store: StoreArgument,
    form: Annotated[str, Option("--format", help="table or json.")] = "table",
) -> None:
    """Count each sweep's trials, and group its errors. This is safe during a sweep."""
    from explorer.cli.output import table_text

    if form.lower() not in ("table", "json"):
        raise InputError(f"There is no --format {form!r}. {suggest(form, ('table', 'json'))}")
    sweeps = explorer.status(store)
    if form.lower() == "json":
        print(sweeps.write_json())
        return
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
    print(table_text(header, rows, numeric=range(2, 8)), end="")
    for name, count in sweeps.select("name", "may_add").iter_rows():
        if count:
            print(
                f"\nRefinement or more seeds may add up to {count:,} trials to {printable(name)}."
            )
    for name, sweep_id, errors in sweeps.select("name", "sweep_id", "errors").iter_rows():
        if errors:
            print(f"\nErrors of {printable(name)} ({sweep_id[:8]}):")
        for group in errors[:_SHOWN_ERRORS]:
            print(f"  {counted(group['trials'], 'trial')}: {printable(str(group['error']))}")
        if errors[_SHOWN_ERRORS:]:
            print(f"  … and {len(errors) - _SHOWN_ERRORS:,} more; --format json gives them all.")


def compact(store: StoreArgument) -> None:
    """Merge a store's small files. This is safe to interrupt, and to run during a sweep."""
    for table, before, after in explorer.compact(store).iter_rows():
        if before:
            print(f"{table}: {counted(before, 'file')} → {after:,}")
