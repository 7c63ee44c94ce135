"""Predicting the next symbol of a long sequence: what `text` and `tokens` share."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from explorer.catalog.file_tasks import Corpus
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.task import Examples, Task

# Every seed of every pack asks for the baseline.
_baselines: dict[tuple[Corpus, int], float] = {}


class Language(Task):
    """The next symbol is due at every step of a window."""

    objective = CrossEntropy()
    symbolic = shows_answers = True
    first_answer = 0

    def __init__(self, options: Corpus, memory: float, vocabulary: int) -> None:
        self.options, self.length, self.scored = options, int(memory), int(memory)
        self.input_size = self.output_size = vocabulary

    @abstractmethod
    def read(self, starts: np.ndarray, length: int) -> np.ndarray:
        """Return (start, length) symbols. The held-out part follows the training part."""

    @abstractmethod
    def counted(self) -> Iterable[np.ndarray]:
        """The stretches of the training part whose pairs the baseline counts."""

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        return self._windows(rng.integers(self.options.training_size - self.length, size=count))

    def held_out(self, seed: int, count: int) -> Examples:
        """Evenly spaced windows, the same for every seed."""
        first, size = self.options.training_size, self.options.size
        return self._windows(
            first + np.linspace(0, size - first - self.length - 1, count).astype(int)
        )

    @property
    def baseline(self) -> float:
        if (key := (self.options, self.length)) not in _baselines:
            held_out = self.held_out(0, self.options.eval_size)
            _baselines[key] = bigram_loss(self.counted(), self.input_size, *held_out)
        return _baselines[key]

    @property
    def target(self) -> float:
        return 0.9 * self.baseline

    def _windows(self, starts: np.ndarray) -> Examples:
        windows = self.read(starts, self.length + 1).astype(np.int32)
        return windows[:, :-1], windows[:, 1:]


def bigram_loss(
    stretches: Iterable[np.ndarray], size: int, first: np.ndarray, second: np.ndarray
) -> float:
    """The loss on `second` after `first`, of a bigram model of the stretches.

    With Witten–Bell smoothing, P(b | a) = (n(a, b) + d(a)·P(b)) / (n(a) + d(a)), where d(a)
    counts the different symbols seen after a, and P(b) is the add-one frequency.
    """
    # Only the pairs that occur are kept, since a table of all would hold size² counts.
    asked = first.astype(np.int64) * size + second
    pairs = np.unique(asked)
    counts: np.ndarray = np.zeros(len(pairs))
    for symbols in stretches:
        new, times = np.unique(
            symbols[:-1].astype(np.int64) * size + symbols[1:], return_counts=True
        )
        pairs, places = np.unique(np.concatenate([pairs, new]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, times]))
    before, after = np.divmod(pairs, size)
    frequency = (np.bincount(after, counts, size) + 1) / (counts.sum() + size)
    variety = np.maximum(np.bincount(before[counts > 0], minlength=size), 1)
    mass = counts[np.searchsorted(pairs, asked)] + variety[first] * frequency[second]
    return float(-np.log(mass / (np.bincount(before, counts, size) + variety)[first]).mean())
