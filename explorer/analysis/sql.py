"""Users' SQL, run by polars, with its errors cut down to the cause."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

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
    with _explained("the query", columns, tables):
        return pl.SQLContext(frames).execute(sql, eager=True)


def filter_rows(rows: pl.LazyFrame, condition: str) -> pl.DataFrame:
    """Return the rows that meet an SQL condition."""
    with _explained("--where", rows.collect_schema(), ()):
        return rows.filter(pl.sql_expr(condition)).collect()


@contextmanager
def _explained(what: str, columns: Iterable[str], tables: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("Resolved plan until failure")[0].strip()
        if missing := re.search(r'unable to find column "(.*?)"', cause):
            hint = suggest(missing[1], dict.fromkeys(columns))
            cause = f"There is no column {missing[1]!r} (text takes single quotes). {hint}"
        elif missing := re.search(r"relation '(.*?)' was not found", cause):
            cause = f"There is no table {missing[1]!r}. {suggest(missing[1], tables)}"
        else:
            cause += "\nWrite one statement in polars SQL; `DESCRIBE trials` lists the columns."
        raise InputError(f"Cannot run {what}: {cause}") from None
