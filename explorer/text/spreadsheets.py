"""CSV that is safe to open in a spreadsheet."""

import polars as pl
import polars.selectors as cs


def as_csv(frame: pl.DataFrame) -> bytes:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = r"^([=+\-@\t\r])"
    names = pl.Series(frame.columns, dtype=pl.String).str.replace(formula, "'$1")
    safe = frame.with_columns(cs.string().str.replace(formula, "'$1"))
    return safe.rename(dict(zip(frame.columns, names, strict=True))).write_csv().encode()
