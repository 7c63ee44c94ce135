"""What the training loop needs from a task."""

from abc import ABC, abstractmethod

import numpy as np

from explorer.streams import stream
from explorer.tasks.objectives import Objective

Examples = tuple[np.ndarray, np.ndarray]


class Task(ABC):
    """A source of sequences whose last `scored` steps have targets.

    Inputs are floats, (count, length, input_size), or whole numbers, (count, length), that the
    model sees as one-hot vectors. Targets are (count, scored, output_size) floats or
    (count, scored) classes.
    """

    objective: Objective
    input_size: int
    output_size: int
    length: int
    scored: int

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        """Draw training examples."""

    def held_out(self, seed: int, count: int) -> Examples:
        return self.sample(stream(seed, "evaluation"), count)

    @property
    @abstractmethod
    def baseline(self) -> float:
        """The stored loss of the best predictor that has no memory."""

    @property
    def target(self) -> float:
        """The stored loss that counts as learned."""
        return self.baseline / 2

    @property
    def sequence_bytes(self) -> int:
        """About how large one example is, before any one-hot encoding."""
        return 8 * (self.length + self.scored)

    @property
    def loss_unit(self) -> float:
        """Stored losses are the objective divided by this."""
        return 1.0
