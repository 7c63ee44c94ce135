"""The catalog as a table."""

import inspect

import polars as pl
from pydantic.fields import FieldInfo

from explorer.analysis.trials.settings import as_text
from explorer.catalog import EVERYTHING

_COLUMNS = ("kind", "name", "summary", "option", "default", "description")


def components() -> pl.DataFrame:
    """Return one row for each option of each component."""
    rows = []
    for kind, entries in EVERYTHING.items():
        for name, entry in entries.items():
            for option in entry.option_names():
                field = entry.model_fields[option]
                summary = inspect.getdoc(entry)
                rows.append((kind, name, summary, option, _default(field), field.description))
    return pl.DataFrame(rows, dict.fromkeys(_COLUMNS, pl.String), orient="row")


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else as_text(field.default)
