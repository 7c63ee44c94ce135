"""The names and options of the tasks that need no file, and the list of all tasks."""

import math
from itertools import count
from typing import Annotated, Literal, Self

from pydantic import Field

from explorer.catalog.component import SettingError
from explorer.catalog.file_tasks import Arrays, Text, Tokens
from explorer.catalog.task import MAX_MEMORY, MAX_VOCABULARY, PI, GeneratedTask, Task
from explorer.catalog.values import AUTO, Angle, Count, Folded, OrAuto, Real

MAX_LENGTH = 3 * MAX_MEMORY


class TeacherStudent(GeneratedTask):
    """Imitate a random linear system. Memory is the steps that an input takes to fade."""

    name = "teacher_student"
    code = "explorer.tasks.teacher_student:TeacherStudent"
    whole_memory = False

    test_factor: Count = Field(
        1, le=MAX_MEMORY, description="Held-out sequences are this many times as long."
    )
    states: Count = Field(10, le=1024, description="The teacher's state size.")
    teacher: Annotated[Literal["drawn", "published"], Folded] = Field(
        "drawn", description="Each seed draws its own, or all use that of Zucchet & Orvieto."
    )
    max_angle: Angle = Field(PI, description="The teacher's highest frequency, in radians.")
    length: Annotated[Count, Field(ge=2, le=MAX_LENGTH), OrAuto] = Field(
        AUTO, description="Steps in a sequence; auto is max(32, 3·memory)."
    )
    normalize: bool = Field(
        True, description="Scale the output to unit mean square, and the losses to baseline 1."
    )
    correlation: Real = Field(
        0.0, ge=0, le=0.9999, description="The input's autocorrelation from one step to the next."
    )
    growth: Real = Field(
        1.0,
        ge=1e-3,
        le=1e3,
        description="The input's size at the last step over that at the first.",
    )

    @property
    def angle_range(self) -> float:
        return self.max_angle

    def at(self, memory: float) -> Self:
        return self._filled(length=max(32, round(3 * memory)))

    def check(self) -> None:
        super().check()
        self._require("states", "teacher", "drawn")

    def check_memory(self, memory: float) -> None:
        super().check_memory(memory)
        self._check_held_out("length", self.at(memory).length, MAX_LENGTH)


class Copy(GeneratedTask):
    """Repeat some symbols after a delay. Memory is the delay."""

    name = "copy"
    code = "explorer.tasks.copy:Copy"
    shortest_memory = 0

    symbols: Count = Field(8, ge=2, le=MAX_VOCABULARY, description="The size of the alphabet.")
    items: Count = Field(10, le=4096, description="How many symbols must be remembered.")

    @property
    def most_symbols(self) -> int:
        return self.symbols + 2


class SelectiveCopy(Copy):
    """Repeat some symbols that are scattered among blanks. Memory is the number of blanks."""

    name = "selective_copy"
    code = "explorer.tasks.copy:SelectiveCopy"
    linearly_solvable = False


class AssociativeRecall(GeneratedTask):
    """Recall the value that followed each key. Memory is the length."""

    name = "associative_recall"
    code = "explorer.tasks.recall:AssociativeRecall"
    linearly_solvable = False

    pairs: Count = Field(4, description="Key-value pairs in a sequence.")
    values: Count = Field(
        32, ge=2, le=MAX_VOCABULARY // 2, description="Distinct values; there is one key fewer."
    )
    distractors: bool = Field(False, description="Fill the gaps with random tokens, not blanks.")
    spread: Annotated[Literal["even", "power"], Folded] = Field(
        "even", description="Where queries fall: even, or power to crowd them towards the start."
    )
    key_length: Count = Field(1, le=8, description="Tokens in a key.")

    @property
    def most_symbols(self) -> int:
        return 2 * self.values

    @property
    def key_tokens(self) -> int:
        """The fewest tokens that can spell a sequence's keys, so that longer keys share them."""
        return next(tokens for tokens in count(1) if tokens**self.key_length >= self.pairs)

    @property
    def usual_target(self) -> tuple[float, float]:
        """Half the loss of ignoring the keys, or all but the last token of longer ones."""
        if self.pairs == 1:
            return super().usual_target
        if self.key_length == 1:
            return 0.0, math.log(self.pairs) / 2
        # The number of other keys that end as the query does is hypergeometric.
        possible, others = self.key_tokens**self.key_length - 1, self.pairs - 1
        alike = self.key_tokens ** (self.key_length - 1) - 1
        loss = sum(
            math.log(1 + n)
            * math.exp(
                _log_choose(alike, n)
                + _log_choose(possible - alike, others - n)
                - _log_choose(possible, others)
            )
            for n in range(max(0, others + alike - possible), min(alike, others) + 1)
        )
        return 0.0, loss / 2

    def check(self) -> None:
        if self.pairs >= self.values:
            raise SettingError(
                "pairs",
                f"{self.pairs} pairs need as many different keys, and there are {self.values - 1}. "
                f"Raise values to {self.pairs + 1} or more.",
            )

    def check_memory(self, memory: float) -> None:
        super().check_memory(memory)
        if memory < (shortest := 2 * (self.key_length + 1) * self.pairs):
            raise SettingError(
                "memory",
                f"{self.pairs} pairs and their queries do not fit in a length of {memory:g}. "
                f"Use a memory of {shortest} or more, or lower pairs.",
            )


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


class Static(Task):
    """Classify vectors as a fixed random network does. It needs no memory, and tests depth."""

    name = "static"
    code = "explorer.tasks.static:Static"
    uses_memory = False

    features: Count = Field(32, le=4096, description="The size of an input.")
    classes: Count = Field(10, ge=2, le=4096, description="The number of classes.")


class Adding(GeneratedTask):
    """Add the two marked values of a sequence. Memory is the length."""

    name = "adding"
    code = "explorer.tasks.adding:Adding"
    shortest_memory = 2
    linearly_solvable = False

    @property
    def usual_target(self) -> tuple[float, float]:
        return 0.0, 1 / 24  # half of the 1/12 that remembering only one value gives


class StateTracking(GeneratedTask):
    """A task whose answer depends on every token so far."""

    shortest_memory = 2
    linearly_solvable = False

    @property
    def usual_target(self) -> tuple[float, float]:
        """Half the loss of narrowing the answer down to two, as tracking part of a group can."""
        return 0.0, math.log(2) / 2


class Parity(StateTracking):
    """Say whether the number of ones so far is odd. Memory is the length."""

    name = "parity"
    code = "explorer.tasks.state_tracking:Parity"


class ModularArithmetic(StateTracking):
    """Evaluate an expression of +, − and × modulo 5. Memory is the length."""

    name = "modular_arithmetic"
    code = "explorer.tasks.state_tracking:ModularArithmetic"


class Permutations(StateTracking):
    """Compose a sequence of permutations. Memory is the length."""

    name = "permutations"
    code = "explorer.tasks.state_tracking:Permutations"

    degree: Count = Field(3, ge=3, le=5, description="How many items are permuted: 3 for S3.")


TASKS: tuple[type[Task], ...] = (
    *(TeacherStudent, Copy, SelectiveCopy, AssociativeRecall, Adding),
    *(Parity, ModularArithmetic, Permutations, Static, Text, Tokens, Arrays),
)
