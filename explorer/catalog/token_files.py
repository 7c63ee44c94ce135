"""Files of token ids: checked and hashed once, and afterwards mapped a little at a time."""

import hashlib
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from explorer.catalog.component import SettingError
from explorer.catalog.task import MAX_VOCABULARY
from explorer.errors import InputError

_PIECE, _HEAD_BYTES = 1 << 22, 1 << 16
# Text in a one-byte encoding or UTF-8 has no control characters but white space.
_TEXT = re.compile(rb"[\t-\r -\xff]+|(\xff\xfe|\xfe\xff).*\0.*", re.DOTALL)
_ZIP = b"PK\3\4"
# The first word of the shards that llm.c writes, for GPT-2's tokenizer and for Llama 3's.
_LLM_C = {(20240520).to_bytes(4, "little"): "uint16", (20240801).to_bytes(4, "little"): "uint32"}


class TokenFile(NamedTuple):
    """What a worker needs to find a file, and to know that it is the one in the trial's id."""

    path: str
    dtype: str
    offset: int
    size: int
    vocabulary: int
    modified: int
    content: str = ""

    def mapped(self) -> np.ndarray:
        """Pages that were read count as this process's memory until the result is dropped."""
        return np.memmap(self.path, self.dtype, "r", self.offset, (self.size,))

    def pieces(self) -> Iterator[tuple[int, np.ndarray]]:
        for start in range(0, self.size, _PIECE):
            yield start, self.mapped()[start : start + _PIECE]

    def verify(self) -> None:
        """Raise an error unless this machine has the same tokens at that path."""
        try:
            status = Path(self.path).stat()
            is_same = status.st_size == self.offset + self.size * np.dtype(self.dtype).itemsize
            if is_same and status.st_mtime_ns != self.modified:  # as a node's own copy is
                is_same = _hashed(self._replace(modified=status.st_mtime_ns)) == self.content
            problem = None if is_same else "it is not the file that the sweep began with"
        except OSError as error:
            problem = error.strerror
        except SettingError as error:
            problem = str(error).rstrip(".")
        if problem:
            raise InputError(
                f"A worker cannot use {self.path}: {problem}. Token files are not sent to workers. "
                "Keep the file unchanged, on a shared disk or at the same path on every node."
            )


def open_tokens(file: Path, dtype: str, vocabulary: int) -> TokenFile:
    """`dtype` is that of a file with no header."""
    status = file.stat()
    with file.open("rb") as source:
        head = source.read(_HEAD_BYTES)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        kind, offset, size = _header(file)
    else:
        kind, offset = np.dtype(dtype).newbyteorder("<"), 0
        size, left = divmod(status.st_size, kind.itemsize)
        if problem := _misread(head, kind, left):
            raise SettingError("path", f"{file} {problem}")
    if status.st_size != offset + size * kind.itemsize or not size:
        raise SettingError("path", f"{file} is empty or damaged. Write it again.")
    found = TokenFile(str(file.resolve()), kind.str, offset, size, vocabulary, status.st_mtime_ns)
    return found._replace(content=_hashed(found))


def _header(file: Path) -> tuple[np.dtype, int, int]:
    try:
        array = np.lib.format.open_memmap(file, "r")
    except (ValueError, EOFError) as error:
        raise SettingError(
            "path", f"{file} is no .npy file of numbers ({error}). Save it again with numpy.save."
        ) from None
    if array.dtype.kind not in "iu" or not array.flags.c_contiguous:
        raise SettingError(
            "path",
            f"{file} holds {array.dtype} of shape {array.shape}. Save one row of whole numbers, "
            "as in numpy.save(path, ids.ravel().astype('uint32')).",
        )
    return array.dtype, array.offset, math.prod(array.shape)


def _misread(head: bytes, kind: np.dtype, left: int) -> str | None:
    """What a file's first bytes show it to hold, if that is not ids of this type."""
    if_meant = "If it is right as it is, save it with numpy.save, which records the type."
    if head.startswith(_ZIP):
        return (
            "is an archive, as torch.save and numpy.savez write. Load its ids, and save them "
            "with numpy.save."
        )
    if written := _LLM_C.get(head[:4]):
        return (
            "starts with llm.c's header. Save its ids alone, as in "
            f"numpy.save(new, numpy.fromfile(path, '{written}', offset=1024))."
        )
    has_words = head.isascii() or b" " in head or b"\n" in head
    if kind.itemsize > 1 and has_words and _TEXT.fullmatch(head):
        return f"holds text, not token ids. Tokenize it, or use the task `text`. {if_meant}"
    if left:
        return (
            f"is not a whole number of {kind.name} ids, of {kind.itemsize} bytes each. Set dtype "
            "to the type that it was written with, or write it again if it was cut short."
        )

    def read_as(name: str | np.dtype) -> np.ndarray:
        return np.frombuffer(head, name, len(head) // np.dtype(name).itemsize)

    for name in "<f8", "<f4", "<f2":
        with np.errstate(invalid="ignore"):
            values = read_as(name).astype(float)
            if (
                values.any()
                and ((values >= 0) & (values < MAX_VOCABULARY) & (values % 1 == 0)).all()
            ):
                return f"holds {np.dtype(name).name} numbers. Save the ids as integers. {if_meant}"
    # In a wider type, every id's upper part is 0, or up to 3 in the largest vocabulary.
    for name in "int64", "uint32", "uint16":
        if (parts := np.dtype(name).itemsize // kind.itemsize) > 1 and read_as(name).size > 1:
            ids = read_as(name)
            is_small = ids.min() >= 0 and ids.max() < min(1 << 18, 4 << 4 * ids.itemsize)
            lower = read_as(kind)[::parts].max()
            if is_small and lower and (lower > 255 or ids.max() == lower):
                return f"seems to hold {name} ids, not {kind.name}. Set dtype to that. {if_meant}"
    # A true id's two bytes vary quite differently, unless they both take most values.
    low, high = (np.bincount(read_as("u1")[at::2], minlength=256) for at in (0, 1))
    is_alike = np.abs(low - high).sum() < low.sum() / 3 and 1 < np.count_nonzero(low) <= 128
    if kind.itemsize == 2 and is_alike:
        return f"seems to hold uint8 ids, not {kind.name}. Set dtype to that. {if_meant}"
    return None


@lru_cache(maxsize=16)
def _hashed(file: TokenFile) -> str:
    """A hash of the ids, whatever type holds them. An id outside the vocabulary is refused."""
    digest, canonical = hashlib.sha256(), "<u2" if file.vocabulary <= 1 << 16 else "<u4"
    for start, ids in file.pieces():
        if int(ids.min()) < 0 or int(ids.max()) >= file.vocabulary:
            place = int(((ids < 0) | (ids >= file.vocabulary)).argmax())
            raise SettingError(
                "vocabulary",
                f"Token {start + place:,} of {file.path}, read as {ids.dtype.name}, is "
                f"{ids[place]:,}: outside 0 to {file.vocabulary - 1:,}. Set vocabulary to the "
                "tokenizer's size, or dtype to the type that the file was written with.",
            )
        digest.update(ids.astype(canonical, copy=False).data)
    return digest.hexdigest()[:20]
