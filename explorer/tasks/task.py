"""What the training loop needs from a task."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from explorer.catalog.task import GeneratedTask
from explorer.tasks.objectives import Objective
from explorer.tasks.streams import stream

Examples = tuple[np.ndarray, np.ndarray]
_SHUFFLED_AT_ONCE = 1 << 18


class Task(ABC):
    """A source of sequences whose last `scored` steps have targets.

    Inputs are floats, (count, length, input_size), or if `symbolic` whole numbers, (count, length),
    that stand for one-hot vectors. Targets are (count, scored, output_size) floats or
    (count, scored) classes, where −1 is not scored.

    `length`, `scored` and `loss_unit` describe training. Held-out sequences have those of
    `tested`, and the baseline and the target are theirs.
    """

    objective: Objective
    symbolic: bool = False
    # Whether examples depend on `rng` alone, so that they can be cached.
    is_repeatable: bool = True
    # Whether all seeds have the same objective, so that they can share a pack.
    shares_objective: bool = True
    # Whether later inputs may give an answer away, as the next character does.
    shows_answers: bool = False
    # If the classes are input symbols too, the symbol that class 0 is. The others follow it.
    first_answer: int | None = None
    input_size: int
    output_size: int
    length: int
    scored: int

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        """Draw training examples."""

    def sample_batches(self, rng: np.random.Generator, batches: int, size: int) -> Examples:
        """Draw the examples of several steps, one batch after another."""
        return self.sample(rng, batches * size)

    @property
    def tested(self) -> "Task":
        """The task as evaluation poses it."""
        return self

    def held_out(self, seed: int, count: int) -> Examples:
        return self.tested.sample(stream(seed, "evaluation"), count)

    @property
    @abstractmethod
    def baseline(self) -> float:
        """The stored loss of the best predictor that has no memory."""

    @property
    def target(self) -> float:
        """A trial has learned the task if its stored loss is at most this."""
        return self.baseline / 2

    @property
    def sequence_bytes(self) -> int:
        """About how large one example is, before any one-hot encoding."""
        return self.length * (8 if self.symbolic else 4 * self.input_size) + 8 * self.scored

    @property
    def loss_unit(self) -> float:
        """Stored losses are the objective divided by this."""
        return 1.0


class Generated(Task):
    """A task whose held-out sequences have `test_factor` times the memory."""

    def __init__(self, options: GeneratedTask, memory: float, seed: int) -> None:
        self.options, self.memory, self.seed = options, memory, seed

    @cached_property
    def tested(self) -> Task:
        options = self.options.with_options({"test_factor": 1})
        return type(self)(options, self.memory * self.options.test_factor, self.seed)

    @property
    def target(self) -> float:
        share, constant = self.options.usual_target
        return share * self.baseline + constant


def distinct_draws(rng: np.random.Generator, count: int, size: int, limit: int) -> np.ndarray:
    """Return (count, size) numbers below `limit`, in random order, with none twice in a row."""
    drawn, numbers = np.empty((count, size), np.int32), np.arange(limit)
    for rows in np.array_split(drawn, 1 + count * limit // _SHUFFLED_AT_ONCE):
        rows[:] = rng.permuted(np.broadcast_to(numbers, (len(rows), limit)).copy(), axis=1)[
            :, :size
        ]
    return drawn


def entropy(classes: np.ndarray) -> float:
    """The cross-entropy of the best constant prediction, in nats."""
    shares = np.unique(classes, return_counts=True)[1] / classes.size
    return float(-(shares * np.log(shares)).sum())
