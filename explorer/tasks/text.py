"""Character-level language modelling on the user's own file."""

import codecs
import sys
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from explorer.catalog import file_tasks
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.task import Examples, Task

# A text is worked through in pieces of this size, so that only its symbols are ever held whole.
_PIECE = 1 << 21


def _code_points(data: bytes) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the characters piece by piece, each piece with the place of its first."""
    decoder, place = codecs.getincrementaldecoder("utf-8")(), 0
    for start in range(0, len(data), _PIECE):
        text = decoder.decode(data[start : start + _PIECE])
        yield place, np.frombuffer(text.encode("utf-32-le"), np.int32)
        place += len(text)


def _count(values: np.ndarray, counts: np.ndarray) -> None:
    found = np.bincount(values)
    counts[: len(found)] += found


@lru_cache(maxsize=2)
def _encode(data: bytes, size: int, training_size: int, vocabulary: int) -> tuple[np.ndarray, int]:
    """Number the characters by their frequency in training. The last symbol is for all others."""
    counts = np.zeros(sys.maxunicode + 1, int)
    for place, characters in _code_points(data):
        _count(characters[: max(training_size - place, 0)], counts)
    known = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), vocabulary - 1)]
    symbol_of = np.full(len(counts), len(known), np.min_scalar_type(len(known)))
    symbol_of[known] = np.arange(len(known))
    symbols = np.empty(size, symbol_of.dtype)
    for place, characters in _code_points(data):
        symbols[place : place + len(characters)] = symbol_of[characters]
    return symbols, len(known) + 1


class Text(Task):
    """Predict the next character at every step of a window. The file's end is held out."""

    objective = CrossEntropy()
    symbolic = shows_answers = True

    def __init__(self, options: file_tasks.Text, memory: float, seed: int, data: bytes) -> None:
        symbols, self.input_size = _encode(
            data, options.size, options.training_size, options.vocabulary
        )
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
        counts = np.zeros((size, size), int)
        for start in range(0, len(self.training), _PIECE):
            piece = self.training[start : start + _PIECE + 1].astype(np.int32)
            _count(piece[:-1] * size + piece[1:], counts.ravel())
        frequency = (counts.sum(0) + 1) / (counts.sum() + size)
        variety = np.maximum(np.count_nonzero(counts, axis=1), 1)
        first, second = self.held_out(0, self.eval_size)
        mass = counts[first, second] + variety[first] * frequency[second]
        return float(-np.log(mass / (counts.sum(1) + variety)[first]).mean())

    @property
    def target(self) -> float:
        return 0.9 * self.baseline

    def _windows(self, symbols: np.ndarray, starts: np.ndarray) -> Examples:
        windows = symbols[starts[:, None] + np.arange(self.length + 1)].astype(np.int16)
        return windows[:, :-1], windows[:, 1:]
