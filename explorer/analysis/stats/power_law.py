"""A power law in several axes: a least-squares plane through logarithms, y = h + Σ eᵢ·(xᵢ − x̄ᵢ).

Intervals come from the points' scatter about the plane, so they need no repeated seeds. A point
that is only a bound counts by its expected value beyond that bound (Tobin 1958). Wild points are
left out by Rosner's test (1983).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from explorer.analysis.stats.intervals import LEVEL, Spread

# The points must vary by this many decades in a direction, as a standard deviation, to be fitted
# along it. A new point may then lie `_OFF_THE_DATA` decades away in a direction that was not.
_LEAST_SPREAD, _OFF_THE_DATA = 0.03, 0.1
_LEAST_VARIANCE = 0.01**2
# With fewer degrees of freedom, a bend in the law cannot be told from a wild point.
_FREEDOM_FOR_WILD, _MOST_WILD, _WILD_LEVEL = 5, 10, LEVEL / 5
_ITERATIONS, _SETTLED = 50, 1e-4


class Points(NamedTuple):
    """`x` is (point, axis) and the others are (point,). All are in decades."""

    x: np.ndarray
    y: np.ndarray
    variance: np.ndarray
    # 1 if the true value is at least y, −1 if it is at most y, and else 0.
    side: np.ndarray

    def where(self, chosen: np.ndarray) -> "Points":
        return Points(*(values[chosen] for values in self))


@dataclass(frozen=True)
class PowerLaw:
    centre: np.ndarray
    height: float
    exponents: np.ndarray
    # (direction, axis): unit vectors along which the points vary, and their root sums of squares.
    directions: np.ndarray
    spreads: np.ndarray
    # The variance about the plane, and the number of points that are no bounds.
    scatter: float
    count: int

    @property
    def freedom(self) -> int:
        return self.count - len(self.directions) - 1

    def at(self, x: np.ndarray) -> np.ndarray:
        return self.height + (x - self.centre) @ self.exponents

    def reaches(self, x: np.ndarray) -> np.ndarray:
        """Whether x keeps to every relation between the axes that all the points keep to."""
        return _off(x - self.centre, self.directions) <= _OFF_THE_DATA

    def new_point(self, x: np.ndarray) -> Spread:
        """The uncertainty of the value at x: that of the plane, and its own scatter about it."""
        leverage = 1 / self.count + self._leverage(x - self.centre)
        return Spread(self.scatter * (1 + leverage), self.freedom)

    def exponent(self, axis: int) -> tuple[float, Spread]:
        """It is NaN for an axis that the points cannot separate from the others."""
        unit = np.eye(len(self.centre))[axis]
        is_separate = _off(unit, self.directions) <= _OFF_THE_DATA / 2
        spread = Spread(self.scatter * self._leverage(unit), self.freedom)
        return float(self.exponents[axis]) if is_separate else np.nan, spread

    def _leverage(self, offset: np.ndarray) -> float:
        return float(((self.directions @ offset / self.spreads) ** 2).sum())


def fitted(points: Points, least_freedom: int = 1) -> tuple[PowerLaw | None, np.ndarray]:
    """The law, if the points suffice, and which of them it leaves out as wild."""
    is_out = np.zeros(len(points.y), bool)
    law = _plane(points, least_freedom)
    found = law, is_out.copy()
    # The only point at an axis's largest value is the best evidence of a bend, so it stays.
    is_last = points.x == points.x.max(0, initial=-np.inf)
    is_kept = (is_last & (is_last.sum(0) == 1)).any(1)
    for _ in range(min(len(is_out) // 5, _MOST_WILD)):
        if law is None or law.freedom < _FREEDOM_FOR_WILD:
            break
        worst = np.where(is_out | is_kept, -1, _misses(law, points)).argmax()
        is_out[worst] = True
        if (law := _plane(points.where(~is_out), 1)) is None or not law.reaches(points.x[worst]):
            break
        usual = law.new_point(points.x[worst]).half_length(_WILD_LEVEL / len(is_out))
        if _misses(law, points)[worst] > usual:
            found = law, is_out.copy()
    return found


def _misses(law: PowerLaw, points: Points) -> np.ndarray:
    residuals = points.y - law.at(points.x)
    return np.where(points.side == 0, np.abs(residuals), (points.side * residuals).clip(0))


def _off(offsets: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.linalg.norm(offsets - offsets @ directions.T @ directions, axis=-1)


def _plane(points: Points, least_freedom: int) -> PowerLaw | None:
    from scipy.special import erfcx  # slow to import, and many queries have no law

    exact = points.where(points.side == 0)
    if (count := len(exact.y)) < 2:
        return None
    centre = exact.x.mean(0)
    _, spreads, directions = np.linalg.svd(exact.x - centre, full_matrices=False)
    is_varied = spreads > _LEAST_SPREAD * np.sqrt(count)
    spreads, directions = spreads[is_varied], directions[is_varied]
    if not len(spreads) or count - len(spreads) - 1 < least_freedom:
        return None

    x, y, _, side = points.where(
        (points.side == 0) | (_off(points.x - centre, directions) <= _OFF_THE_DATA)
    )
    design = np.column_stack([np.ones(len(y)), (x - centre) @ directions.T])
    solve, freedom = np.linalg.pinv(design), max(len(y) - design.shape[1], 1)
    # The scatter is at least the error with which each point was measured.
    least = max(float(exact.variance.mean()), _LEAST_VARIANCE)
    filled, hidden = y, np.zeros(len(y))
    for _ in range(_ITERATIONS):
        fit = design @ (coefficients := solve @ filled)
        scatter = max(((filled - fit) ** 2 + hidden).sum() / freedom, least)
        # The mean and the variance of a normal variable beyond z.
        z = side * (y - fit) / np.sqrt(scatter)
        beyond = np.sqrt(2 / np.pi) / erfcx(z / np.sqrt(2))
        before, filled = filled, np.where(side == 0, y, fit + side * beyond * np.sqrt(scatter))
        if np.abs(filled - before).max() < _SETTLED:
            break
        hidden = (side != 0) * scatter * (1 + z * beyond - beyond**2).clip(0)
    exponents = coefficients[1:] @ directions
    return PowerLaw(centre, coefficients[0], exponents, directions, spreads, scatter, count)
