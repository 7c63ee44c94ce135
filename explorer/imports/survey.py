"""Describes a source, and guesses from its columns how to import it. Nothing is written."""

import re
from dataclasses import dataclass, replace

import polars as pl

from explorer.analysis.curves.spellings import spellings
from explorer.errors import InputError
from explorer.imports.endings import STATE_COLUMN
from explorer.imports.logs import ITERATION
from explorer.imports.names import LOSS, SEED, STEPS, is_lr, is_result, last_part
from explorer.imports.numbers import Numbers
from explorer.imports.runs import Roles, read_runs
from explorer.imports.table import Table

_HELD_OUT = re.compile(r"val|test|dev")
_MEMORY = re.compile(r"memory|(seq(uence)?|context)_?len(gth)?|width|(n_|num_)?tokens")
_METHOD = re.compile(r"opt|alg|method|model|arch|name|task|env|data")
_BOOKKEEPING = re.compile(r"time|date|pid|host|node|done|runtime|iterations?_|checkpoint|_per_sec")


@dataclass(frozen=True)
class Suggestion:
    """The roles that the columns seem to have, and why they would be refused, if they would."""

    roles: Roles
    maximize: bool
    refusal: str | None


def columns_of(table: Table) -> pl.DataFrame:
    """Each column's name, how many rows fill it, how many values it has, and the first few."""
    texts = (table.text(index).drop_nulls() for index in range(len(table.names)))
    rows = [
        (
            name,
            text.len(),
            text.n_unique(),
            ", ".join(text.unique(maintain_order=True).head(3).str.head(20)),
        )
        for name, text in zip(table.names, texts, strict=True)
    ]
    return pl.DataFrame(rows, ["column", "filled", "values", "examples"], orient="row")


def suggested(table: Table, decimal: str | None, lr: str | None = None) -> Suggestion | None:
    """Return None if no column is named like an lr, or none like a loss or a score."""
    texts = {name: table.text(i) for i, name in enumerate(table.names) if table.text(i).count()}
    counts = {name: text.drop_nulls().n_unique() for name, text in texts.items()}
    numeric = [name for name, text in texts.items() if _is_numeric(text)]
    lrs = [name for name in numeric if is_lr(name, lr)]
    # A setting is exact, where a folder's name may be rounded and a logged lr may miss its peak.
    lr = min(
        lrs,
        key=lambda column: (
            counts[column] < 2,
            column in table.scheduled,
            column.startswith("path."),
        ),
        default=None,
    )
    results = [column for column in numeric if is_result(column, None)]
    loss = next(iter(table.objectives), None) or min(
        results,
        key=lambda column: (
            counts[column] < 2,
            not LOSS.search(column.lower()),
            not _HELD_OUT.search(column.lower()),
            len(column),
        ),
        default=None,
    )
    if lr is None or loss is None:
        return None
    varying = [
        column for column in texts if counts[column] > 1 and column not in (lr, loss, *results)
    ]
    seed = next((column for column in varying if SEED.fullmatch(last_part(column))), None)
    memory = next(
        (
            column
            for column in varying
            if column in numeric and _MEMORY.fullmatch(last_part(column))
        ),
        None,
    )
    steps = [column for column in varying if last_part(column) in STEPS and column in numeric]
    settings = [
        column
        for column in varying
        if column not in (seed, memory, *steps)
        and 2 * counts[column] <= table.cells.height + (column not in numeric)
        and not (STATE_COLUMN.fullmatch(column) or _BOOKKEEPING.search(column.lower()))
    ]
    settings.sort(
        key=lambda column: (
            column.startswith("path"),
            not _METHOD.search(column.lower()),
            counts[column],
        )
    )
    key = pl.DataFrame({"lr": _lrs(table, lr, decimal)})
    key = key.with_columns(texts[part].alias(f"key {part}") for part in (seed, memory) if part)
    by: list[str] = []
    best_over: list[str] = []
    for name in settings:
        wider = key.with_columns(texts[name].alias(f"key {name}"))
        # In a random search every lr is new, and a method's name still tells curves apart.
        is_method = name not in numeric and _METHOD.search(name.lower()) and not by
        if wider.n_unique() > key.n_unique() or (is_method and counts[name] <= 10):
            key = wider
            (best_over if name in numeric and not _METHOD.search(name.lower()) else by).append(name)
    roles = Roles(lr, loss, memory, seed, by=by, best_over=best_over)
    if key.is_duplicated().any():
        if steps and (not table.is_of_runs or ITERATION in steps):
            roles = replace(
                roles, step=min(steps, key=lambda column: STEPS.index(last_part(column)))
            )
        elif seed is None and "path" in texts:
            roles = replace(roles, seed="path")
    maximize = table.objectives.get(loss, not LOSS.search(loss.lower()))
    try:
        read_runs(table, roles, decimal)
    except InputError as error:
        return Suggestion(roles, maximize, str(error))
    return Suggestion(roles, maximize, None)


def _is_numeric(text: pl.Series) -> bool:
    """Whether most values are numbers, or lists of them."""
    pattern = r"(?i)^(\[.*, ?|\[)?[+−-]?(nan|inf\w*|null|[\d.,\s]*\d(e[+−-]?\d+)?%?)\]?$"
    return 2 * text.str.contains(pattern).sum() > text.count()


def _lrs(table: Table, name: str, decimal: str | None) -> pl.Series:
    index = table.names.index(name)
    lrs = Numbers(table, [index], index, decimal).typed(index)
    if not lrs.dtype.is_numeric():
        return lrs
    return spellings(lrs.cast(pl.Float64).to_frame("lr"), [])
