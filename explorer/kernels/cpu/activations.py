"""Exponentials and activations on vectors, to a few units in float32's last place."""

import math
from typing import Any

from explorer.kernels.cpu.compiling import inlined
from explorer.kernels.cpu.simd import as_exponent, at_least, at_most, exponent_of, fabs, where

LOG2_E = 1 / math.log(2)
# Adding 1.5·2²³ rounds to a whole number, and leaves it, plus the exponent's bias, in the low bits.
_ROUNDER = 1.5 * 2**23 + 127
# 2 to the power of plus or minus this is still a normal float32.
_FARTHEST = 120.0


@inlined
def _split(x: Any) -> tuple[Any, Any]:
    """2ⁿ and r, for x = n + r with a whole n and |r| ≤ ½."""
    shifted = x + _ROUNDER
    return as_exponent(shifted), x - (shifted - _ROUNDER)


@inlined
def exp2(x: Any) -> Any:
    """2^x, for x up to 128, where it is infinite. The minimax polynomial errs by 9e-8."""
    scale, r = _split(at_least(x, -127.0))  # whose scale is exactly zero
    tail = 0.0555073374 + r * (0.00967151265 + r * 0.00132647271)
    return scale * (1.0 + r * (0.693146978 + r * (0.240222421 + r * tail)))


@inlined
def exp2m1(x: Any) -> Any:
    """2^x − 1, which keeps its digits near zero. The minimax polynomial errs by 1.1e-8 of it."""
    scale, r = _split(at_most(at_least(x, -_FARTHEST), _FARTHEST))
    tail = 0.0555035743 + r * (0.0096182375 + r * (0.00133907355 + r * 0.000154035124))
    return scale * r * (0.693147188 + r * (0.240226498 + r * tail)) + (scale - 1.0)


@inlined
def sigmoid(x: Any) -> Any:
    return 1.0 / (1.0 + exp2(at_most(x * -LOG2_E, 128.0)))


@inlined
def tanh(x: Any) -> Any:
    grown = exp2m1(x * (2 * LOG2_E))
    return grown / (grown + 2.0)


@inlined
def silu_slope(x: Any, logistic: Any) -> Any:
    """The derivative of x·σ(x), given σ(x)."""
    return logistic + logistic * x * (1.0 - logistic)


@inlined
def softplus(x: Any) -> Any:
    """max(x, 0) + ln(1 + e), with e = exp(−|x|) and ln(1 + e) = 2·artanh(e/(2 + e))."""
    small = exp2(at_most(x, 0.0 - x) * LOG2_E)
    ratio = small / (small + 2.0)
    square = ratio * ratio
    tail = 2 / 7 + square * (2 / 9 + square * (2 / 11 + square * (2 / 13)))
    return at_least(x, 0.0) + ratio * (2.0 + square * (2 / 3 + square * (2 / 5 + square * tail)))


@inlined
def exp(x: Any) -> Any:
    return exp2(at_most(x * LOG2_E, 128.0))


@inlined
def log(x: Any) -> Any:
    """n·ln 2 + 2·artanh((m − 1)/(m + 1)), for x = 2ⁿ·m with m between √½ and √2."""
    whole = at_most(exponent_of(x * 2**0.5), 253.0) - 127.0
    near = x * as_exponent(_ROUNDER - whole)
    ratio = (near - 1.0) / (near + 1.0)
    square = ratio * ratio
    tail = 2 / 5 + square * (2 / 7 + square * (2 / 9 + square * (2 / 11)))
    value = whole * (1 / LOG2_E) + ratio * (2.0 + square * (2 / 3 + square * tail))
    return where(x > 0.0, where(x < math.inf, value, x), where(x == 0.0, -math.inf, math.nan))


@inlined
def erf(x: Any) -> Any:
    """Taylor's series near zero, and elsewhere to 1.5e-7 (Abramowitz & Stegun, 7.1.26)."""
    square, t = x * x, 1.0 / (1.0 + 0.3275911 * fabs(x))
    tail = -0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))
    far = 1.0 - t * (0.254829592 + t * tail) * exp2(square * -LOG2_E)
    near = 1.0 + square * (-1 / 3 + square * (1 / 10 + square * (-1 / 42 + square * (1 / 216))))
    return where(square < 0.16, x * near * (2 / math.pi**0.5), where(x < 0.0, 0.0 - far, far))
