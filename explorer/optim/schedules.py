"""How the lr changes over a training."""

import numpy as np

from explorer.catalog import Training


def lr_factors(training: Training) -> np.ndarray:
    """The share of the lr used at each step k = 0, 1, ...

    Warm-up gives (k+1)/warmup. After it, with p = (k − warmup)/(steps − warmup), cosine gives
    (1 + cos πp)/2 and linear 1 − p, so that the last step is still a small one and not zero. With
    wsd (Hägele et al. 2024, arXiv:2405.18392) the lr stays at 1, and p runs over the cool-down.
    """
    decaying = training.steps - training.warmup
    if training.schedule == "wsd":
        decaying = min(round(training.cooldown * training.steps), decaying)
    progress = np.arange(decaying) / max(decaying, 1)
    after = {
        "cosine": (1 + np.cos(np.pi * progress)) / 2,
        "linear": 1 - progress,
        "constant": np.ones(decaying),
        "wsd": 1 - (np.sqrt(progress) if training.cooldown_shape == "sqrt" else progress),
    }[training.schedule]
    rising = np.arange(1, training.warmup + 1) / max(training.warmup, 1)
    return np.concatenate([rising, np.ones(training.steps - training.warmup - decaying), after])
