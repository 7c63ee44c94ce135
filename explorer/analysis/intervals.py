"""95% intervals: estimate ± 1.96·√(variance over resampled seeds + Σ c²g²/12).

An end is known only to lie in a gap of g decades between two lrs, which gives it a variance of
g²/12, and c is its coefficient in the estimate. Without that term, seeds that agree would make a
coarse grid look exact.
"""

import numpy as np

from explorer.analysis.resampling import MIN_SEEDS

Z = 1.96
TOO_FEW_SEEDS = f"Intervals need {MIN_SEEDS} seeds."


def seed_variance(resamples: np.ndarray) -> np.ndarray:
    """The variance over the first axis, among the resamples in which the measure is finite."""
    finite = np.isfinite(resamples)
    count = finite.sum(0)
    values = np.where(finite, resamples, 0).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        return ((values - values.sum(0) / count) ** 2 * finite).sum(0) / count


def interval(
    estimate: np.ndarray, resamples: np.ndarray, grid_variance: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the two ends. One is infinite if more than its 2.5% of the resamples are."""
    half = Z * np.sqrt(seed_variance(resamples) + grid_variance)
    lower, upper = estimate - half, estimate + half
    if not len(resamples):
        return lower, upper
    known = np.isfinite(estimate)
    return (
        np.where(known, np.where(np.isneginf(resamples).mean(0) > 0.025, -np.inf, lower), np.nan),
        np.where(known, np.where(np.isposinf(resamples).mean(0) > 0.025, np.inf, upper), np.nan),
    )


def for_verdict(resamples: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Stretch a difference's resamples from the normal to Student's t.

    With 3 seeds and no grid term to steady it, 1.96 called equal methods different 15% of the time.
    """
    from scipy.special import stdtrit  # slow to import, and most queries compare nothing

    return resamples * stdtrit(np.maximum(seeds, MIN_SEEDS) - 1, 0.975) / Z


def with_bounds(*names: str) -> list[str]:
    return [f"{name}{end}" for name in names for end in ("", "_lower", "_upper")]
