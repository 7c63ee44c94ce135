"""A task is any class with `sample(rng, count)`, which returns inputs and targets."""

import numpy as np


class Echo:
    """Repeat the input of `memory` steps ago."""

    # Optional: the loss with no memory, and the loss that counts as learned.
    baseline = 1.0
    target = 0.5

    def __init__(self, memory: int, answers: int = 8) -> None:
        self.memory, self.answers = memory, answers

    def sample(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Inputs are (count, time, input), and targets (count, steps, output) for the last steps.

        Float targets are scored by mean squared error, and whole numbers by cross-entropy.
        """
        inputs = rng.standard_normal((count, self.memory + self.answers, 1))
        return inputs, inputs[:, : self.answers]
