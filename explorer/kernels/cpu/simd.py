"""A vector of float32 lanes and a raw pointer, as numba types.

Numba's own vectoriser gives up on loops as tangled as a gated cell. With explicit vectors, LLVM
emits the host's widest instructions, or pairs of narrower ones, for any CPU.
"""

import operator
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in _FEATURES else 8

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
POINTER = types.CPointer(types.float32)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


VECTOR = _Vector()


def padded(size: int) -> int:
    """Round up to whole vectors."""
    return -(-size // LANES) * LANES


def emit_splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(FLOATS(ir.Undefined), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))


def emit_load(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, FLOATS.as_pointer()), align=4)


def emit_store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, FLOATS.as_pointer()), align=4)


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == VECTOR:
        return value
    return emit_splat(builder, context.cast(builder, value, numba_type, types.float32))


def _define_arithmetic(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def result_type(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            operands = left, right
            fits = all(side == VECTOR or isinstance(side, types.Number) for side in operands)
            return VECTOR if fits and VECTOR in operands else None

        return typer

    @lower_builtin(operation, _Vector, _Vector)
    @lower_builtin(operation, _Vector, types.Number)
    @lower_builtin(operation, types.Number, _Vector)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        left, right = (_as_vector(context, builder, *pair) for pair in pairs)
        # `contract` allows fused multiply-adds and nothing else: NaNs and infinities survive.
        return getattr(builder, instruction)(left, right, flags=["contract"])


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")


@type_callable(operator.add)
def _offset_type(context: Any) -> Any:
    def typer(left: Any, right: Any) -> Any:
        return POINTER if left == POINTER and isinstance(right, types.Integer) else None

    return typer


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _emit_offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@intrinsic
def pointer(typing_context: Any, array: Any) -> Any:
    """The address of a contiguous float32 array. Adding n moves it by n elements."""
    if array.dtype != types.float32 or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return POINTER(array), emit


@intrinsic
def load(typing_context: Any, address: Any) -> Any:
    return VECTOR(POINTER), lambda context, builder, _, values: emit_load(builder, values[0])


@intrinsic
def store(typing_context: Any, address: Any, value: Any) -> Any:
    """Write a vector, or one number to every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit_store(builder, values[0], _as_vector(context, builder, values[1], value))
        return context.get_dummy_value()

    return types.none(POINTER, value), emit


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start bringing an address into the second-level cache. It need not be a valid one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, second_level, data = word(0), word(2), word(1)
        builder.call(
            function, [builder.bitcast(values[0], cgutils.voidptr_t), read, second_level, data]
        )
        return context.get_dummy_value()

    return types.none(POINTER), emit


@intrinsic
def clamp(typing_context: Any, value: Any, bound: Any) -> Any:
    """Limit each lane to ±bound. A NaN stays a NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, high = values[0], _as_vector(context, builder, values[1], bound)
        low = builder.fneg(high)
        lanes = builder.select(builder.fcmp_ordered(">", lanes, high), high, lanes)
        return builder.select(builder.fcmp_ordered("<", lanes, low), low, lanes)

    return VECTOR(VECTOR, bound), emit


@intrinsic
def as_exponent(typing_context: Any, value: Any) -> Any:
    """Move each lane's lowest bits into the exponent field: 2^(bits − 127)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], _INTEGERS)
        return builder.bitcast(builder.shl(bits, _INTEGERS([23] * LANES)), FLOATS)

    return VECTOR(VECTOR), emit
