"""Small matrix products, tiled into registers, and the padded layout that they work on.

A BLAS call costs more than the whole product at the sizes inside one step of a recurrence.
Every matrix is a pointer and the distance between its rows.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from explorer.kernels.cpu.compiling import helper, inlined
from explorer.kernels.cpu.rows import rows, transpose
from explorer.kernels.cpu.simd import (
    LANES,
    emit_load,
    emit_prefetch,
    emit_splat,
    emit_store,
    load,
    pointer,
    store,
)

# The floats in a line of the cache.
_LINE = 16
# Tiles, as rows and then widths in vectors, largest first. Their sums must fit in the registers.
_TILES = {8: (2, 1), 4: (4, 2, 1), 2: (4, 2, 1), 1: (4, 2, 1)}
if LANES < 16:
    _TILES = {4: (2, 1), 2: (4, 2, 1), 1: (4, 2, 1)}


def _emit_row(builder: Any, factor: Any, vectors: list[Any], sums: Any, i: int) -> None:
    for j, vector in enumerate(vectors):
        term = builder.fmul(factor, vector, flags=["contract"])
        builder.store(builder.fadd(builder.load(sums[i, j]), term, flags=["contract"]), sums[i, j])


def _emit_tile(builder: Any, operands: Any, place: Any, streams: Any) -> None:
    (row, height), (column, width) = place
    out, out_row, start, start_row, left, left_row, left_step, right, right_row = operands[:9]
    depth, number = operands[11], cgutils.intp_t

    def at(matrix: Any, stride: Any, index: Any, offset: Any) -> Any:
        return builder.gep(matrix, [builder.add(builder.mul(index, stride), offset)])

    rows = [builder.add(row, number(i)) for i in range(height)]
    columns = [builder.add(column, number(j * LANES)) for j in range(width)]
    sums = {
        (i, j): cgutils.alloca_once_value(builder, emit_load(builder, at(start, start_row, r, c)))
        for i, r in enumerate(rows)
        for j, c in enumerate(columns)
    }
    with cgutils.for_range(builder, depth) as loop:
        for source, size, done in streams:
            emit_prefetch(builder, builder.gep(source, [fetched := builder.load(done)]))
            more = builder.add(fetched, number(_LINE))
            builder.store(builder.select(builder.icmp_signed("<", more, size), more, fetched), done)
        vectors = [emit_load(builder, at(right, right_row, loop.index, c)) for c in columns]
        for i, r in enumerate(rows):
            scalar = builder.load(at(left, left_row, r, builder.mul(loop.index, left_step)))
            _emit_row(builder, emit_splat(builder, scalar), vectors, sums, i)
    for (i, j), total in sums.items():
        emit_store(builder, at(out, out_row, rows[i], columns[j]), builder.load(total))


def _emit_cover(builder: Any, length: Any, sizes: list[int]) -> Any:
    """Yield (start, size) inside one loop for each size; together they cover the length."""
    begin = cgutils.intp_t(0)
    for size in sizes:
        step = cgutils.intp_t(size)
        end = builder.sub(length, builder.srem(builder.sub(length, begin), step))
        with cgutils.for_range_slice(builder, begin, end, step) as (index, _):
            yield index, size
        begin = end


@intrinsic
def _product(typing_context: Any, operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = cgutils.unpack_tuple(builder, values[0])
        rows, columns = operands[9:11]
        streams = [
            (*cgutils.unpack_tuple(builder, it), cgutils.alloca_once_value(builder, rows.type(0)))
            for it in operands[12:]
        ]
        for row, height in _emit_cover(builder, rows, list(_TILES)):
            widths = [LANES * vectors for vectors in _TILES[height]]
            for column, width in _emit_cover(builder, columns, widths):
                _emit_tile(builder, operands, ((row, height), (column, width // LANES)), streams)
        return context.get_dummy_value()

    return types.none(operands), emit


@helper
def _multiply(operands: Any) -> None:
    _product(operands)


@inlined
def multiply(out: Any, start: Any, left: Any, right: Any, shape: Any, coming: Any = ()) -> None:
    """out = start + left·right, for shape (rows, columns, depth); columns are whole vectors.

    A `start` whose rows are 0 apart is a bias. Each (address, size) that is `coming` is brought
    into the cache meanwhile.
    """
    _multiply((*out, *start, *left, 1, *right, *shape, *coming))


@inlined
def add_outer(out: Any, left: Any, right: Any, shape: Any) -> None:
    """out += leftᵀ·right, for shape (rows, columns, depth): the gradient of a weight matrix."""
    multiply_transposed(out, out, left, right, shape)


@inlined
def multiply_transposed(
    out: Any, start: Any, left: Any, right: Any, shape: Any, coming: Any = ()
) -> None:
    """out = start + leftᵀ·right, as in `multiply`."""
    _multiply((*out, *start, left[0], 1, left[1], *right, *shape, *coming))


def _emit_dots(builder: Any, operands: Any, row: Any, column: Any, height: int, width: int) -> None:
    out, left, right, rows, columns, steps, batch = operands
    number = cgutils.intp_t

    def at(start: Any, first: Any, offset: int, stride: Any) -> Any:
        return builder.gep(start, [builder.mul(builder.add(first, number(offset)), stride)])

    across = builder.mul(columns, number(LANES))
    places = {
        (i, j): at(at(out, row, i, across), column, j, number(LANES))
        for i in range(height)
        for j in range(width)
    }
    sums = {
        entry: cgutils.alloca_once_value(builder, emit_load(builder, places[entry]))
        for entry in places
    }
    with (
        cgutils.for_range(builder, steps) as step,
        cgutils.for_range_slice(builder, number(0), batch, number(LANES)) as (lane, _),
    ):
        lefts = builder.gep(at(left, builder.mul(step.index, rows), 0, batch), [lane])
        rights = builder.gep(at(right, builder.mul(step.index, columns), 0, batch), [lane])
        vectors = [emit_load(builder, at(rights, column, j, batch)) for j in range(width)]
        for i in range(height):
            _emit_row(builder, emit_load(builder, at(lefts, row, i, batch)), vectors, sums, i)
    for entry, total in sums.items():
        emit_store(builder, places[entry], builder.load(total))


@intrinsic
def _dots(typing_context: Any, operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = cgutils.unpack_tuple(builder, values[0])
        for row, height in _emit_cover(builder, operands[3], [4, 1]):
            for column, width in _emit_cover(builder, operands[4], [3, 2, 1]):
                _emit_dots(builder, operands, row, column, height, width)
        return context.get_dummy_value()

    return types.none(operands), emit


@helper
def add_dots(out: Any, left: Any, right: Any, shape: Any) -> None:
    """Add Σ left[t, i] ⊙ right[t, j] to the vector out[i, j], over steps t and groups of lanes.

    `shape` is (rows, columns, steps, batch), and the operands are (steps, rows or columns, batch).
    """
    _dots((out, left, right, *shape))


@helper
def transpose_matrix(target: Any, source: Any, shape: Any) -> None:
    """Transpose a source of `shape`. The target's rows are filled to whole vectors with zeros."""
    height, width = shape
    for row in range(0, height, LANES):
        for column in range(0, width, LANES):
            to = rows(target[0] + (column * target[1] + row), target[1], LANES)
            of = rows(source[0] + (row * source[1] + column), source[1], width - column)
            transpose(to, of, (width - column, height - row))


@helper
def clear(target: Any, size: int) -> None:
    for index in range(0, size, LANES):
        store(target + index, 0.0)


@helper
def move(target: Any, source: Any, size: int) -> None:
    for index in range(0, size, LANES):
        store(target + index, load(source + index))


@helper
def add(target: Any, source: Any, size: int) -> None:
    for index in range(0, size, LANES):
        store(target + index, load(target + index) + load(source + index))


@helper
def scale(target: Any, source: Any, factors: Any, size: int, adding: bool) -> None:
    """target = source ⊙ factors, or target += that."""
    for index in range(0, size, LANES):
        product = load(source + index) * load(factors + index)
        store(target + index, load(target + index) + product if adding else product)


@helper
def copy(target: Any, source: Any, shape: Any) -> None:
    """Copy a (blocks, rows, columns) array; each side is (pointer, and those three strides)."""
    for block in range(shape[0]):
        for column in range(shape[2]):
            to = target[0] + (block * target[1] + column * target[3])
            of = source[0] + (block * source[1] + column * source[3])
            for row in range(shape[1]):
                to[row * target[2]] = of[row * source[2]]


@inlined
def step_of(array: Any, trial: int, step: int) -> Any:
    """A step of a (trial, time, batch, feature) array. A short axis is reused, as a ring."""
    trials, steps, batch, features = array.shape
    # A division takes as long as a small step's arithmetic, so only a ring pays for one.
    step = step if 0 <= step < steps else step % steps
    return pointer(array) + ((trial if trials > 1 else 0) * steps + step) * batch * features


def steps_in_cache(batch: int, row: int) -> int:
    """How many steps to handle at once, so that their rows fill about half the fastest cache."""
    return max(1, 4096 // (batch * row))
