"""Where a noisy curve has its minimum, estimated from the points around the lowest one.

Near its minimum a loss is flat, so the lowest point is a poor estimate. The points are fitted by

    y = a + b·(x − v)²·(r if x > v, else 1),   b > 0,

since a loss often rises faster on one side. With a, b and the noise integrated out, a vertex v and
a ratio r have the likelihood (1 − ρ²)^−(n − 2)/2, where ρ is the correlation of y with that shape
over n points. The estimate is the mean of v under it.
"""

from typing import NamedTuple

import numpy as np

from explorer.analysis.stats.basin import taken

# Points count within this many decades of the lowest one, and its two nearest on each side.
_WINDOW, _NEIGHBORS = 1.0 + 1e-6, 2
# The vertices to try, as shares of the way from the lowest point to the window's end.
_STEPS = np.linspace(0, 1, 17)[1:] ** 1.5
# Each ratio r, and its prior weight.
_RATIOS, _PRIOR = np.array([1 / 6, 1 / 2.5, 1, 2.5, 6]), np.array([1, 2, 8, 2, 1])
# A point lies past a cliff if it rises this many times as far as a third of the points do.
_CLIFF = 30
_VALUES_AT_ONCE = 2_000_000


class Vertices(NamedTuple):
    place: np.ndarray
    variance: np.ndarray
    # Whether the points on both sides of the lowest one shaped the fit.
    is_enclosed: np.ndarray


def vertices(x: np.ndarray, y: np.ndarray) -> Vertices:
    """`x` rises along the last axis of (curve, point). A point with no finite `y` is a wall."""
    step = max(_VALUES_AT_ONCE // (x.shape[1] * 2 * len(_STEPS)), 1)
    parts = [_fitted(x[i : i + step], y[i : i + step]) for i in range(0, len(x), step)]
    return Vertices(*map(np.concatenate, zip(*parts, strict=True)))


@np.errstate(all="ignore")
def misfit(x: np.ndarray, y: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The squared error that a curve's shape gives its vertex, however many seeds there are.

    `x` and `y` are (resample, curve, point), and `places` has their vertices. The parabola through
    the lowest point and its two neighbours is noisy, but hardly depends on the shape. So this is
    the square of the mean distance to its vertex, less what the noise explains.
    """
    (x0, x1, x2), (y0, y1, y2) = ([taken(v, y.argmin(-1) + i) for i in (-1, 0, 1)] for v in (x, y))
    left, right = (y1 - y0) / (x1 - x0), (y2 - y1) / (x2 - x1)
    local = (x0 + x1) / 2 - left / (right - left) * (x2 - x0) / 2
    distance = np.where(np.isfinite(right - left), np.nan_to_num(places - local), 0)
    return (distance.mean(0) ** 2 - 4 * distance.var(0)).clip(0)


@np.errstate(all="ignore")
def _fitted(x: np.ndarray, y: np.ndarray) -> Vertices:
    is_finite, index = np.isfinite(y), np.arange(x.shape[1])
    y = np.where(is_finite, y, np.inf)
    lowest = y.argmin(1)[:, None]
    centre, least = (np.take_along_axis(values, lowest, 1) for values in (x, y))
    x = x - centre
    used = is_finite & ((np.abs(x) <= _WINDOW) | (np.abs(index - lowest) <= _NEIGHBORS))
    # Positive losses may span decades, and their noise grows with them.
    rise = np.where(used, np.where(least > 0, np.log(y / least), y - least), 0)
    # A run far above the others, as past a cliff, says little about the minimum.
    used &= ~(rise > _CLIFF * _ranked(rise, used, 1 / 3))
    count = used.sum(1, keepdims=True)
    weight = used / (1 + np.nan_to_num(rise / _ranked(rise, used, 1 / 2)) ** 2)
    weight /= weight.sum(1, keepdims=True)
    rise -= (weight * rise).sum(1, keepdims=True)

    low, high = (end(np.where(used, x, 0), 1, keepdims=True) for end in (np.min, np.max))
    tried = np.hstack([low * _STEPS[::-1], 0 * low, high * _STEPS])
    offsets = x[:, None] - tried[..., None]
    left, right = np.minimum(offsets, 0) ** 2, np.maximum(offsets, 0) ** 2

    def mean(weights: np.ndarray, power: int) -> np.ndarray:
        """The weighted sum of the shape's power, for each (curve, vertex, ratio)."""
        return left**power @ weights[..., None] + right**power @ weights[..., None] * _RATIOS**power

    covariance = mean(weight * rise, 1)
    spreads = (mean(weight, 2) - mean(weight, 1) ** 2) * (weight * rise**2).sum(1)[:, None, None]
    unexplained = np.nan_to_num(1 - covariance.clip(0) ** 2 / spreads, nan=1).clip(1e-12, 1)
    fit = unexplained / unexplained.min((1, 2), keepdims=True)
    likelihood = fit ** (-np.maximum(count - 2, 1)[..., None] / 2) @ _PRIOR
    gaps = np.gradient(tried, axis=1)
    share = likelihood * gaps / (likelihood * gaps).sum(1, keepdims=True)
    place = (share * tried).sum(1, keepdims=True)
    # With few points the likelihood has long tails, which would swamp its own variance.
    variance = np.pi / 2 * (share * np.hypot(tried - place, gaps / 4)).sum(1) ** 2
    is_enclosed = (used & (np.abs(index - lowest) == 1)).sum(1) == 2
    return Vertices((centre + np.nan_to_num(place))[:, 0], np.nan_to_num(variance), is_enclosed)


def _ranked(values: np.ndarray, used: np.ndarray, share: float) -> np.ndarray:
    """This quantile of each row's used values, but at least its third lowest; else ∞."""
    ranked = np.pad(np.sort(np.where(used, values, np.inf), 1), ((0, 0), (0, 2)), "edge")
    rank = (share * used.sum(1, keepdims=True)).astype(int)
    return np.take_along_axis(ranked, np.maximum(rank, 2), 1)
