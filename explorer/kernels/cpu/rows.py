"""Rows of up to LANES floats that lie at a fixed distance, as a numba type.

Indexing reads a row as a vector whose other lanes are zero, or writes only the row's own lanes. So
a batch need not be padded to whole vectors.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import signature as signature_of
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from explorer.kernels.cpu.simd import (
    FLOATS,
    LANES,
    POINTER,
    VECTOR,
    emit_load,
    emit_prefetch,
    emit_store,
)

_WORDS = ir.VectorType(cgutils.int32_t, LANES)


class _Rows(types.Type):
    def __init__(self) -> None:
        super().__init__("rows")


@register_model(_Rows)
class _RowsModel(models.StructModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        members = [("address", POINTER), ("pitch", types.intp), ("count", types.int32)]
        super().__init__(manager, numba_type, members)


_ROWS = _Rows()


@intrinsic
def rows(typing_context: Any, address: Any, pitch: Any, count: Any) -> Any:
    """Rows of `count` floats, `pitch` apart. With a count of 0 they are zeros, at any address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, values)

    return _ROWS(POINTER, types.intp, types.int32), emit


@type_callable(operator.getitem)
def _item_type(context: Any) -> Any:
    return lambda items, index: signature_of(VECTOR, items, types.intp) if items == _ROWS else None


@type_callable(operator.setitem)
def _assignment_type(context: Any) -> Any:
    def typer(items: Any, index: Any, value: Any) -> Any:
        return signature_of(types.none, items, types.intp, VECTOR) if items == _ROWS else None

    return typer


def _emit_row(builder: Any, given: Any, index: Any) -> tuple[Any, Any, Any]:
    """A row's address, its mask, and whether it is a whole vector."""
    address, pitch, count = cgutils.unpack_tuple(builder, given, 3)
    first = builder.insert_element(_WORDS(ir.Undefined), count, cgutils.int32_t(0))
    counts = builder.shuffle_vector(first, first, _WORDS([0] * LANES))
    mask = builder.icmp_signed("<", _WORDS(list(range(LANES))), counts)
    is_whole = builder.icmp_signed(">=", count, count.type(LANES))
    return builder.gep(address, [builder.mul(index, pitch)]), mask, is_whole


def _emit_masked(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    symbol = f"llvm.masked.{name}.v{LANES}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), operands)


@lower_builtin(operator.getitem, _Rows, types.Integer)
def _emit_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, mask, is_plain = _emit_row(builder, *values)
    vector, found = (
        builder.bitcast(address, FLOATS.as_pointer()),
        cgutils.alloca_once(builder, FLOATS),
    )
    with builder.if_else(is_plain) as (plain, masked):
        with plain:
            builder.store(emit_load(builder, address), found)
        with masked:
            operands = vector, cgutils.int32_t(4), mask, FLOATS([0.0] * LANES)
            builder.store(_emit_masked(builder, "load", FLOATS, *operands), found)
    return builder.load(found)


@lower_builtin(operator.setitem, _Rows, types.Integer, VECTOR)
def _emit_assignment(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, mask, is_plain = _emit_row(builder, *values[:2])
    vector = builder.bitcast(address, FLOATS.as_pointer())
    with builder.if_else(is_plain) as (plain, masked):
        with plain:
            emit_store(builder, address, values[2])
        with masked:
            _emit_masked(
                builder, "store", ir.VoidType(), values[2], vector, cgutils.int32_t(4), mask
            )
    return context.get_dummy_value()


@intrinsic
def fetch(typing_context: Any, given: Any, index: Any) -> Any:
    """Start bringing a row into the cache. It need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_prefetch(builder, _emit_row(builder, *values)[0])
        return context.get_dummy_value()

    return types.none(_ROWS, types.intp), emit


@intrinsic
def transpose(typing_context: Any, target: Any, source: Any, counts: Any) -> Any:
    """Write the first counts[0] columns of the first counts[1] rows of `source` as rows of
    `target`. The lanes past counts[1] are zeros. Either count may be over LANES.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        written, read = cgutils.unpack_tuple(builder, values[2])

        def row(given: Any, index: int, limit: Any) -> tuple[Any, Any]:
            """A row past the limit has no lanes."""
            at, count = cgutils.intp_t(index), builder.extract_value(given, 2)
            count = builder.select(builder.icmp_signed("<", at, limit), count, count.type(0))
            return builder.insert_value(given, count, 2), at

        held = [_emit_item(context, builder, None, row(values[1], i, read)) for i in range(LANES)]
        # Interleaving the two halves, log₂ LANES times, swaps the row's bits with the lane's.
        half = LANES // 2
        zips = [[first + i // 2 + i % 2 * LANES for i in range(LANES)] for first in (0, half)]
        for _ in range(LANES.bit_length() - 1):
            held = [
                builder.shuffle_vector(held[i], held[i + half], _WORDS(lanes))
                for i in range(half)
                for lanes in zips
            ]
        for index, vector in enumerate(held):
            _emit_assignment(context, builder, None, (*row(values[0], index, written), vector))
        return context.get_dummy_value()

    return types.none(_ROWS, _ROWS, types.UniTuple(types.intp, 2)), emit
