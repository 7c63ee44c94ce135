"""The initial weights of the maximal update parametrisation (Yang et al. 2022, arXiv:2203.03466).

Every tensor has the spread that it has at `base_hidden`, times 1/√m for a hidden matrix and 1/m
for a readout, where m is how many times its fan-in has grown. A layer's own initialisation may
already shrink with width, so it is measured, and only the rest is applied.

A readout is stored with its multiplier 1/m folded in. So the forward pass is the standard one, and
`Parameter.multiplier` tells the optimizer.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from explorer.models.layer import Arrays
from explorer.models.parameters import Parameter

# Initialisations are compared at `base_hidden` and at this many times that.
WIDER = 4
_MOST_DRAWS, _MOST_VALUES = 32, 30_000_000
_WANTED = {"hidden": -0.5, "readout": -1.0}


def spread_exponents(draw: Callable[[int, int], Arrays], base: int) -> dict[str, float]:
    """The power of its width that each tensor's spread follows, to the nearest half.

    `draw(hidden, seed)` returns initial weights. If a matrix's fan-in grows, that is its width.
    """
    shapes, squares = {}, {}
    for hidden in WIDER * base, base:
        drawn = draw(hidden, 0)
        shapes[hidden] = {name: np.shape(values) for name, values in drawn.items()}
        size = sum(map(np.size, drawn.values()))
        seeds = range(min(max(_MOST_VALUES // size, 1), _MOST_DRAWS))
        rows = [
            [np.square(array).mean() for array in draw(hidden, seed).values()] for seed in seeds
        ]
        squares[hidden] = dict(zip(drawn, np.mean(rows, 0), strict=True))
    found = {}
    for name, narrow in squares[base].items():
        wide, small, large = (
            squares[WIDER * base][name],
            shapes[base][name],
            shapes[WIDER * base][name],
        )
        growth = large[-1] / small[-1] if len(small) > 1 and large[-1] > small[-1] else WIDER
        is_measurable = 0 < narrow < math.inf and 0 < wide < math.inf
        found[name] = round(math.log(wide / narrow, growth)) / 2 if is_measurable else 0.0
    return found


def initial_factors(
    parameters: Mapping[str, Parameter], exponents: Mapping[str, float], width_ratio: float
) -> dict[str, float]:
    """What to multiply each tensor's standard initial values by."""
    factors = {}
    for name, parameter in parameters.items():
        if parameter.role in _WANTED:
            factors[name] = parameter.growth[1] ** (_WANTED[parameter.role] - exponents[name])
        # A vector of gains or time scales may follow the width in any way, and is left to it.
        elif parameter.is_matrix or exponents[name] == -0.5:
            factors[name] = width_ratio ** -exponents[name]
    return factors
