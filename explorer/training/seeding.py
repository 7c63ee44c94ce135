"""Seeding the global random generators, which users' code draws from, and restoring them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_CPU = torch.device("cpu")


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device = _CPU) -> Iterator[None]:
    """Seed Python's, numpy's and torch's generators with one number drawn from `rng`."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index or 0])
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_states = [generator.get_state() for generator in generators]
    number = int(rng.integers(2**32))
    random.seed(number)
    np.random.seed(number)
    for generator in generators:
        generator.manual_seed(number)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)
