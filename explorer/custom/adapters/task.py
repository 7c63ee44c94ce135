"""A user's task: any class with `sample(rng, count)`. docs/own-components.md is the protocol."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from explorer.custom.code import options as custom
from explorer.custom.code.loading import observer_of
from explorer.custom.code.reads import observing
from explorer.errors import InputError, NotPackable
from explorer.tasks.objectives import CrossEntropy, Objective, SquaredError
from explorer.tasks.streams import stream
from explorer.tasks.task import Examples, Task, entropy
from explorer.training.seeding import seeded
from explorer.training.shared_state import load
from explorer.training.state import watch

_BASELINE_SEQUENCES = 1024


class CustomTask(Task):
    is_repeatable = False  # it may count its calls, or read on through a data set

    def __init__(
        self,
        options: custom.CustomTask,
        memory: float | None,
        seed: int,
        files: Mapping[str, bytes],
    ) -> None:
        self._name, self._seed = options.name, seed
        self._observer = observer_of(options.user_code)
        with seeded(stream(seed, "task")), observing(self._observer):
            self._own = load(options.user_code, files)(**options.keywords(memory=memory, seed=seed))
        if not hasattr(self._own, "sample"):
            raise self._refusal("needs a method sample(rng, count) that returns (inputs, targets)")
        inputs, targets = self._drawn(self._own.sample, stream(seed, "shapes"), 3)
        self.symbolic, self._has_classes = inputs.ndim == 2, targets.ndim == 2
        self.shows_answers = bool(getattr(self._own, "shows_answers", True))
        self.length, self.scored = inputs.shape[1], targets.shape[1]
        self.input_size = self._size("input_size", inputs, "symbols")
        self.output_size = self._size("output_size", targets, "classes")
        if self.symbolic and self._has_classes and self.input_size == self.output_size:
            self.first_answer = 0
        self.objective = CrossEntropy() if self._has_classes else SquaredError()
        if hasattr(self._own, "loss"):
            if not hasattr(self._own, "baseline"):
                raise self._refusal("has its own loss, so it needs a `baseline` in those units too")
            self.objective = _OwnLoss(self._own, self.objective)
            self.shares_objective = False

    def sample(self, rng: np.random.Generator, count: int) -> Examples:
        return self._checked(self._drawn(self._own.sample, rng, count))

    def sample_batches(self, rng: np.random.Generator, batches: int, size: int) -> Examples:
        """One call for each batch, since the task may balance or order the examples of a call."""
        inputs, targets = zip(*(self.sample(rng, size) for _ in range(batches)), strict=True)
        return np.concatenate(inputs), np.concatenate(targets)

    def held_out(self, seed: int, count: int) -> Examples:
        draw = getattr(self._own, "held_out", self._own.sample)
        return self._checked(self._drawn(draw, stream(seed, "evaluation"), count))

    @cached_property
    def baseline(self) -> float:
        """By default the loss of the best constant answer."""
        if hasattr(self._own, "baseline"):
            return self._number("baseline")
        targets = self.sample(stream(self._seed, "baseline"), _BASELINE_SEQUENCES)[1]
        if self._has_classes:
            return entropy(targets[targets >= 0])
        return float(targets.var((0, 1), dtype=float).mean())

    @property
    def target(self) -> float:
        return self._number("target") if hasattr(self._own, "target") else self.baseline / 2

    def _number(self, name: str) -> float:
        with observing(self._observer):
            value = getattr(self._own, name)
            return float(value() if callable(value) else value)

    def _drawn(self, draw: Callable[..., Any], rng: np.random.Generator, count: int) -> Examples:
        with seeded(rng), observing(self._observer):
            pair = draw(rng, count)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise self._refusal("must return a pair, (inputs, targets)")
        inputs, targets = (
            np.asarray(array.detach() if torch.is_tensor(array) else array) for array in pair
        )
        given = (
            f"returns inputs of {inputs.shape} and targets of {targets.shape} for {count} sequences"
        )
        if inputs.ndim == 3 or (inputs.ndim == 2 and inputs.dtype.kind == "f"):
            inputs = np.atleast_3d(inputs).astype(np.float32)
        elif inputs.ndim != 2:
            raise self._refusal(f"{given}. Inputs are (count, time, input_size)")
        is_either = targets.shape == inputs.shape[:2] and targets.dtype.kind == "f"
        if is_either and inputs.shape[1] > 1 and not hasattr(self._own, "output_size"):
            raise self._refusal(
                f"{given}. For an answer at each step, return targets[..., None]; for one wide "
                "answer at the end, set `output_size`"
            )
        # An answer with no time axis is due at the last step.
        rank = 3 if targets.dtype.kind == "f" else 2
        targets = targets.reshape(
            *targets.shape[:1], *[1] * (rank - targets.ndim), *targets.shape[1:]
        )
        if {len(inputs), len(targets)} != {count}:
            raise self._refusal(f"{given}. The first axis of both must be `count` long")
        if targets.ndim != rank:
            raise self._refusal(
                f"{given}. Targets are floats of (count, steps, output_size), or whole numbers of "
                "(count, steps)"
            )
        if targets.shape[1] > inputs.shape[1]:
            raise self._refusal(f"{given}: more answers than steps")
        return inputs, targets

    def _size(self, name: str, array: np.ndarray, things: str) -> int:
        if array.ndim == 3:
            if getattr(self._own, name, array.shape[2]) != array.shape[2]:
                raise self._refusal(
                    f"has {name} {getattr(self._own, name)}, but the last axis of its array is "
                    f"{array.shape[2]}. An answer at each step is (count, steps, output_size)"
                )
            return int(array.shape[2])
        if not hasattr(self._own, name):
            raise self._refusal(
                f"returns whole numbers, which are {things}. Set `{name}` to how many there are, "
                "or return floats"
            )
        return int(getattr(self._own, name))

    def _checked(self, examples: Examples) -> Examples:
        inputs, targets = examples
        if (inputs.shape[1], targets.shape[1]) != (self.length, self.scored):
            raise self._refusal("changes its length between calls. Pad to one length")
        if self.symbolic and not 0 <= inputs.min() <= inputs.max() < self.input_size:
            raise self._refusal(f"has a symbol outside 0 to {self.input_size - 1}")
        if self._has_classes and targets.max() >= self.output_size:
            raise self._refusal(
                f"has the class {targets.max()}, with output_size {self.output_size}"
            )
        if not (np.isfinite(inputs).all() and np.isfinite(targets).all()):
            raise self._refusal(
                "returns a value that is not finite, which would pass for divergence"
            )
        return examples

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"The task {self._name} {problem}.")


class _OwnLoss:
    """The task's own `loss`, which sees one trial, batch first."""

    outputs: Literal["all"] = "all"

    def __init__(self, task: Any, usual: Objective) -> None:
        self._task, self.usual, self._is_checked = task, usual, False

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        targets = targets.expand(len(outputs), *targets.shape[1:])
        pairs = zip(outputs.transpose(1, 2), targets.transpose(1, 2), strict=True)
        # Once is enough, and a task may hold a large data set.
        is_due = len(outputs) > 1 and not self._is_checked
        has_changed, random_state = watch(self._task if is_due else None), torch.get_rng_state()
        losses = [self._task.loss(output, target.clone()).mean() for output, target in pairs]
        if is_due and (has_changed() or not torch.equal(random_state, torch.get_rng_state())):
            raise NotPackable("its task's loss keeps state or draws random numbers")
        self._is_checked |= is_due
        return torch.stack(losses)

    def accuracy(self, outputs: Tensor, targets: Tensor) -> Tensor | None:
        return self.usual.accuracy(outputs, targets)

    def weight(self, targets: Tensor) -> Tensor:
        return self.usual.weight(targets)
