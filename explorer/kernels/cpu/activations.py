"""tanh and the logistic function on vectors, to a few units in float32's last place."""

import math
from typing import Any

from explorer.kernels.cpu.compiling import inlined
from explorer.kernels.cpu.simd import as_exponent, clamp

_LOG2_E = 1 / math.log(2)
_LN_2 = math.log(2)
# Adding 1.5·2²³ rounds to a whole number, and leaves it, plus the exponent's bias, in the low bits.
_ROUNDER = 1.5 * 2**23 + 127


@inlined
def _expm1(x: Any) -> Any:
    """e^x − 1 = 2ⁿ·(e^r − 1) + (2ⁿ − 1), with x = n·ln 2 + r and a Taylor series in |r| ≤ 0.35."""
    x = clamp(x, 80.0)
    shifted = x * _LOG2_E + _ROUNDER
    r = x - (shifted - _ROUNDER) * _LN_2
    tail = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    series = r + r * r * (1 / 2 + r * (1 / 6 + r * tail))
    scale = as_exponent(shifted)
    return scale * series + (scale - 1.0)


@inlined
def sigmoid(x: Any) -> Any:
    return 1.0 / (2.0 + _expm1(x * -1.0))


@inlined
def tanh(x: Any) -> Any:
    grown = _expm1(x + x)
    return grown / (grown + 2.0)
