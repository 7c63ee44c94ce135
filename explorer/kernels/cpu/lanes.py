"""Sequences that lie in memory as (trial, time, feature, batch), so that the lanes are sequences.

A kernel on this layout reads like the loop for one sequence: it takes any number of features, and
a sum over features never crosses lanes. To torch they keep the shape (trial, time, batch, feature),
and its element-wise operations keep their strides, so a whole block runs without a transposition.
The lanes past the end of a batch hold sequences of zeros, whose gradient is zero.
"""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from explorer.kernels.cpu.compiling import helper, inlined
from explorer.kernels.cpu.matrices import step_of
from explorer.kernels.cpu.rows import rows
from explorer.kernels.cpu.simd import LANES, lane_sum, pointer, vectors

# The recurrences with large states keep one for the backward pass in this many steps.
CHUNK = 16


def in_lanes(sequences: Tensor) -> bool:
    return sequences.dim() >= 4 and sequences.stride(2) == 1


def to_lanes(sequences: Tensor) -> Tensor:
    """(trial, time, batch, ...) as a contiguous (trial, time, feature, batch) array."""
    return sequences.detach().flatten(3).mT.contiguous()


def to_whole_lanes(sequences: Tensor) -> Tensor:
    """`to_lanes` with the batch padded to whole vectors, for kernels that do not use `rows_at`."""
    array = to_lanes(sequences)
    return pad(array, (0, spare)) if (spare := -array.shape[3] % LANES) else array


def from_lanes(array: Tensor, batch: int, *features: int) -> Tensor:
    """The inverse of `to_lanes`, as a view. `features` splits the feature axis."""
    array = array if batch == array.shape[3] else array[..., :batch]
    return array.mT.unflatten(3, features) if len(features) > 1 else array.mT


def shaped_like(array: Tensor, sequences: Tensor) -> Tensor:
    """`from_lanes`, with the batch and features of these sequences."""
    return from_lanes(array, *sequences.shape[2:])


def lane_buffer(like: Tensor, *shape: int) -> Tensor:
    """Room for an array of vectors."""
    return like.new_empty(*shape, LANES)


@inlined
def vectors_at(array: Any, trial: int, step: int) -> Any:
    """One step's vectors. Each feature has batch/LANES of them, side by side."""
    return vectors(step_of(array, trial, step))


@inlined
def groups_of(array: Any) -> int:
    return -(-array.shape[3] // LANES)


@inlined
def rows_at(array: Any, trial: int, step: int, group: int, feature: int = 0) -> Any:
    """One step of one group of LANES sequences, indexed by feature, from this one on."""
    batch = array.shape[3]
    first = step_of(array, trial, step) + (feature * batch + group * LANES)
    return rows(first, batch, batch - group * LANES)


@inlined
def checkpoint(array: Any, trial: int, step: int, part: int) -> Any:
    """The state before a chunk's first step, in a (trial, chunk, part, size, LANES) array.

    With no backward pass to come, the array has one trial and one chunk, which all share.
    """
    trials, chunks, parts, size, _ = array.shape
    return (
        vectors(array)
        + (((trial % trials) * chunks + step // CHUNK % chunks) * parts + part) * size
    )


@helper
def fill_zeros(target: Any, count: int) -> None:
    for at in range(count):
        target[at] = 0.0


@helper
def copy_vectors(target: Any, source: Any, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@helper
def write_sums(target: Any, trial: int, sums: Any) -> None:
    """Fill a trial's gradient with the sums of these vectors' lanes, and clear them."""
    count = target.size // len(target)
    out = pointer(target) + trial * count
    for at in range(count):
        out[at] = lane_sum(sums[at])
        sums[at] = 0.0


@helper
def gather(target: Any, array: Any, place: Any, shape: Any, pitch: int) -> None:
    """Copy (steps, features) vectors of one group of sequences to rows `pitch` apart.

    `place` is their trial, first step, first feature and group. Steps before the first are skipped.
    """
    (trial, first, feature, group), (steps, features) = place, shape
    for step in range(max(-first, 0), steps):
        source = rows_at(array, trial, first + step, group, feature)
        for at in range(features):
            target[step * pitch + at] = source[at]


@helper
def scatter(source: Any, array: Any, place: Any, shape: Any, pitch: int) -> None:
    """The inverse of `gather`."""
    (trial, first, feature, group), (steps, features) = place, shape
    for step in range(max(-first, 0), steps):
        target = rows_at(array, trial, first + step, group, feature)
        for at in range(features):
            target[at] = source[step * pitch + at]
