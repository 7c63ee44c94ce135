"""Multi-query associative recall (Arora et al. 2023), with longer keys (Poli et al. 2024)."""

import math
from functools import cached_property

import numpy as np

from explorer.catalog import tasks
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.task import Examples, Generated, Task, distinct_draws

# With `spread: power`, slot j has the weight j to this power, as in zoology.
_POWER = -0.99
# Up to this many values, a draw shuffles them all. Changing it would change those seeds' data.
_MOST_SHUFFLED = 4096


class AssociativeRecall(Generated):
    """Keys alternate with their values. Each key then returns once, and its value is due there.

    Token 0 is the blank, keys are made of 1 to `values` − 1, and the values follow. A sequence is
    cut into slots that hold a key and one more token. The pairs fill the first slots, and each
    query takes a later one. Its value is due at the key's last token.
    """

    symbolic = True
    options: tasks.AssociativeRecall

    def __init__(self, options: tasks.AssociativeRecall, memory: float, seed: int) -> None:
        super().__init__(options, memory, seed)
        self.input_size, self.output_size = 2 * options.values, options.values
        self.objective, self.first_answer = CrossEntropy(options.pairs), options.values
        self.length = int(memory)
        self.scored = self.length - (options.key_length + 1) * options.pairs

    @cached_property
    def tested(self) -> Task:
        """In a longer sequence, queries take only slots that training never reached."""
        task, width = super().tested, self.options.key_length + 1
        if task.length > self.length:
            task.scored = task.length - math.ceil(self.length / width) * width
        return task

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        pairs, key_length = self.options.pairs, self.options.key_length
        width, rows = key_length + 1, np.arange(count)[:, None]
        keys = self._keys(rng, count)
        values = self._symbols(rng, count, pairs, self.output_size)
        asked = width * self._slots(rng, count)
        tokens = np.zeros((count, self.length), np.int64)
        if self.options.distractors:
            tokens[:] = rng.integers(self.input_size, size=tokens.shape)
        tokens[:, : width * pairs] = np.dstack([keys, values + self.output_size]).reshape(count, -1)
        for place in range(key_length):
            tokens[rows, self.length - self.scored + asked + place] = keys[..., place]
        answers = np.full((count, self.scored), -1)
        answers[rows, asked + key_length - 1] = values
        return tokens, answers

    @property
    def baseline(self) -> float:
        return math.log(self.output_size)

    def _symbols(self, rng: np.random.Generator, count: int, size: int, limit: int) -> np.ndarray:
        if self.output_size <= _MOST_SHUFFLED:
            return distinct_draws(rng, count, size, limit)
        return np.stack([rng.choice(limit, size, replace=False) for _ in range(count)])

    def _keys(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return (count, pairs, key_length) tokens, with no key twice in a sequence."""
        base, length = self.options.key_tokens, self.options.key_length
        alphabet = 1 + self._symbols(rng, count, base, self.output_size - 1)
        if length == 1:
            return alphabet[..., None]
        numbers = distinct_draws(rng, count, self.options.pairs, base**length)
        digits = numbers[..., None] // base ** np.arange(length) % base
        return alphabet[np.arange(count)[:, None, None], digits]

    def _slots(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return (count, pairs) slots, numbered from the first that is scored."""
        pairs, width = self.options.pairs, self.options.key_length + 1
        slots = self.scored // width
        if self.options.spread == "even":
            return distinct_draws(rng, count, pairs, slots)
        skipped = (self.length - self.scored) // width - pairs
        weights = (skipped + np.arange(1, slots + 1)) ** _POWER
        # Exponential clocks ring in the order of draws by weight without replacement.
        clocks = rng.standard_exponential((count, slots)) / weights
        first = clocks.argpartition(pairs - 1, 1)[:, :pairs]
        return np.take_along_axis(first, np.take_along_axis(clocks, first, 1).argsort(1), 1)
