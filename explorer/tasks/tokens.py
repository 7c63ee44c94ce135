"""Language modelling on files of token ids, which stay on the disk."""

import json
from collections.abc import Iterator

import numpy as np

from explorer.catalog import file_tasks
from explorer.catalog.token_files import TokenFile
from explorer.tasks.language import Language

# Reading one id may map megabytes around it, so a mapping serves only this many windows.
_WINDOWS_AT_ONCE = 16
# The baseline counts this many evenly spaced stretches of this length, or else the whole part.
_STRETCHES, _STRETCH = 16, 1 << 19


class Tokens(Language):
    def __init__(self, options: file_tasks.Tokens, memory: float, seed: int, data: bytes) -> None:
        super().__init__(options, memory, options.vocabulary)
        self._files = [TokenFile(*fields) for fields in json.loads(data)]

    def read(self, starts: np.ndarray, length: int) -> np.ndarray:
        file = self._files[0]
        if starts[0] >= file.size:
            file, starts = self._files[1], starts - file.size
        file.verify()
        groups = np.split(starts, range(_WINDOWS_AT_ONCE, len(starts), _WINDOWS_AT_ONCE))
        return np.concatenate([file.mapped()[it[:, None] + np.arange(length)] for it in groups])

    def counted(self) -> Iterator[np.ndarray]:
        pairs = self.options.training_size - 1
        for start in range(0, pairs, max(-(-pairs // _STRETCHES), _STRETCH)):
            yield self.read(np.array([start]), min(_STRETCH, pairs - start) + 1)[0].astype(np.int32)
