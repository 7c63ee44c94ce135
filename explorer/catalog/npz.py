"""A user's labelled sequences, checked and put in one canonical form."""

import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from explorer.catalog.component import SettingError

MAX_CLASSES = 4096
# How many numbers are converted at a time, which avoids a third copy of the whole array.
_PIECE = 1 << 21


def read_sequences(
    file: Path, inputs_name: str, labels_name: str, max_bytes: int
) -> tuple[bytes, int]:
    """Return float32 (count, time, feature) inputs, classes and lengths as bytes, and the count."""
    arrays = _load(file, (inputs_name, labels_name), max_bytes)

    def refuse(problem: str) -> SettingError:
        return SettingError("path", f"{file}: {problem}")

    inputs, labels = arrays[inputs_name], arrays[labels_name]
    if inputs.ndim not in (2, 3) or inputs.dtype.kind not in "biuf" or not inputs.size:
        raise refuse(
            f"{inputs_name!r} is {inputs.dtype} of shape {inputs.shape}. Save numbers shaped "
            "(sequences, time) or (sequences, time, features)."
        )
    count, longest = inputs.shape[:2]
    lengths = arrays.get("lengths", np.full(count, longest))
    for name, values in ((labels_name, labels), ("lengths", lengths)):
        if values.shape not in ((count,), (count, 1)):
            hint = " For one-hot labels, save their argmax." if values.ndim == 2 else ""
            raise refuse(
                f"{name!r} has shape {values.shape}, but there are {count:,} sequences. Save one "
                f"value for each.{hint}"
            )
    labels, lengths = labels.ravel(), lengths.ravel()
    if lengths.dtype.kind not in "iuf" or not np.isin(lengths, np.arange(1, longest + 1)).all():
        raise refuse(f"'lengths' must hold whole numbers from 1 to {longest}, the padded length.")
    if labels.dtype.kind in "fc" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise refuse(
            f"{labels_name!r} holds fractions or NaN. Save classes: whole numbers or text."
        )
    names, classes = np.unique(labels, return_inverse=True)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise refuse(f"{labels_name!r} has {len(names):,} classes. Use from 2 to {MAX_CLASSES:,}.")

    if 4 * inputs.size > max_bytes:
        raise refuse(
            f"It holds {inputs.size:,} numbers, over the limit of {max_bytes // 4:,}. Use fewer."
        )
    lengths = lengths.astype(np.int64)
    given = np.atleast_3d(inputs)[:, : lengths.max()]
    buffer = io.BytesIO()
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": given.shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    low, high = np.full(given.shape[2], np.inf), np.full(given.shape[2], -np.inf)
    rows = max(_PIECE // given[0].size, 1)
    for start in range(0, count, rows):
        piece = given[start : start + rows]
        is_padding = np.arange(given.shape[1]) >= lengths[start : start + rows, None]
        with np.errstate(over="ignore"):
            converted = piece.astype(np.float32, order="C")
        converted[is_padding] = 0  # padding may hold anything, even NaN
        if not (finite := np.isfinite(converted).all((1, 2))).all():
            raise refuse(
                f"Sequence {start + finite.argmin()} holds NaN or infinity. Remove it or, if that "
                "is padding, add a 'lengths' array."
            )
        if given.dtype.itemsize > 4:
            steps = piece[~is_padding]
            low, high = np.minimum(low, steps.min(0)), np.maximum(high, steps.max(0))
        buffer.write(converted.data)
    # Float32 would round such a feature to fewer than about a hundred values.
    if (is_lost := (high > low) & (high - low < 1e-5 * np.abs(high))).any():
        raise refuse(
            f"Feature {is_lost.argmax()} varies by so little beside its size that float32 would "
            "lose it. Subtract its mean."
        )
    for array in (classes.astype(np.int64), lengths):
        np.save(buffer, array)
    return buffer.getvalue(), count


def _load(file: Path, required: tuple[str, ...], max_bytes: int) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
            if missing := [name for name in required if name not in entries]:
                raise SettingError(
                    "path",
                    f"{file} has no array {missing[0]!r}; it holds {', '.join(entries)}. Name "
                    "yours with the options `inputs` and `labels`.",
                )
            wanted = {name: entries[name] for name in (*required, "lengths") if name in entries}
            if sum(entry.file_size for entry in wanted.values()) > max_bytes:
                raise SettingError(
                    "path",
                    f"{file} unpacks to over {max_bytes:,} bytes. Use fewer sequences, "
                    "or a smaller dtype.",
                )
            return {
                name: np.lib.format.read_array(archive.open(entry), allow_pickle=False)
                for name, entry in wanted.items()
            }
    except (
        zipfile.BadZipFile,
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        zlib.error,
    ) as error:
        raise SettingError(
            "path",
            f"{file} is not an .npz file of plain arrays ({error}). Save it with numpy.savez, "
            "with text as labels.astype(str), and ragged sequences padded beside a 'lengths' "
            "array. Pickles are never read.",
        ) from None
