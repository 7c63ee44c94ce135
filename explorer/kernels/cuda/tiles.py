"""Device functions that find a program's share of the work, move tiles of it, and take a tanh.

A tuple of tiles, one for each gate, stands for a row of gates: Triton cannot slice a tile.
"""

import triton
import triton.language as tl


@triton.jit
def locate(count: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """This program's trial, and the first of its TILE items among that trial's `count`.

    Both are int64, and so is every offset made from them: a pack can pass 2³¹ elements.
    """
    program = tl.program_id(0).to(tl.int64)
    tiles = tl.cdiv(count, TILE)
    return program // tiles, program % tiles * TILE


@triton.jit
def locate_lanes(batch: tl.tensor, HIDDEN: tl.constexpr, LANES: tl.constexpr) -> tl.tuple:
    """This program's trial, and for each lane its sequence, its unit and whether it exists."""
    trial, first = locate(batch * HIDDEN, LANES)
    lanes = first + tl.arange(0, LANES)
    return trial, lanes // HIDDEN, lanes % HIDDEN, lanes < batch * HIDDEN


@triton.jit
def locate_columns(
    program: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """A program's trial, which of that trial's `count` matrices it carries, and which block of
    their WIDTH columns. Then its tile's rows and columns, and its offsets when stored whole.
    """
    BLOCKS: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    matrix, block = program // BLOCKS, (program % BLOCKS).to(tl.int32)
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    tile = rows * COLUMNS + columns
    return matrix // count, matrix % count, block, rows, block * COLUMNS + columns, tile


@triton.jit
def load_gates(
    pointers: tl.tensor, mask: tl.tensor, GATES: tl.constexpr, STRIDE: tl.constexpr
) -> tl.tuple:
    """Load tiles that lie STRIDE apart, with zeros outside the mask."""
    tiles: tl.tuple = (tl.load(pointers, mask, other=0.0),)
    for gate in tl.static_range(1, GATES):
        tiles += (tl.load(pointers + gate * STRIDE, mask, other=0.0),)
    return tiles


@triton.jit
def store_gates(
    pointers: tl.tensor, tiles: tl.tuple, mask: tl.tensor, STRIDE: tl.constexpr
) -> None:
    for gate in tl.static_range(len(tiles)):
        tl.store(pointers + gate * STRIDE, tiles[gate], mask)


@triton.jit
def when(condition: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """`condition & mask` for a scalar condition, which the interpreter would make an integer."""
    return tl.where(condition, mask, False)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """Near 0, where the exponential form cancels, this is the polynomial of Cephes' tanhf.

    The GPU's own instruction keeps only 11 bits, and libdevice's does not run in the interpreter.
    """
    square = x * x
    series = -5.70498872745e-3 * square + 2.06390887954e-2
    series = series * square - 5.37397155531e-2
    series = series * square + 1.33314422036e-1
    series = series * square - 3.33332819422e-1
    size = tl.abs(x)
    far = 1 - 2 / (tl.exp(2 * size) + 1)
    # A NaN fails both comparisons, and comes out through `far`.
    return tl.where(size < 0.625, series * square * x + x, tl.where(x < 0, -far, far))
