"""Users' code draws from global generators. Here those follow the trial's seed, for a while."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def torch_seeded(number: int, device: torch.device) -> Iterator[None]:
    """Quick enough for every step."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(number)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextmanager
def all_seeded(rng: np.random.Generator) -> Iterator[None]:
    """Torch's, numpy's and Python's."""
    number, plain, legacy = drawn(rng), random.getstate(), np.random.get_state()
    random.seed(number)
    np.random.seed(number)
    try:
        with torch_seeded(number, torch.device("cpu")):
            yield
    finally:
        random.setstate(plain)
        np.random.set_state(legacy)


def drawn(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))
