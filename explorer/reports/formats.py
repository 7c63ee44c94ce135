"""Number formats that the charts, the tables and the findings share."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from explorer.text.numbers import brief, column_format, setting_text
from explorer.text.words import counted, printable

MISSING = "–"
Format = Callable[[float | None], str]
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_OF_ANY_OBJECT = re.compile(
    "constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable"
    "|__(proto|(define|lookup)[GS]etter)__"
)


def label(text: str) -> str:
    """A user's text, in a form that a chart can hold.

    SVG allows no control characters. Vega groups rows in plain JavaScript objects, so a name that
    every object has, such as "constructor", gets a space after it.
    """
    shown = _CONTROLS.sub(lambda match: printable(match[0]), text)
    return shown + " " * bool(_OF_ANY_OBJECT.fullmatch(shown))


def number(value: float | None, digits: int = 3) -> str:
    """Round to significant digits, with exponents as people type them: 2.15e-4."""
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if value == 0 or 0.01 <= abs(value) < 1e5:
        return _signed(f"{float(f'{value:.{digits}g}') + 0:.{max(digits, 6)}g}")
    return _signed(brief(value, digits))


def lr(value: float | None) -> str:
    """The one way to write an lr. With two digits, 0.00195 and 0.001953 would round apart."""
    # A half is rounded up, as people round 0.03125.
    return brief(value * (1 + 1e-12)) if value and value < 1 else number(value)


def for_column(values: Iterable[float | None], extra_digits: int = 0) -> Format:
    form = column_format(values, extra_digits)
    return lambda value: (
        _signed(form(value)) if value is not None and math.isfinite(value) else number(value)
    )


def setting(value: float | None) -> str:
    return MISSING if value is None else _signed(setting_text(value))


def fixed(value: float | None, decimals: int = 2) -> str:
    if value is None or not math.isfinite(value):
        return number(value)
    # Adding zero turns −0.0 into 0.0.
    return _signed(f"{round(value, decimals) + 0:.{decimals}f}")


def at_least(text: str, is_open: bool | None) -> str:
    return f"≥ {text}" if is_open else text


def bounds(row: Mapping[str, Any], name: str, form: Format) -> str:
    """Return a measure's interval, or "" if it has none or both ends round to the same text."""
    lower, upper = row.get(f"{name}_lower"), row.get(f"{name}_upper")
    if form(lower) == form(upper):
        return ""
    if lower is None or upper is None:
        return f"{form(lower)} or more" if upper is None else f"{form(upper)} or less"
    return f"{form(lower)} to {form(upper)}"


def estimate(row: Mapping[str, Any], name: str, form: Format, unit: str = "") -> str:
    """Return "3.3 decades (3.0 to 3.6)"."""
    interval = bounds(row, name, form)
    return form(row[name]) + unit + (f" ({interval})" if interval else "")


def shortened(text: str, characters: int) -> str:
    """Cut out the middle, because long names tend to differ at the end, in the optimizer."""
    half = characters // 2
    return text if len(text) <= characters else f"{text[: half - 1]}…{text[-half:]}"


def extent(counts: Iterable[int | None], noun: str) -> str:
    """Return "300 steps" or "300 to 1,000 steps", or "" if no count is known."""
    known = sorted({count for count in counts if count is not None})
    if not known:
        return ""
    return (f"{known[0]:,} to " if len(known) > 1 else "") + counted(known[-1], noun)


def _signed(text: str) -> str:
    return "−" + text[1:] if text.startswith("-") else text
