"""Decides whether a curve's lrs were plainly sampled at random, in which case they are binned."""

import numpy as np

USUAL_BINS = 2.0
# The leading digits of lrs that people type.
_TYPED = np.log10([1, 1.2, 1.25, *np.arange(1.5, 10, 0.5), 10])


def is_random(lrs: np.ndarray) -> bool:
    """Whether these lrs are too many, too uneven and too far from round to be anyone's grid."""
    lrs = np.unique(lrs)
    if len(lrs) < 8:
        return False
    # Single precision turns a typed 0.001 into 0.001000000047.
    single = lrs.astype(np.float32).astype(str).astype(float)
    lrs = single if np.allclose(lrs, lrs.astype(np.float32), rtol=2e-9, atol=0) else lrs
    digits = np.array([len(f"{lr:.9e}".partition("e")[0].rstrip("0")) - 1 for lr in lrs])
    printed = max(int(np.quantile(digits, 0.75)), 2)
    # Nobody types seven digits, so fewer such lrs are needed as evidence.
    if len(lrs) < (8 if printed >= 7 else 20):
        return False
    decades = np.log10(lrs)
    return _is_uneven(decades) and not (_is_typed(decades, printed) or _is_stepped(lrs, printed))


def _is_uneven(values: np.ndarray) -> bool:
    """In a sample, half of all neighbouring gaps differ threefold, and some gap is tiny.

    A grid's gaps repeat, even where some of its points are missing or its ends were refined.
    """
    gaps = np.diff(values)
    ratios = np.minimum(gaps[1:], gaps[:-1]) / np.maximum(gaps[1:], gaps[:-1])
    return bool((ratios < 0.45).mean() >= 0.2 and gaps.min() < gaps.mean() / 4)


def _is_stepped(lrs: np.ndarray, digits: int) -> bool:
    """Whether many lrs lie midway between two others, as when a fine grid joins a coarse one."""
    tolerance = max(10.0 ** (1 - digits), 1e-7)
    # Among many lrs with few digits, some pair always fits by chance.
    if len(lrs) > 300 or len(lrs) ** 2 * tolerance > 0.1 * np.log(lrs[-1] / lrs[0]):
        return False
    low, high = (lrs[end] for end in np.triu_indices(len(lrs), 2))
    middles = np.concatenate([np.sqrt(low * high), (low + high) / 2])
    return bool(np.mean([np.abs(middles / lr - 1).min() < tolerance for lr in lrs]) >= 0.4)


def _is_typed(decades: np.ndarray, digits: int) -> bool:
    """Whether nearly all lrs are round numbers times one common factor, up to their rounding."""
    errors = np.log10(1 + 0.5 * 10.0 ** (1 - digits) / 10 ** (decades % 1))
    anchor = errors.argmin()

    def fitting(offset: float, tolerance: np.ndarray | float) -> float:
        distances = np.abs((decades[:, None] - offset) % 1 - _TYPED).min(1)
        return float((distances <= tolerance + 1e-9).mean())

    scaled = (fitting(decades[anchor] - typed, errors + errors[anchor]) for typed in _TYPED)
    return fitting(0, 0) >= 0.7 or max(scaled) >= 0.92
