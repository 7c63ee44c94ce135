"""The tasks' names and options."""

import codecs
import hashlib
import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from explorer.catalog.component import Component, SettingError
from explorer.catalog.values import (
    AUTO,
    Angle,
    Count,
    OrAuto,
    OrNone,
    PathText,
    Real,
    rounded,
    user_path,
)

MAX_MEMORY = 1_000_000
_PIECE_BYTES = 1 << 20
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


class FileTask(Task):
    """A task made from a user's file. Trial ids depend on the file's content, not on its path."""

    cosmetic = Task.cosmetic | {"path", "size"}
    derived = frozenset({"content", "size"})
    max_bytes: ClassVar[int] = 250_000_000

    path: PathText = Field(description="The data file, relative to the search space.")
    held_out: Real = Field(
        0.1, gt=0, lt=1, description="The share of the data kept out of training."
    )
    content: str = Field("", description="A hash of the data.")
    size: int = Field(0, description="Characters or sequences in the data.")

    @property
    def training_size(self) -> int:
        return self.size - int(self.size * self.held_out)

    def data(self, files: Mapping[str, bytes]) -> tuple[Any, ...]:
        return (files[self.content],)

    def load(self, folder: Path) -> tuple[Self, bytes]:
        """Read the file, and return these options completed and the bytes that workers get."""
        file = folder / user_path(self.path)
        try:
            if not file.is_file():
                raise SettingError(
                    "path", f"There is no file {file}. Paths are relative to {folder}."
                )
            if file.stat().st_size > self.max_bytes:
                raise SettingError(
                    "path", f"{file} is over the limit of {self.max_bytes:,} bytes. Use a part."
                )
            data, size = self.read(file)
        except OSError as error:
            raise SettingError("path", f"Cannot read {file}: {error.strerror}.") from None
        content = hashlib.sha256(data).hexdigest()[:20]
        return self.model_copy(update={"content": content, "size": size}), data

    def read(self, file: Path) -> tuple[bytes, int]:
        """Return the data in one canonical form, and its size."""
        raise NotImplementedError


class TeacherStudent(Task):
    """Imitate a random linear system. Memory is 1/(1−ν), where ν bounds its decay from below."""

    name = "teacher_student"
    code = "explorer.tasks.teacher_student:TeacherStudent"
    whole_memory = False

    states: Count = Field(10, le=1024, description="The teacher's state size.")
    max_angle: Angle = Field(PI, description="The teacher's highest frequency, in radians.")
    length: Annotated[Count, Field(ge=2, le=3 * MAX_MEMORY), OrAuto] = Field(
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


class Copy(Task):
    """Repeat some symbols after a delay. Memory is the delay."""

    name = "copy"
    code = "explorer.tasks.copy:Copy"
    shortest_memory = 0

    symbols: Count = Field(8, ge=2, le=4096, description="The size of the alphabet.")
    items: Count = Field(10, le=4096, description="How many symbols must be remembered.")


class SelectiveCopy(Copy):
    """Repeat some symbols that are scattered among blanks. Memory is the number of blanks."""

    name = "selective_copy"
    code = "explorer.tasks.copy:SelectiveCopy"
    linearly_solvable = False


class AssociativeRecall(Task):
    """Recall the value that followed each key. Memory is the length."""

    name = "associative_recall"
    code = "explorer.tasks.recall:AssociativeRecall"
    linearly_solvable = False

    pairs: Count = Field(4, description="Key-value pairs in a sequence.")
    values: Count = Field(32, ge=2, le=4096, description="Distinct values; there is one key fewer.")
    distractors: bool = Field(False, description="Fill the gaps with random tokens, not blanks.")

    @property
    def usual_target(self) -> tuple[float, float]:
        return (0.0, math.log(self.pairs) / 2) if self.pairs > 1 else super().usual_target

    def check(self) -> None:
        if self.pairs >= self.values:
            raise SettingError(
                "pairs",
                f"{self.pairs} pairs need as many different keys, and there are {self.values - 1}. "
                f"Raise values to {self.pairs + 1} or more.",
            )

    def check_memory(self, memory: float) -> None:
        super().check_memory(memory)
        if memory < 4 * self.pairs:
            raise SettingError(
                "memory",
                f"{self.pairs} pairs and their queries do not fit in a length of {memory:g}. "
                f"Use a memory of {4 * self.pairs} or more, or lower pairs.",
            )


class Static(Task):
    """Classify vectors as a fixed random network does. It needs no memory, and tests depth."""

    name = "static"
    code = "explorer.tasks.static:Static"
    uses_memory = False

    features: Count = Field(32, le=4096, description="The size of an input.")
    classes: Count = Field(10, ge=2, le=4096, description="The number of classes.")


class Adding(Task):
    """Add the two marked values of a sequence. Memory is the length."""

    name = "adding"
    code = "explorer.tasks.adding:Adding"
    shortest_memory = 2
    linearly_solvable = False

    @property
    def usual_target(self) -> tuple[float, float]:
        return 0.0, 1 / 24


class Text(FileTask):
    """Predict the next character of a UTF-8 file. Memory is the window."""

    name = "text"
    code = "explorer.tasks.text:Text"
    has_horizon = False

    vocabulary: Count = Field(
        256, ge=2, le=4096, description="Vocabulary size; rarer characters share one token."
    )

    @property
    def usual_target(self) -> tuple[float, float]:
        return 0.9, 0.0

    def read(self, file: Path) -> tuple[bytes, int]:
        """Read in chunks, since Python may need four bytes a character to hold the whole text."""
        utf8 = codecs.getincrementaldecoder("utf-8-sig")()
        decoder, data, size = io.IncrementalNewlineDecoder(utf8, translate=True), io.BytesIO(), 0
        with file.open("rb") as source:
            while True:
                piece = source.read(_PIECE_BYTES)
                try:
                    text = decoder.decode(piece, final=not piece)
                except UnicodeDecodeError as error:
                    place = source.tell() - len(error.object) + error.start
                    raise SettingError(
                        "path", f"{file} is not UTF-8 (see byte {place}). Save it as UTF-8."
                    ) from None
                data.write(text.encode())
                size += len(text)
                if not piece:
                    return data.getvalue(), size

    def check_memory(self, memory: float) -> None:
        super().check_memory(memory)
        smaller_part = min(self.training_size, self.size - self.training_size)
        if smaller_part <= memory:
            raise SettingError(
                "path",
                f"{self.path} has {self.size:,} characters: with held_out {self.held_out:g}, one "
                f"part has {smaller_part:,}, too few for a window of {memory:g}. "
                "Use a longer file, a shorter memory or another held_out.",
            )


class Arrays(FileTask):
    """Classify the sequences of an .npz file. Memory is the steps of noise before the answer."""

    name = "arrays"
    code = "explorer.tasks.arrays:Arrays"
    cosmetic = FileTask.cosmetic | {"inputs", "labels"}
    shortest_memory = 0
    max_bytes = 500_000_000

    inputs: str = Field("inputs", description="The array of sequences, (count, time[, feature]).")
    labels: str = Field("labels", description="The array with one class for each sequence.")
    standardize: bool = Field(True, description="Give each feature zero mean and unit variance.")

    def read(self, file: Path) -> tuple[bytes, int]:
        from explorer.catalog.npz import read_sequences  # numpy would slow every query's start

        return read_sequences(file, self.inputs, self.labels, self.max_bytes)

    def check_memory(self, memory: float) -> None:
        super().check_memory(memory)
        if self.size - self.training_size < 2:
            raise SettingError(
                "held_out",
                f"{self.held_out:g} of {self.size} sequences is too few to score. Raise held_out, "
                "or use more sequences.",
            )


TASKS: tuple[type[Task], ...] = (
    *(TeacherStudent, Copy, SelectiveCopy, AssociativeRecall, Adding),
    *(Static, Text, Arrays),
)
