"""The options that every task takes, and those of the tasks that generate their sequences."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from explorer.catalog.component import Component, SettingError
from explorer.catalog.values import Count, OrNone, Real, rounded

MAX_MEMORY = 1_000_000
MAX_VOCABULARY = 262_144
PI = rounded(math.pi)


class Task(Component):
    kind = "task"
    uses_memory: ClassVar[bool] = True
    shortest_memory: ClassVar[int] = 1
    whole_memory: ClassVar[bool] = True
    # Whether failing at a longer memory means that the model could not remember that far.
    has_horizon: ClassVar[bool] = True
    # Whether a linear map from inputs to outputs can reach the target.
    linearly_solvable: ClassVar[bool] = True

    target: Annotated[Real | None, OrNone] = Field(
        None, description="The loss that counts as learned, in place of the task's own."
    )
    eval_size: Count = Field(256, le=1_000_000, description="Sequences in the held-out set.")

    @property
    def angle_range(self) -> float:
        """The highest frequency that a model needs, in radians a step."""
        return PI

    @property
    def most_symbols(self) -> int:
        """How large its vocabulary may be, where an option sets that."""
        return 0

    @property
    def usual_target(self) -> tuple[float, float]:
        """The task's own target, as a share of the baseline and a constant to add to that.

        This recovers the default for stored trials that ran with another `target`.
        """
        return 0.5, 0.0

    def at(self, memory: float) -> Self:
        """Return these options with `auto` replaced by its value at this memory."""
        return self

    def data(self, files: Mapping[str, bytes]) -> tuple[Any, ...]:
        """Return the data that the task's class takes after its options, memory and seed."""
        return ()

    def check_memory(self, memory: float) -> None:
        """Raise `SettingError` if the task cannot be posed at this memory."""
        if memory < self.shortest_memory or (self.whole_memory and memory != int(memory)):
            number = "a whole number" if self.whole_memory else "a number"
            raise SettingError(
                "memory",
                f"{self.name} cannot have a memory of {memory:g}. "
                f"Use {number} of {self.shortest_memory} or more.",
            )

    def check_batch_norm(self) -> None:
        """Raise `SettingError` if a model with batch norm cannot be scored on this task."""


class GeneratedTask(Task):
    """A task that can draw sequences of any length, and so be tested beyond the trained one."""

    test_factor: Count = Field(
        1, le=MAX_MEMORY, description="Held-out sequences have this many times the memory."
    )

    def check_memory(self, memory: float) -> None:
        super().check_memory(memory)
        if self.test_factor > 1 and not memory:
            raise SettingError(
                "test_factor",
                "A memory of 0 stays 0 at any test_factor, so it would test the trained length. "
                "Start memory at 1.",
            )
        self._check_held_out("memory", memory, MAX_MEMORY)

    def check_batch_norm(self) -> None:
        if self.test_factor > 1:
            raise SettingError(
                "test_factor",
                "Batch norm keeps statistics for each step of a training sequence, and has none "
                "for a longer one. Use layer norm, or remove test_factor.",
            )

    def _check_held_out(self, quantity: str, trained: float, limit: int) -> None:
        if trained * self.test_factor > limit:
            raise SettingError(
                "test_factor",
                f"Held-out sequences would have a {quantity} of {trained * self.test_factor:,.0f}, "
                f"over the limit of {limit:,}. Lower test_factor or {quantity}.",
            )
