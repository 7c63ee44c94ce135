"""Classify the user's own sequences, after a delay filled with noise."""

import io
from functools import lru_cache

import numpy as np

from explorer.catalog import file_tasks
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.streams import stream
from explorer.tasks.task import Examples, Task, entropy


class _Data:
    """Files are often sorted by label, so the split is a shuffle: the same one for all seeds."""

    def __init__(self, data: bytes, training_size: int, standardize: bool) -> None:
        file = io.BytesIO(data)
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        self.inputs = np.ndarray(shape, dtype, data, file.tell())  # a view, where np.load copies
        file.seek(self.inputs.nbytes, io.SEEK_CUR)
        self.labels, self.lengths = np.load(file), np.load(file)
        order = stream(0, "split").permutation(len(self.labels))
        self.training, self.testing = np.split(order, [training_size])
        self.mean, self.deviation = np.zeros(1), np.ones(1)
        if standardize:
            # Padding is zero, so it adds nothing to these sums.
            used, steps = (
                np.isin(np.arange(len(order)), self.training),
                self.lengths[self.training].sum(),
            )
            self.mean = np.einsum("ntf,n->f", self.inputs, used, dtype=float) / steps
            square = np.einsum("ntf,ntf,n->f", self.inputs, self.inputs, used, dtype=float) / steps
            variance = square - self.mean**2
            self.deviation = np.sqrt(np.where(variance > 1e-14 * square, variance, 1))


_loaded = lru_cache(maxsize=1)(_Data)


class Arrays(Task):
    """Each sequence runs for its own length, then `memory` steps of N(0, 1); its label is due then.

    Noise goes on after the answer, to fill the batch. A causal model cannot see it.
    """

    objective = CrossEntropy(answers=1)

    def __init__(self, options: file_tasks.Arrays, memory: float, seed: int, data: bytes) -> None:
        self.data = _loaded(data, options.training_size, options.standardize)
        _, longest, self.input_size = self.data.inputs.shape
        self.output_size, self.eval_size = int(self.data.labels.max()) + 1, options.eval_size
        self.length, self.scored = longest + int(memory), longest - int(self.data.lengths.min()) + 1

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        return self._examples(rng, rng.choice(self.data.training, count))

    def held_out(self, seed: int, count: int) -> Examples:
        return self._examples(stream(seed, "evaluation"), self.data.testing[:count])

    @property
    def baseline(self) -> float:
        return entropy(self.data.labels[self.data.testing[: self.eval_size]])

    def _examples(self, rng: np.random.Generator, rows: np.ndarray) -> Examples:
        data, longest = self.data, self.data.inputs.shape[1]
        inputs = rng.standard_normal((len(rows), self.length, self.input_size), np.float32)
        own = np.arange(longest) < data.lengths[rows, None]
        inputs[:, :longest][own] = (data.inputs[rows][own] - data.mean) / data.deviation
        answers = np.full((len(rows), self.scored), -1)
        answers[np.arange(len(rows)), data.lengths[rows] - longest - 1] = data.labels[rows]
        return inputs, answers
