"""Character-level language modelling."""

import codecs
import sys
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from explorer.catalog import file_tasks
from explorer.tasks.language import Language

# A text is worked through in pieces of this size, so that only its symbols are ever held whole.
_PIECE = 1 << 21


def _code_points(data: bytes) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the characters piece by piece, each piece with the place of its first."""
    decoder, place = codecs.getincrementaldecoder("utf-8")(), 0
    for start in range(0, len(data), _PIECE):
        text = decoder.decode(data[start : start + _PIECE])
        yield place, np.frombuffer(text.encode("utf-32-le"), np.int32)
        place += len(text)


@lru_cache(maxsize=2)
def _encode(data: bytes, size: int, training_size: int, vocabulary: int) -> tuple[np.ndarray, int]:
    """Number the characters by their frequency in training. The last symbol is for all others."""
    counts = np.zeros(sys.maxunicode + 1, int)
    for place, characters in _code_points(data):
        found = np.bincount(characters[: max(training_size - place, 0)])
        counts[: len(found)] += found
    known = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), vocabulary - 1)]
    symbol_of = np.full(len(counts), len(known), np.min_scalar_type(len(known)))
    symbol_of[known] = np.arange(len(known))
    symbols = np.empty(size, symbol_of.dtype)
    for place, characters in _code_points(data):
        symbols[place : place + len(characters)] = symbol_of[characters]
    return symbols, len(known) + 1


class Text(Language):
    def __init__(self, options: file_tasks.Text, memory: float, seed: int, data: bytes) -> None:
        self.symbols, size = _encode(data, options.size, options.training_size, options.vocabulary)
        super().__init__(options, memory, size)

    def read(self, starts: np.ndarray, length: int) -> np.ndarray:
        return self.symbols[starts[:, None] + np.arange(length)]

    def counted(self) -> Iterator[np.ndarray]:
        training = self.symbols[: self.options.training_size]
        return (training[start : start + _PIECE + 1] for start in range(0, len(training), _PIECE))
