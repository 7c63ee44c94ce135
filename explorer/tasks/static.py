"""Classification with no time in it, for studies of depth."""

from functools import cached_property

import numpy as np

from explorer.catalog import tasks
from explorer.tasks.objectives import CrossEntropy
from explorer.tasks.streams import stream
from explorer.tasks.task import Examples, Task, entropy

_TEACHER_WIDTH = 64
_BASELINE_SAMPLES = 20_000


class Static(Task):
    """The label of x ~ N(0, I) is argmax W₂·tanh(W₁ x), for random weights drawn from the seed."""

    objective = CrossEntropy()
    length = scored = 1

    def __init__(self, options: tasks.Static, memory: None, seed: int) -> None:
        self.input_size, self.output_size, self.seed = options.features, options.classes, seed
        rng = stream(seed, "teacher")
        self.inner = rng.normal(0, options.features**-0.5, (options.features, _TEACHER_WIDTH))
        self.outer = rng.normal(size=(_TEACHER_WIDTH, options.classes))

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        inputs = rng.standard_normal((count, self.input_size))
        return inputs[:, None], (np.tanh(inputs @ self.inner) @ self.outer).argmax(1)[:, None]

    @cached_property
    def baseline(self) -> float:
        return entropy(self.sample(stream(self.seed, "baseline"), _BASELINE_SAMPLES)[1])
