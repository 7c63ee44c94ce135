"""95% intervals and p-values, from the variance over resampled seeds and that of the lr grid.

    estimate ± t·√(V + G),   with f·((V + G)/V)² degrees of freedom (Satterthwaite 1946)

V is the variance over resamples of whole seeds. A few seeds give only a rough V, so it has f
degrees of freedom, one fewer than there are seeds. G = Σ c²g²/12 is known exactly: an end lies
anywhere in a gap of g decades between two lrs, and c is its coefficient in the estimate. Without
G, seeds that agree would make a coarse grid look exact.

An interval also holds the middle 95% of the resamples, stretched by √(n/(n − 1)) for n seeds. That
matters where a seed either learns or does not, so that the resamples are far from normal.
"""

from dataclasses import dataclass

import numpy as np

from explorer.analysis.stats.resampling import MIN_SEEDS

# The share of intervals that may miss the truth.
LEVEL = 0.05
TOO_FEW_SEEDS = f"Intervals need {MIN_SEEDS} seeds."
BINNED = "Each lr is a bin, whose runs are not seeds."

Numbers = np.ndarray | float


def allowance(seeds: Numbers, is_sequential: np.ndarray | bool) -> np.ndarray:
    """What a p-value is multiplied by if the seeds were added until a result was clear.

    The looks come at 5, 7, 11, 17, 25, 37 seeds and so on. Each of the first five may spend a fifth
    of the error, and later ones ever less, so that all looks together stay within it (Lan & DeMets
    1983). This does not depend on `seeds.max`, which can therefore be raised afterwards.
    """
    return np.where(is_sequential, 5 * np.maximum(np.divide(seeds, 25), 1) ** 1.5, 1.0)


@dataclass(frozen=True)
class Spread:
    """The uncertainty of an estimate: V, its degrees of freedom f, G, and the `allowance`."""

    variance: Numbers
    freedom: Numbers
    grid_variance: Numbers = 0.0
    allowance: Numbers = 1.0

    @classmethod
    def of(
        cls,
        resamples: np.ndarray,
        seeds: Numbers,
        is_sequential: np.ndarray | bool,
        grid_variance: Numbers = 0.0,
    ) -> "Spread":
        """Resamples are on axis 0. The bootstrap's variance is too small by (n − 1)/n."""
        seeds = np.maximum(seeds, 2)  # one seed has no resamples, but must not divide by zero
        variance = seed_variance(resamples) * seeds / (seeds - 1)
        return cls(variance, seeds - 1, grid_variance, allowance(seeds, is_sequential))

    def half_length(self, level: float = LEVEL) -> np.ndarray:
        from scipy.special import stdtrit  # slow to import, and many queries have no interval

        error, freedom = self._combined()
        return stdtrit(freedom, 1 - level / 2 / self.allowance) * error

    def p_value(self, estimate: Numbers) -> np.ndarray:
        """The two-sided p-value against zero. It is below 0.05 only if the interval excludes zero.

        It has f·(V + G)/V degrees of freedom. Satterthwaite's are too many for the far tail, which
        decides among many tests, because V from three seeds is often small by chance.
        """
        from scipy.special import stdtr

        error, freedom = self._combined(power=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            t = np.where((estimate == 0) & (error == 0), 0, np.abs(estimate) / error)
        return np.minimum(2 * stdtr(freedom, -t) * self.allowance, 1)

    def _combined(self, power: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """The standard error, and its degrees of freedom."""
        total = np.add(self.variance, self.grid_variance)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            freedom = self.freedom * (total / self.variance) ** power
        # With no spread among the seeds this is the normal distribution.
        return np.sqrt(total), np.fmin(freedom, 1e12)


def seed_variance(resamples: np.ndarray) -> np.ndarray:
    """The variance over the first axis, among the resamples in which the measure is finite."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return (deviations(resamples) ** 2).sum(0) / np.isfinite(resamples).sum(0)


def interval(
    estimate: np.ndarray, resamples: np.ndarray, spread: Spread
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds, which are NaN unless the estimate is finite."""
    half = spread.half_length()
    lower, upper = estimate - half, estimate + half
    if not len(resamples):
        return lower, upper
    known, stretch = np.isfinite(estimate), np.sqrt(1 + 1 / spread.freedom)
    with np.errstate(invalid="ignore"):
        low, high = (estimate + stretch * (end - estimate) for end in central_range(resamples))
    return (
        np.where(known, np.fmin(lower, low), np.nan),
        np.where(known, np.fmax(upper, high), np.nan),
    )


def central_range(resamples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the middle 95% of the resamples over axis 0, leaving out NaN."""
    ranked, count = np.sort(resamples, 0), (~np.isnan(resamples)).sum(0)
    tail = (count * LEVEL / 2).astype(int)
    low, high = (np.take_along_axis(ranked, at[None], 0)[0] for at in (tail, count - 1 - tail))
    return low, high


def with_ends(estimate: float, spread: Spread) -> np.ndarray:
    """Return [estimate, lower, upper] for an estimate whose resamples are all finite."""
    half = spread.half_length()
    return np.array([estimate, estimate - half, estimate + half])


def with_bounds(*names: str) -> list[str]:
    return [f"{name}{end}" for name in names for end in ("", "_lower", "_upper")]


def deviations(resamples: np.ndarray) -> np.ndarray:
    """Each resample's deviation from the mean over axis 0, or zero where it is not finite."""
    finite = np.isfinite(resamples)
    values = np.where(finite, resamples, 0).astype(float)
    return (values - values.sum(0) / np.maximum(finite.sum(0), 1)) * finite


def adjusted(p_values: np.ndarray, tests: int = 0) -> np.ndarray:
    """Adjust p-values for the false discovery rate (Benjamini & Hochberg 1995). NaN is no test.

    If the family has more `tests` than these, the others are taken to have found nothing.
    """
    # scipy.stats has this too, but takes a second to import.
    count, found = (~np.isnan(p_values)).sum(), np.full(len(p_values), np.nan)
    largest_first = np.argsort(p_values)[:count][::-1]
    scaled = p_values[largest_first] * max(tests, count) / np.arange(count, 0, -1)
    found[largest_first] = np.minimum.accumulate(scaled).clip(max=1)
    return found
