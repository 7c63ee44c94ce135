"""Random generators that depend only on a seed and a purpose, not on the device or the pack."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Return the generator for one use of a seed; `index` counts layers or blocks of steps."""
    key = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    return np.random.Generator(np.random.PCG64(key))
