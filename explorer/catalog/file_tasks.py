"""The tasks that are made from a user's file: their options, and reading the file."""

import codecs
import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field

from explorer.catalog.component import SettingError
from explorer.catalog.task import Task
from explorer.catalog.values import Count, PathText, Real, user_path

_PIECE_BYTES = 1 << 20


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
