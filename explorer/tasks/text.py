"""Character-level language modelling on the user's own file."""

from functools import cached_property, lru_cache

import numpy as np

from explorer.catalog import tasks
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.task import Examples, Task

_PIECE = 1 << 22  # characters counted at a time, to bound numpy's temporaries


def _counts(values: np.ndarray, size: int) -> np.ndarray:
    pieces = (values[start : start + _PIECE] for start in range(0, len(values), _PIECE))
    return sum((np.bincount(piece, minlength=size) for piece in pieces), np.zeros(size, int))


@lru_cache(maxsize=2)
def _encode(data: bytes, training_size: int, vocabulary: int) -> tuple[np.ndarray, int]:
    """Number the characters by their frequency in training. The last symbol is for all others."""
    characters = np.frombuffer(data.decode().encode("utf-32-le"), np.int32)
    counts = _counts(characters[:training_size], int(characters.max()) + 1)
    known = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), vocabulary - 1)]
    symbols = np.full(len(counts), len(known), np.int16)
    symbols[known] = np.arange(len(known))
    return symbols[characters], len(known) + 1


class Text(Task):
    """Predict the next character at every step of a window. The file's end is held out."""

    objective = CrossEntropy()
    symbolic = True

    def __init__(self, options: tasks.Text, memory: float, seed: int, data: bytes) -> None:
        symbols, self.input_size = _encode(data, options.training_size, options.vocabulary)
        self.output_size, self.eval_size = self.input_size, options.eval_size
        self.training, self.testing = np.split(symbols, [options.training_size])
        self.length = self.scored = int(memory)

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        starts = rng.integers(len(self.training) - self.length, size=count)
        return self._windows(self.training, starts)

    def held_out(self, seed: int, count: int) -> Examples:
        """Evenly spaced windows, the same for every seed."""
        starts = np.linspace(0, len(self.testing) - self.length - 1, count).astype(int)
        return self._windows(self.testing, starts)

    @cached_property
    def baseline(self) -> float:
        """The loss, on the held-out windows, of a bigram model of the training part.

        With Witten–Bell smoothing, P(b | a) = (n(a, b) + d(a)·P(b)) / (n(a) + d(a)), where d(a)
        counts the different characters seen after a, and P(b) is the add-one frequency.
        """
        size = self.input_size
        pairs = self.training[:-1].astype(np.int32) * size + self.training[1:]
        counts = _counts(pairs, size * size).reshape(size, size)
        frequency = (counts.sum(0) + 1) / (counts.sum() + size)
        variety = np.maximum(np.count_nonzero(counts, axis=1), 1)
        first, second = self.held_out(0, self.eval_size)
        mass = counts[first, second] + variety[first] * frequency[second]
        return float(-np.log(mass / (counts.sum(1) + variety)[first]).mean())

    @property
    def target(self) -> float:
        return 0.9 * self.baseline

    def _windows(self, symbols: np.ndarray, starts: np.ndarray) -> Examples:
        windows = symbols[starts[:, None] + np.arange(self.length + 1)]
        return windows[:, :-1], windows[:, 1:]
