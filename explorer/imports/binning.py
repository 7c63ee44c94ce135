"""Decides whether lrs were sampled at random, in which case they are binned by default."""

import numpy as np

USUAL_BINS = 2.0
_DENSEST_GRID = 20


def looks_random(lrs: np.ndarray) -> bool:
    """Whether most of these distinct lrs are neither round nor evenly spaced."""
    lrs = np.sort(lrs)
    if len(lrs) < 3:
        return False
    decades = np.log10(lrs)
    is_sparse = len(lrs) <= _DENSEST_GRID * max(decades[-1] - decades[0], 1)
    is_round = _is_whole(lrs / 10 ** (np.floor(decades) - 1), 1e-4) & is_sparse
    is_power = _is_whole(decades * 240, 1e-3) | _is_whole(np.log2(lrs) * 4, 1e-5)
    return bool((is_round | is_power | _is_even(decades) | _is_even(lrs)).mean() < 0.5)


def _is_whole(values: np.ndarray, tolerance: float) -> np.ndarray:
    return np.abs(values - values.round()) < tolerance


def _is_even(values: np.ndarray) -> np.ndarray:
    """Whether each value is one of three in a row with equal gaps."""
    gaps = np.diff(values)
    return np.convolve(np.isclose(gaps[1:], gaps[:-1], rtol=0.01, atol=0), np.ones(3)) > 0
