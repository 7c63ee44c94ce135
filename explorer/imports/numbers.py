"""Parses numbers with a decimal point or comma, thousands separators or a percent sign.

A value such as `1,024` is ambiguous. It is refused unless --decimal or other values settle it.
"""

from collections.abc import Sequence

import polars as pl

from explorer.errors import InputError
from explorer.imports.table import Table

_VALUE = pl.first()
# In such a value, the mark could be a decimal mark or a thousands separator.
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# Only a decimal part may follow a group of thousands, so 2.154e-05 and 12.345% do not match.
_GROUPED = r"^[+-]?[1-9]\d{0,2}(MARK\d{3})+(OTHER.*)?$"


class Numbers:
    """Reads the columns of one table, with the decimal mark that its `numeric` columns show."""

    def __init__(self, table: Table, numeric: Sequence[int], lr: int, decimal: str | None) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {decimal!r}. Give . or ,")
        self._table = table
        self._tidy = {i: _tidied(table.text(i), last_of_list=i != lr) for i in numeric}
        clear = (
            pl.concat(self._tidy.values())
            .unique()
            .to_frame()
            .filter(~_VALUE.str.contains(_AMBIGUOUS))
        )
        shown = {mark for mark in ".," if clear.select(_is_decimal(mark).any()).item()}
        self._decimal = decimal or (min(shown) if len(shown) == 1 else None)
        self._shown, self._has_flag = shown, decimal is not None

    def required(self, index: int, is_count: bool) -> pl.Series:
        """Parse a column of numbers and blanks. Only counts are assumed to have thousands."""
        text = self._tidy[index]
        sure = "" if len(self._shown) == 2 else ".," if is_count and self._shown else self._decimal
        doubted = [mark for mark in ".," if mark not in ("." if sure is None else sure)]
        unsure = text.str.contains(_AMBIGUOUS) & text.str.contains(f"[_{''.join(doubted)}]")
        if unsure.any() and not self._has_flag:
            raise self._refusal(
                index,
                unsure,
                "is ambiguous. Give the decimal mark, with --decimal . or --decimal ,",
            )
        values = self._parsed(text)
        if (bad := values.is_null() & text.is_not_null()).any():
            raise self._refusal(index, bad, "is not a number. Correct it, or empty the cell")
        return values

    def typed(self, index: int, is_setting: bool = False) -> pl.Series:
        """Return a column as integers, floats or booleans if possible, or else as text."""
        text = self._table.text(index, is_setting)
        distinct = text.drop_nulls().unique()
        if distinct.str.to_lowercase().is_in(["true", "false"]).all():
            return text.str.to_lowercase() == "true"
        if not distinct.cast(pl.Int64, strict=False).has_nulls():
            return text.cast(pl.Int64)
        values = self._parsed(_tidied(distinct, last_of_list=False))
        is_list = self._decimal != "," and distinct.str.contains(r"^[1-9]\d*,\d{3}").any()
        if is_list or values.has_nulls() or not values.is_finite().all():
            return text.str.normalize("NFC")
        is_whole = ((values == values.round()) & (values.abs() < 2**53)).all()
        values = values.cast(pl.Int64) if is_whole else values.round_sig_figs(10)
        return text.replace_strict(distinct, values, default=None)

    def _parsed(self, text: pl.Series) -> pl.Series:
        is_comma = _is_decimal(",") & (~_VALUE.str.contains(_AMBIGUOUS) | (self._decimal == ","))
        has_points = _is_grouped(".") & (~_VALUE.str.contains(_AMBIGUOUS) | (self._decimal == ","))
        plain = (
            pl.when(has_points)
            .then(_VALUE.str.replace_all(".", "", literal=True).str.replace(",", "."))
            .when(is_comma)
            .then(_VALUE.str.replace(",", "."))
            .when(_is_grouped(","))
            .then(_VALUE.str.replace_all(",", ""))
            .otherwise(_VALUE)
        )
        number = plain.str.strip_suffix("%").cast(pl.Float64, strict=False)
        scaled = pl.when(_VALUE.str.ends_with("%")).then(number / 100).otherwise(number)
        return text.to_frame().select(scaled).to_series()

    def _refusal(self, index: int, bad: pl.Series, problem: str) -> InputError:
        row, table = int(bad.arg_true()[0]), self._table
        value = table.text(index)[row][:60]
        return InputError(f"{table.at(row)}: {value!r} in {table.names[index]!r} {problem}.")


def _tidied(text: pl.Series, last_of_list: bool = True) -> pl.Series:
    value = _VALUE.str.to_lowercase()
    if last_of_list:
        value = value.str.replace(r"^\[(?:.*, ?)?([^,]*)\]$", "$1")
    value = value.str.replace_all(r"(\d)[\s'’](\d{3}|%)", "$1$2").str.replace_all("−", "-")
    value = value.str.replace("∞", "inf")
    return (
        text.alias("text")
        .to_frame()
        .select(pl.when(~value.is_in(["", "none", "null"])).then(value))
        .to_series()
    )


def _is_grouped(mark: str) -> pl.Expr:
    other = ".,".replace(mark, "")
    return _VALUE.str.contains(_GROUPED.replace("MARK", f"[{mark}]").replace("OTHER", f"[{other}]"))


def _is_decimal(mark: str) -> pl.Expr:
    """Whether a value has this mark exactly once, and no other mark after it."""
    return _VALUE.str.contains(rf"^[^{mark}]*[{mark}]\d[^.,]*$")
