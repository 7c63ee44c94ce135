"""95% intervals and p-values, from the variance over resampled seeds and that of the lr grid.

    estimate ± t·√(V + G),   with f·((V + G)/V)² degrees of freedom (Satterthwaite 1946)

V is the variance over resamples of whole seeds. A few seeds give only a rough V, so it has f
degrees of freedom, one fewer than there are seeds. G = Σ c²g²/12 is known exactly: an end lies
anywhere in a gap of g decades between two lrs, and c is its coefficient in the estimate. Without
G, seeds that agree would make a coarse grid look exact.
"""

from dataclasses import dataclass

import numpy as np

from explorer.analysis.stats.resampling import MIN_SEEDS

# The share of intervals that may miss the truth.
LEVEL = 0.05
TOO_FEW_SEEDS = f"Intervals need {MIN_SEEDS} seeds."
BINNED = "Each lr is a bin, whose runs are not seeds."

Numbers = np.ndarray | float


@dataclass(frozen=True)
class Spread:
    """The uncertainty of an estimate: the variance V, its degrees of freedom f, and G."""

    variance: Numbers
    freedom: Numbers
    grid_variance: Numbers = 0.0

    @classmethod
    def of(cls, resamples: np.ndarray, seeds: Numbers, grid_variance: Numbers = 0.0) -> "Spread":
        """For a median over seeds, or a weighted sum of medians. Resamples are on axis 0."""
        return cls(seed_variance(resamples), seeds - 1, grid_variance)

    @classmethod
    def of_difference(
        cls, resamples: np.ndarray, seeds: Numbers, grid_variance: Numbers = 0.0
    ) -> "Spread":
        """For the difference between two methods.

        The bootstrap overstates the variance of one median. But where the same seed is in the
        middle for both methods, their difference has the bootstrap's usual bias of (n − 1)/n, which
        is undone here.
        """
        return cls(seed_variance(resamples) * seeds / (seeds - 1), seeds - 1, grid_variance)

    def plus(self, variance: float, freedom: float) -> "Spread":
        """Add an independent variance, which is also estimated."""
        total = self.variance + variance
        if not total > 0:
            return self
        combined = total**2 / (self.variance**2 / self.freedom + variance**2 / freedom)
        return Spread(total, combined, self.grid_variance)

    def half_length(self, level: float = LEVEL) -> np.ndarray:
        from scipy.special import stdtrit  # slow to import, and many queries have no interval

        error, freedom = self._combined()
        return stdtrit(freedom, 1 - level / 2) * error

    def p_value(self, estimate: Numbers) -> np.ndarray:
        """The two-sided p-value against zero. It is below 0.05 if the interval excludes zero."""
        from scipy.special import stdtr

        error, freedom = self._combined()
        with np.errstate(invalid="ignore", divide="ignore"):
            t = np.where((estimate == 0) & (error == 0), 0, np.abs(estimate) / error)
        return 2 * stdtr(freedom, -t)

    def _combined(self) -> tuple[np.ndarray, np.ndarray]:
        """The standard error, and its degrees of freedom."""
        total = np.add(self.variance, self.grid_variance)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            freedom = self.freedom * (total / self.variance) ** 2
        # With no spread among the seeds this is the normal distribution.
        return np.sqrt(total), np.fmin(freedom, 1e12)


def seed_variance(resamples: np.ndarray) -> np.ndarray:
    """The variance over the first axis, among the resamples in which the measure is finite."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return (deviations(resamples) ** 2).sum(0) / np.isfinite(resamples).sum(0)


def interval(
    estimate: np.ndarray, resamples: np.ndarray, spread: Spread
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds. A bound is infinite if over 2.5% of resamples are."""
    half = spread.half_length()
    lower, upper = estimate - half, estimate + half
    if not len(resamples):
        return lower, upper
    known, tail = np.isfinite(estimate), LEVEL / 2
    return (
        np.where(known, np.where(np.isneginf(resamples).mean(0) > tail, -np.inf, lower), np.nan),
        np.where(known, np.where(np.isposinf(resamples).mean(0) > tail, np.inf, upper), np.nan),
    )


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
