"""Reading stores: queries, reports, charts and predictions."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import polars as pl

from explorer.analysis import Tables, run_sql
from explorer.api.predicting import asked_for, predicted
from explorer.catalog.values import user_path
from explorer.errors import ExplorerError, InputError, suggest
from explorer.store import Manifest, Store, read_stores
from explorer.store.files import write_file
from explorer.text.uris import without_credentials

if TYPE_CHECKING:
    import altair as alt

Stores = str | Path | Sequence[str | Path]
Result = TypeVar("Result")
_IMAGES = "svg", "pdf", "png"


def query(
    store: Stores,
    sql: str,
    *,
    where: str | None = None,
    target: float | None = None,
    against: str | None = None,
    all_revisions: bool = False,
    sweep: str | None = None,
) -> pl.DataFrame:
    """Run SQL over a store's tables, such as `trials`, `sensitivity` and `scaling`.

    Args:
        store: a store, or several to read as one.
        sql: one statement, in polars' dialect.
        where: an SQL condition on `trials`. Measures use only the trials that meet it.
        target: the loss that counts as learned, in place of each task's own.
        against: a numeric option to use instead of memory, such as "architecture_hidden".
        all_revisions: also show trials of components that have since been revised.
        sweep: a sweep's name or id. Only its trials are read, as in the report that it wrote.
    """
    return read_tables(
        store,
        lambda tables: run_sql(tables.builders(), sql),
        where,
        target,
        against,
        all_revisions,
        sweep,
    )


def report(
    store: Stores,
    output: str | Path | None = None,
    *,
    figures: str | Path | None = None,
    figure_format: str = "svg",
    where: str | None = None,
    target: float | None = None,
    against: str | None = None,
    all_revisions: bool = False,
    sweep: str | None = None,
) -> Path:
    """Write one HTML file that works offline, by default reports/STORE.html.

    With `figures`, each chart is also written into that folder as "svg", "pdf" or "png", and the
    table of results as results.tex and results.md. The other arguments are as in `query`.
    """
    if (form := figure_format.lower()) not in _IMAGES:
        raise InputError(f"There is no --figure-format {form!r}. {suggest(form, _IMAGES)}")
    folder = None if figures is None else check_output(f"{figures}/chart.{form}").parent
    title = "+".join(opened.folder.title for opened in open_stores(store))
    page = check_page(output or Path("reports", f"{title}.html"))

    def write(tables: Tables) -> None:
        write_report(tables, title, page, folder, form)

    read_tables(store, write, where, target, against, all_revisions, sweep)
    return page


def charts(
    store: Stores,
    *,
    where: str | None = None,
    target: float | None = None,
    against: str | None = None,
    all_revisions: bool = False,
    sweep: str | None = None,
) -> "dict[str, alt.TopLevelMixin]":
    """Return the report's Altair charts by name. The arguments are as in `report`."""
    from explorer import reports

    def draw(tables: Tables) -> "dict[str, alt.TopLevelMixin]":
        _require_trials(tables)
        return reports.Report(tables).charts()

    return read_tables(store, draw, where, target, against, all_revisions, sweep)


def predict(
    store: Stores,
    memory: float | None = None,
    *,
    at: Mapping[str, float] | None = None,
    where: str | None = None,
    target: float | None = None,
    against: str | None = None,
    all_revisions: bool = False,
    sweep: str | None = None,
    check: bool = False,
) -> pl.DataFrame:
    """Return, for each method, the lr to use at a point that was not run, and the basin to expect.

    A numeric setting that was tuned beside the lr is advised too. A method gets nulls and a `note`
    if it has too few usable curves, or if its basin is expected to have closed.

    Args:
        memory: the memory or, with `against`, the value of that option.
        at: values of any numeric options, such as {"memory": 4096, "architecture_hidden": 1024}.
            The laws are fitted over all of these together. Any other option tells the rows apart.
        check: train at the advice in this process; `check_learned` says how it went. That imports
            the code that the store's search spaces name, so check only stores you trust.

    The other arguments are as in `query`.

    Raises:
        InputError: if no method has enough usable curves.
    """
    asked = asked_for(memory, at or {})

    def read(tables: Tables) -> pl.DataFrame:
        return predicted(tables, asked, check)

    return read_tables(store, read, where, target, against, all_revisions, sweep)


def read_tables(
    store: Stores,
    read: Callable[[Tables], Result],
    where: str | None = None,
    target: float | None = None,
    against: str | None = None,
    all_revisions: bool = False,
    sweep: str | None = None,
) -> Result:
    """Call `read` on the stores' tables, and warn if they hold trials that are out of date."""

    def warned(stores: list[Store]) -> Result:
        tables = Tables(
            stores,
            sweep=None if sweep is None else _sweep_called(sweep, stores),
            where=where,
            target=target,
            against=against,
            all_revisions=all_revisions,
        )
        result = read(tables)
        for caution in tables.outdated:
            logging.getLogger("explorer").warning(caution)
        return result

    return read_stores(open_stores(store), warned)


def _sweep_called(name: str, stores: list[Store]) -> Manifest:
    """The sweep or import with this id, or the latest with this name."""
    manifests = [manifest for store in stores for manifest in store.manifests]
    # `status` shows the first eight characters of an id.
    if found := [own for own in manifests if name in (own.name, own.sweep_id, own.sweep_id[:8])]:
        return max(found, key=lambda manifest: manifest.written_at)
    names = dict.fromkeys(manifest.name for manifest in manifests)
    raise InputError(f"There is no --sweep {name!r} in the store. {suggest(name, names)}")


def check_output(output: str | Path) -> Path:
    """Refuse a file that cannot be written, before the work that would fill it."""
    if re.match(r"[a-z][a-z0-9+]+:/", str(output)):  # a Path has folded the two slashes into one
        shown = without_credentials(re.sub(":/+", "://", str(output), count=1))
        raise InputError(f"Cannot write {shown}: only a store can be a URI. Give a file's path.")
    path = user_path(output)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise InputError(f"Cannot write {path}: {nearest} is in the way. Choose another place.")
    return path


def check_page(output: str | Path) -> Path:
    """As `check_output`, for a report."""
    path = check_output(output)
    if path.suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(
            f"A report is HTML, so {path} would be misnamed. End its name with .html. For a "
            "table, use `explorer query -o`, and for images, `explorer report --figures`."
        )
    return path


def write_output(path: Path, data: bytes) -> None:
    """Write a file atomically, so that a failure leaves the earlier version intact."""
    try:
        write_file(path, data)
    except OSError as error:
        raise ExplorerError(
            f"Cannot write {path}: {error.strerror}. Fix that, or choose another place."
        ) from None


def write_report(
    tables: Tables, title: str, page: Path, figures: Path | None = None, form: str = "svg"
) -> None:
    _require_trials(tables)
    from explorer.reports import Report, images

    drawn = Report(tables)
    write_output(page, drawn.page(title).encode())
    if figures is not None:
        for name, text in drawn.results.items():
            write_output(figures / name, text.encode())
        for name, image in images(drawn.charts(), form):
            write_output(figures / name, image)


def open_stores(stores: Stores) -> list[Store]:
    locations = [stores] if isinstance(stores, str | os.PathLike) else stores
    if not locations:
        raise InputError("No store is given. Name at least one.")
    return [Store.existing(location) for location in locations]


def _require_trials(tables: Tables) -> None:
    if tables.sensitivity.is_empty():
        cause = "but tuning rounds has" if tables.tuning.height else "has"
        cause = f"meets the condition {tables.where!r}" if tables.where else f"{cause} been stored"
        raise InputError(f"There is nothing to draw: no trial {cause}.")
