"""Vectors of float32 lanes and raw pointers, as numba types.

Numba's own vectoriser gives up on loops as tangled as a gated cell. With explicit vectors, LLVM
emits the host's widest instructions, or pairs of narrower ones, for any CPU.

A block is BLOCK vectors that are computed together. Where they meet, a number stands for every
lane, and a vector for every vector of a block.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing import signature as signature_of
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in _FEATURES else 8
BLOCK = 4

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
POINTER = types.CPointer(types.float32)


class _Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


class _Sequence(types.Type):
    """An address that is indexed in whole vectors or blocks."""

    def __init__(self, item: _Vector) -> None:
        self.item = item
        super().__init__(f"{item}*")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(ir.FloatType(), numba_type.lanes))


@register_model(_Sequence)
class _SequenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.FloatType().as_pointer())


VECTOR, _BLOCK = _Vector(LANES), _Vector(BLOCK * LANES)


def padded(size: int) -> int:
    """Round up to whole vectors."""
    return -(-size // LANES) * LANES


def _emit_pick(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, len(lanes))(lanes))


def emit_splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    first = builder.insert_element(FLOATS(ir.Undefined), scalar, cgutils.int32_t(0))
    return _emit_pick(builder, first, [0] * lanes)


def emit_load(builder: Any, address: Any, lanes: int = LANES) -> Any:
    kind = ir.VectorType(ir.FloatType(), lanes)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def _spread(context: Any, builder: Any, value: Any, numba_type: Any, lanes: int = LANES) -> Any:
    if not isinstance(numba_type, _Vector):
        return emit_splat(builder, context.cast(builder, value, numba_type, types.float32), lanes)
    return _emit_pick(builder, value, (lane % numba_type.lanes for lane in range(lanes)))


def _define(operation: Any, emit_operation: Callable[..., Any]) -> None:
    """Define an operation on two operands, of which one may be narrower or a number."""

    @type_callable(operation)
    def result_type(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            if all(isinstance(side, _Vector | types.Number) for side in (left, right)):
                return next((kind for kind in (_BLOCK, VECTOR) if kind in (left, right)), None)
            return None

        return typer

    @lower_builtin(operation, _Vector, _Vector)
    @lower_builtin(operation, _Vector, types.Number)
    @lower_builtin(operation, types.Number, _Vector)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs, lanes = zip(values, signature.args, strict=True), signature.return_type.lanes
        return emit_operation(builder, *(_spread(context, builder, *pair, lanes) for pair in pairs))


def _emit_limit(beyond: str, builder: Any, value: Any, bound: Any) -> Any:
    return builder.select(builder.fcmp_ordered(beyond, value, bound), bound, value)


def at_least(value: Any, bound: Any) -> Any:
    """The larger of the two in each lane. A NaN value stays a NaN."""


def at_most(value: Any, bound: Any) -> Any:
    """The smaller of the two in each lane. A NaN value stays a NaN."""


def _emit_flag(relation: str, builder: Any, left: Any, right: Any) -> Any:
    compare = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
    one, zero = (left.type([flag] * left.type.count) for flag in (1.0, 0.0))
    return builder.select(compare(relation, left, right), one, zero)


# A comparison gives 1 or 0 in each lane.
for _name, _relation in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define(getattr(operator, _name), partial(_emit_flag, _relation))
_define(at_least, partial(_emit_limit, "<"))
_define(at_most, partial(_emit_limit, ">"))
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    # `contract` allows fused multiply-adds and nothing else: NaNs and infinities survive.
    _emit = partial(getattr(ir.IRBuilder, _instruction), flags=["contract"])
    _define(getattr(operator, _name), _emit)
    _define(getattr(operator, f"i{_name}"), _emit)


@type_callable(operator.add)
def _offset_type(context: Any) -> Any:
    def typer(left: Any, right: Any) -> Any:
        is_address = left == POINTER or isinstance(left, _Sequence)
        return left if is_address and isinstance(right, types.Integer) else None

    return typer


@lower_builtin(operator.add, types.CPointer, types.Integer)
@lower_builtin(operator.add, _Sequence, types.Integer)
def _emit_offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, index = signature.args[:2]
    floats = cgutils.intp_t(address.item.lanes if isinstance(address, _Sequence) else 1)
    items = context.cast(builder, values[1], index, types.intp)
    return builder.gep(values[0], [builder.mul(items, floats)])


@type_callable(operator.getitem)
def _item_type(context: Any) -> Any:
    return lambda items, index: items.item if isinstance(items, _Sequence) else None


@lower_builtin(operator.getitem, _Sequence, types.Integer)
def _emit_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _emit_offset(context, builder, signature, values)
    return emit_load(builder, address, signature.return_type.lanes)


@type_callable(operator.setitem)
def _assignment_type(context: Any) -> Any:
    def typer(items: Any, index: Any, value: Any) -> Any:
        fits = isinstance(items, _Sequence) and (value != _BLOCK or items.item == _BLOCK)
        return signature_of(types.none, items, types.intp, value) if fits else None

    return typer


@lower_builtin(operator.setitem, _Sequence, types.Integer, types.Any)
def _emit_assignment(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = _spread(context, builder, values[2], signature.args[2], signature.args[0].item.lanes)
    emit_store(builder, _emit_offset(context, builder, signature, values), value)
    return context.get_dummy_value()


def _reader(result: Any) -> Any:
    """Return a function that gives this type to an address, or to a contiguous float32 array."""

    @intrinsic
    def read(typing_context: Any, source: Any) -> Any:
        if source == POINTER or isinstance(source, _Sequence):
            return result(source), lambda context, builder, _, values: values[0]
        if source.dtype != types.float32 or source.layout != "C":
            return None

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return context.make_array(source)(context, builder, values[0]).data

        return result(source), emit

    return read


# Adding n to one of these, or indexing it by n, moves by n floats, vectors or blocks.
pointer, vectors, blocks = map(_reader, (POINTER, _Sequence(VECTOR), _Sequence(_BLOCK)))


def _filler(result: _Vector) -> Any:
    @intrinsic
    def fill(typing_context: Any, number: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _spread(context, builder, values[0], number, result.lanes)

        return result(number), emit

    return fill


# One number in every lane.
vector_of, block_of = _filler(VECTOR), _filler(_BLOCK)


@intrinsic
def load(typing_context: Any, address: Any) -> Any:
    return VECTOR(POINTER), lambda context, builder, _, values: emit_load(builder, values[0])


@intrinsic
def store(typing_context: Any, address: Any, value: Any) -> Any:
    """Write a vector, or one number to every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_store(builder, values[0], _spread(context, builder, values[1], value))
        return context.get_dummy_value()

    return types.none(POINTER, value), emit


@intrinsic
def dot(typing_context: Any, left: Any, right: Any, start: Any) -> Any:
    """`start` plus the products of two blocks' vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = _spread(context, builder, values[2], start)
        for first in range(0, BLOCK * LANES, LANES):
            pair = (_emit_pick(builder, block, range(first, first + LANES)) for block in values[:2])
            total = builder.fadd(total, builder.fmul(*pair, flags=["contract"]), flags=["contract"])
        return total

    return VECTOR(_BLOCK, _BLOCK, start), emit


@intrinsic
def lane_sum(typing_context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, count = values[0], LANES
        while count := count // 2:
            halves = (
                _emit_pick(builder, lanes, range(first, first + count)) for first in (0, count)
            )
            lanes = builder.fadd(*halves)
        return builder.extract_element(lanes, cgutils.int32_t(0))

    return types.float32(VECTOR), emit


def _from_llvm(name: str) -> Any:
    @intrinsic
    def apply(typing_context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind, symbol = ir.FunctionType(FLOATS, [FLOATS]), f"llvm.{name}.v{LANES}f32"
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, symbol), values
            )

        return VECTOR(VECTOR), emit

    return apply


# The last two call the C library for each lane.
sqrt, fabs, floor, sin, cos = map(_from_llvm, ("sqrt", "fabs", "floor", "sin", "cos"))


@intrinsic
def where(typing_context: Any, flag: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes whose flag is not zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags, *sides = map(partial(_spread, context, builder), values, signature.args)
        return builder.select(builder.fcmp_unordered("!=", flags, FLOATS([0.0] * LANES)), *sides)

    return VECTOR(flag, chosen, otherwise), emit


def emit_prefetch(builder: Any, address: Any) -> None:
    word = cgutils.int32_t
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    read, second_level, data = word(0), word(2), word(1)
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), read, second_level, data])


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start bringing an address into the second-level cache. It need not be a valid one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_prefetch(builder, values[0])
        return context.get_dummy_value()

    return types.none(address), emit


@intrinsic
def as_exponent(typing_context: Any, value: Any) -> Any:
    """Move each lane's lowest bits into the exponent field: 2^(bits − 127)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], _INTEGERS)
        return builder.bitcast(builder.shl(bits, _INTEGERS([23] * LANES)), FLOATS)

    return VECTOR(VECTOR), emit


@intrinsic
def exponent_of(typing_context: Any, value: Any) -> Any:
    """The exponent field of each lane, as a number: 127 + ⌊log₂ x⌋ for a positive x."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], _INTEGERS)
        return builder.sitofp(builder.lshr(bits, _INTEGERS([23] * LANES)), FLOATS)

    return VECTOR(VECTOR), emit
