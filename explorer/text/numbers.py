"""Numbers as text: one format for a whole column, and short forms of large sizes."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

_DIGITS = 3
# From here up, a setting is written with an exponent.
_LARGE = 1e6


def column_format(values: Iterable[float | None], extra_digits: int = 0) -> Callable[[float], str]:
    """Fixed decimals if they show every value to two digits or more, and otherwise exponents."""
    sizes = {abs(value) for value in values if value and math.isfinite(value)} or {1.0}
    if min(sizes) < 0.01 or max(sizes) >= 1e5:
        return partial(scientific, digits=_DIGITS + extra_digits)
    decimals = min(max(_DIGITS - 1 - math.floor(math.log10(min(sizes))), 0), _DIGITS)
    # Language models' losses often differ only in their fourth digit.
    decimals += decimals < _DIGITS and len({round(size, decimals) for size in sizes}) < len(sizes)
    decimals += extra_digits
    return lambda value: f"{round(value, decimals) + 0:.{decimals}f}"


def scientific(value: float, digits: int = _DIGITS) -> str:
    """Return 2.20e-4, with its trailing zeros."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent)}" if value else "0"


def brief(value: float, digits: int = _DIGITS) -> str:
    """Return 2.2e-4, as people type it."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"


def setting_text(value: float) -> str:
    """Write a value that the user chose in full, since rounding could merge two."""
    return (
        brief(value) if abs(value) >= _LARGE and float(brief(value)) == value else f"{value:.10g}"
    )


def read_size(text: str) -> float | None:
    """Read 4096, 7e9 or 7B."""
    digits, unit = re.findall(r"^(.*?)([kmbt]?)$", text.strip(), re.IGNORECASE | re.DOTALL)[0]
    try:
        return float(digits) * 1000.0 ** ("", *"kmbt").index(unit.lower())
    except ValueError:
        return None


def size_texts(values: Iterable[Any]) -> dict[Any, str]:
    """Round each large number among these to the fewest digits that tell it from the others."""
    left = {size for size in values if isinstance(size, int | float) and _LARGE <= size < math.inf}
    texts: dict[Any, str] = {}
    for digits in range(_DIGITS, 18):
        uses = Counter(brief(size, digits) for size in left)
        texts |= {size: text for size in left if uses[text := brief(size, digits)] == 1}
        left -= texts.keys()
    return texts | {size: str(size) for size in left}
