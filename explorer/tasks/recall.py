"""Multi-query associative recall (Arora et al. 2023)."""

import math

import numpy as np

from explorer.catalog import tasks
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.task import Examples, Task, distinct_draws


class AssociativeRecall(Task):
    """Keys alternate with their values. Each key then returns once, and its value is due there.

    Token 0 is the blank, keys are 1 to `values` − 1, and the values follow. Queries fall evenly on
    the remaining even positions.
    """

    objective = CrossEntropy()
    symbolic = True

    def __init__(self, options: tasks.AssociativeRecall, memory: float, seed: int) -> None:
        self.options, self.length = options, int(memory)
        self.input_size, self.output_size = 2 * options.values, options.values
        self.scored = self.length - 2 * options.pairs

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        pairs, rows = self.options.pairs, np.arange(count)[:, None]
        keys = 1 + distinct_draws(rng, count, pairs, self.output_size - 1)
        values = distinct_draws(rng, count, pairs, self.output_size)
        asked = 2 * distinct_draws(rng, count, pairs, self.scored // 2)
        tokens = np.zeros((count, self.length), np.int64)
        if self.options.distractors:
            tokens[:] = rng.integers(self.input_size, size=tokens.shape)
        tokens[:, 0 : 2 * pairs : 2], tokens[:, 1 : 2 * pairs : 2] = keys, values + self.output_size
        tokens[rows, 2 * pairs + asked] = keys
        answers = np.full((count, self.scored), -1)
        answers[rows, asked] = values
        return tokens, answers

    @property
    def baseline(self) -> float:
        return math.log(self.output_size)

    @property
    def target(self) -> float:
        """Half the loss of remembering the values but not their keys. One pair needs no key."""
        return math.log(self.options.pairs) / 2 or super().target
