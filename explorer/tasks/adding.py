"""Add the two marked values of a sequence (Hochreiter & Schmidhuber 1997)."""

import numpy as np

from explorer.catalog import tasks
from explorer.tasks.objectives import SquaredError
from explorer.tasks.task import Examples, Generated


class Adding(Generated):
    """Two channels: values from U(0, 1), and a mark in each half. The sum is due at the end."""

    objective = SquaredError()
    input_size, output_size, scored = 2, 1, 1

    def __init__(self, options: tasks.Adding, memory: float, seed: int) -> None:
        super().__init__(options, memory, seed)
        self.length = int(memory)

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        inputs = np.zeros((count, self.length, 2), np.float32)
        inputs[..., 0] = rng.random((count, self.length), np.float32)
        half, rows = self.length // 2, np.arange(count)[:, None]
        # A mark on the last step could be read with no memory.
        marked = rng.integers((0, half), (half, max(self.length - 1, 2)), (count, 2))
        inputs[rows, marked, 1] = 1
        return inputs, inputs[rows, marked, 0].sum(1).reshape(count, 1, 1)

    @property
    def baseline(self) -> float:
        """The variance of the values that are not in sight."""
        return 1 / 6 if self.tested.length > 2 else 1 / 12
