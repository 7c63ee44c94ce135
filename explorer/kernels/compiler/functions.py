"""Torch's element-wise functions in terms of the few that each loop generator has.

Each takes `f`, which applies one of those, and then torch's own arguments. True and false are 1 and
0. A NaN must come out wherever it does in torch, or a divergence would be hidden.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from explorer.kernels.compiler.tracing import NotCompiled

COMPARISONS = "lt", "le", "gt", "ge", "eq", "ne"
# These cost more than loading their result again.
COSTLY = "div", "exp", "log", "tanh", "sigmoid", "sqrt", "erf", "sin", "cos"
# The loop generators have these, and also `add`, `sub`, `div`, `where` and `copy`.
_AS_THEY_ARE = "mul", "abs", "floor", *COSTLY[1:], *COMPARISONS
_LARGEST_UNROLLED_POWER = 8


def _scaled(f: Any, x: Any, factor: float) -> Any:
    if factor == 1 or not isinstance(x, Tensor):
        return x if factor == 1 else x * factor
    return f("mul", x, factor)


def _limited(f: Any, beyond: str, x: Any, bound: Any) -> Any:
    if bound is None:
        return x
    limited = f("where", f(beyond, x, bound), bound, x)
    is_computed = isinstance(bound, Tensor)
    return f("where", f("ne", bound, bound), bound, limited) if is_computed else limited


def _divide(f: Any, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode:
        raise NotCompiled("uses a division with rounding")
    return f("div", x, y)


def _log1p(f: Any, x: Any) -> Any:
    """Dividing by the x that survived rounding keeps the digits of a small one (Goldberg 1991)."""
    total = f("add", x, 1)
    logarithm, kept = f("log", total), f("sub", total, 1)
    corrected = f("where", f("eq", kept, x), logarithm, f("mul", logarithm, f("div", x, kept)))
    return f("where", f("eq", total, 1), x, corrected)


def _power(f: Any, x: Any, y: Any) -> Any:
    if not isinstance(x, Tensor):
        if x <= 0:
            raise NotCompiled("uses a power of a constant that is not positive")
        return f("exp", f("mul", y, math.log(x)))
    if not isinstance(y, Tensor):
        if y < 0:
            return f("div", 1, _power(f, x, -y))
        if y in (0, 0.5, 1):
            return x if y == 1 else f("sqrt", x) if y else f("copy", 1)
        if y % 1:
            return f("exp", f("mul", f("log", x), y))
        if y <= _LARGEST_UNROLLED_POWER:
            return f("mul", _power(f, x, y - 1), x)
    size = f("exp", f("mul", y, f("log", f("abs", x))))
    half = f("mul", y, 0.5)
    sign = f("where", f("eq", f("floor", half), half), 1, -1)
    negative = f("where", f("eq", f("floor", y), y), f("mul", size, sign), math.nan)
    return f("where", f("eq", y, 0), 1, f("where", f("lt", x, 0), negative, size))


def _round(f: Any, x: Any, decimals: int = 0) -> Any:
    """To the nearest whole number, and from a tie to the even one."""
    if decimals:
        raise NotCompiled("uses round with decimals")
    below = f("floor", x)
    rest, half = f("sub", x, below), f("mul", below, 0.5)
    is_odd = f("ne", f("floor", half), half)
    return f("add", below, f("where", f("eq", rest, 0.5), is_odd, f("gt", rest, 0.5)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: lambda f, *x, name=name: f(name, *x) for name in (*_AS_THEY_ARE, "where")},
    "add": lambda f, x, y, alpha=1: f("add", x, _scaled(f, y, alpha)),
    "sub": lambda f, x, y, alpha=1: f("sub", x, _scaled(f, y, alpha)),
    "div": _divide,
    "neg": lambda f, x: f("mul", x, -1),
    "reciprocal": lambda f, x: f("div", 1, x),
    "rsqrt": lambda f, x: f("div", 1, f("sqrt", x)),
    "pow": _power,
    "exp2": lambda f, x: _power(f, 2, x),
    "expm1": lambda f, x: f("mul", f("tanh", f("mul", x, 0.5)), f("add", f("exp", x), 1)),
    "log1p": _log1p,
    "log2": lambda f, x: f("mul", f("log", x), 1 / math.log(2)),
    "log10": lambda f, x: f("mul", f("log", x), 1 / math.log(10)),
    "round": _round,
    "sign": lambda f, x: f("sub", f("gt", x, 0), f("lt", x, 0)),
    "relu": lambda f, x: _limited(f, "lt", x, 0),
    "maximum": lambda f, x, y: _limited(f, "lt", x, y),
    "minimum": lambda f, x, y: _limited(f, "gt", x, y),
    "clamp": lambda f, x, min=None, max=None: _limited(f, "gt", _limited(f, "lt", x, min), max),
    "isnan": lambda f, x: f("ne", x, x),
    **dict.fromkeys(
        ("logical_and", "bitwise_and"), lambda f, x, y: f("where", x, f("ne", y, 0), 0)
    ),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda f, x, y: f("where", x, 1, f("ne", y, 0))),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda f, x: f("eq", x, 0)),
}
