"""One format for a whole column of numbers, so that its rows can be compared by eye."""

import math
from collections.abc import Callable, Iterable

_DIGITS = 3


def column_format(values: Iterable[float | None]) -> Callable[[float], str]:
    """Fixed decimals if they show every value to two digits or more, and otherwise exponents."""
    sizes = [abs(value) for value in values if value and math.isfinite(value)] or [1.0]
    if min(sizes) < 0.01 or max(sizes) >= 1e5:
        return scientific
    decimals = min(max(_DIGITS - 1 - math.floor(math.log10(min(sizes))), 0), _DIGITS)
    return lambda value: f"{round(value, decimals) + 0:.{decimals}f}"


def scientific(value: float, digits: int = _DIGITS) -> str:
    """Return 2.20e-4, with its trailing zeros."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent)}" if value else "0"
