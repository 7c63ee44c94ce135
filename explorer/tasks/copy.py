"""Repeat some symbols after a delay (Arjovsky et al. 2016, in the form that S4 uses)."""

import math

import numpy as np

from explorer.catalog import tasks
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.task import Examples, Generated, distinct_draws


class Copy(Generated):
    """`items` symbols, `memory` blanks, then `items` markers at which the symbols are due.

    Token 0 is the blank, 1 to `symbols` are data, and the last is the marker.
    """

    objective = CrossEntropy()
    symbolic, first_answer = True, 1

    def __init__(self, options: tasks.Copy, memory: float, seed: int) -> None:
        super().__init__(options, memory, seed)
        self.input_size, self.output_size = options.symbols + 2, options.symbols
        self.length, self.scored = int(memory) + 2 * options.items, options.items

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        answers = rng.integers(self.output_size, size=(count, self.scored))
        tokens = np.zeros((count, self.length), np.int64)
        tokens[np.arange(count)[:, None], self._places(rng, count)] = answers + 1
        tokens[:, -self.scored :] = self.input_size - 1
        return tokens, answers

    @property
    def baseline(self) -> float:
        return math.log(self.output_size)

    def _places(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.arange(self.scored)


class SelectiveCopy(Copy):
    """The symbols lie at random among the blanks (Gu & Dao 2023)."""

    def _places(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.sort(distinct_draws(rng, count, self.scored, self.length - self.scored))
