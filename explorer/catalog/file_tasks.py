"""The tasks that are made from a user's file: their options, and reading the file."""

import codecs
import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from explorer.catalog import corpus
from explorer.catalog.component import SettingError
from explorer.catalog.task import MAX_VOCABULARY, Task
from explorer.catalog.values import Count, Folded, PathText, Real, user_path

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
    size: int = Field(0, description="Characters, tokens or sequences in the data.")

    @property
    def training_size(self) -> int:
        return self.size - int(self.size * self.held_out)

    def data(self, files: Mapping[str, bytes]) -> tuple[Any, ...]:
        return (files[self.content],)

    def load(self, folder: Path) -> tuple[Self, bytes]:
        """Read the file, and return these options completed and the bytes that workers get."""
        with self._opening(folder) as file:
            if file.stat().st_size > self.max_bytes:
                raise SettingError(
                    "path", f"{file} is over the limit of {self.max_bytes:,} bytes. Use a part."
                )
            data, size = self.read(file)
        return self.model_copy(update={"content": _hash(data), "size": size}), data

    def read(self, file: Path) -> tuple[bytes, int]:
        """Return the data in one canonical form, and its size."""
        raise NotImplementedError

    @contextmanager
    def _opening(self, folder: Path) -> Iterator[Path]:
        file = folder / user_path(self.path)
        try:
            if not file.is_file():
                raise SettingError(
                    "path", f"There is no file {file}. Paths are relative to {folder}."
                )
            yield file
        except OSError as error:
            raise SettingError(
                "path", f"Cannot read {error.filename or file}: {error.strerror}."
            ) from None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


class Corpus(FileTask):
    """One long sequence of symbols, whose end is held out."""

    has_horizon = False
    unit: ClassVar[str]

    @property
    def most_symbols(self) -> int:
        return self.option("vocabulary")

    @property
    def usual_target(self) -> tuple[float, float]:
        return 0.9, 0.0

    def check_memory(self, memory: float) -> None:
        super().check_memory(memory)
        held_out = self.size - self.training_size
        if min(self.training_size, held_out) <= memory:
            raise SettingError(
                "path",
                f"{self.path} gives {self.training_size:,} {self.unit} to train on and "
                f"{held_out:,} to hold out: one part has too few for a window of {memory:g}. "
                f"Use {self._remedies}.",
            )

    @property
    def _remedies(self) -> str:
        return "a longer file, a shorter memory or another held_out"


class Text(Corpus):
    """Predict the next character of a UTF-8 file. Memory is the window."""

    name = "text"
    code = "explorer.tasks.text:Text"
    unit = "characters"

    path: PathText = Field(
        "",
        description=f"The text file, relative to the search space; by default the {corpus.NAME}.",
    )
    vocabulary: Count = Field(
        256,
        ge=2,
        le=MAX_VOCABULARY,
        description="Vocabulary size; rarer characters share one token.",
    )

    def load(self, folder: Path) -> tuple[Self, bytes]:
        if self.is_set("path"):
            return super().load(folder)
        data = (text := corpus.default_text()).encode()
        found = {"path": corpus.NAME, "content": _hash(data), "size": len(text)}
        return self.model_copy(update=found), data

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


class Tokens(Corpus):
    """Predict the next id of a tokenized corpus, which stays on the disk. Memory is the window."""

    name = "tokens"
    code = "explorer.tasks.tokens:Tokens"
    unit = "tokens"
    cosmetic = Corpus.cosmetic | {"dtype", "validation_size"}
    derived = Corpus.derived | {"validation_size"}

    vocabulary: Count = Field(
        50_257, ge=2, le=MAX_VOCABULARY, description="The tokenizer's size; the default is GPT-2's."
    )
    dtype: Annotated[Literal["uint8", "uint16", "uint32", "int32", "int64"], Folded] = Field(
        "uint16", description="The type of a .bin file's ids. An .npy file names its own."
    )
    validation_size: int = Field(0, description="Tokens in the file of held-out ones, if any.")

    @property
    def training_size(self) -> int:
        return self.size - self.validation_size if self.validation_size else super().training_size

    @property
    def _remedies(self) -> str:
        if self.validation_size:
            return "longer train and val files, or a shorter memory"
        return super()._remedies

    def load(self, folder: Path) -> tuple[Self, bytes]:
        """Workers get only the files' descriptions."""
        from explorer.catalog.token_files import open_tokens  # numpy would slow a query's start

        with self._opening(folder) as file:
            beside = file.with_stem("val")
            paths = [file, beside] if file.stem == "train" and beside.is_file() else [file]
            if paths[1:] and self.held_out != Tokens.model_fields["held_out"].default:
                raise SettingError(
                    "held_out", f"It has no effect, as {beside} is held out. Remove it."
                )
            files = [open_tokens(path, self.dtype, self.vocabulary) for path in paths]
        sizes = [file.size for file in files]
        found: dict[str, Any] = {"size": sum(sizes), "validation_size": sum(sizes[1:])}
        found["content"] = _hash(" ".join(file.content for file in files).encode())
        return self.model_copy(update=found), json.dumps(files).encode()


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
