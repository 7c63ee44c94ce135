"""Running a user's SQL with polars, and shortening its errors to their cause."""

import re
from collections.abc import Callable, Iterable, Mapping

import polars as pl

from explorer.errors import InputError, suggest


def run_sql(tables: Mapping[str, Callable[[], pl.LazyFrame]], sql: str) -> pl.DataFrame:
    """Run one statement. Only the tables that it names are computed."""
    if not sql.strip(" ;\n\t"):
        raise InputError("The query is empty. Try: SELECT * FROM sensitivity")
    words = set(re.findall(r"\w+", sql))
    listing = "tables" in map(str.lower, words)
    frames = {name: build() for name, build in tables.items() if name in words or listing}
    columns = (name for frame in frames.values() for name in frame.collect_schema())
    return _collected(lambda: pl.SQLContext(frames).execute(sql), "the query", columns, tables)


def filter_rows(rows: pl.LazyFrame, condition: str) -> pl.DataFrame:
    """Return the rows that meet an SQL condition."""
    return _collected(lambda: rows.filter(pl.sql_expr(condition)), "--where", rows.collect_schema())


def _collected(
    plan: Callable[[], pl.LazyFrame], what: str, columns: Iterable[str], tables: Iterable[str] = ()
) -> pl.DataFrame:
    """Run a query. An error after planning is chained, since a damaged file may be its cause."""
    is_planned = False
    try:
        (query := plan()).explain()
        is_planned = True
        return query.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("Resolved plan until failure")[0].strip()
        name = re.search(r"""column "(.*?)"|relation '(.*?)'""", cause)
        column, table = name.groups() if name else (None, None)
        if isinstance(error, pl.exceptions.ColumnNotFoundError) and column:
            hint = suggest(column, dict.fromkeys(columns))
            cause = f"There is no column {column!r} (text takes single quotes). {hint}"
        elif isinstance(error, pl.exceptions.SQLInterfaceError) and table:
            cause = f"There is no table {table!r}. {suggest(table, tables)}"
        else:
            cause += "\nWrite one statement in polars SQL; `DESCRIBE trials` lists the columns."
        raise InputError(f"Cannot run {what}: {cause}") from (error if is_planned else None)
