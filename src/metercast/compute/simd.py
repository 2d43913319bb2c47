"""A vector of 16 float32 lanes for Numba kernels.

LLVM maps it to one AVX-512 register, two AVX2 ones or four NEON ones. Inside a kernel it takes the
arithmetic and comparison operators, `abs`, `min` and `max`, with plain numbers broadcast.
Vectors are read from arrays or from bare pointers. Nothing here checks bounds or wraps negative indices.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from metercast.compute.memory import LANES as LANES
from metercast.compute.memory import aligned as aligned

Vector: TypeAlias = Any  # exists only in compiled code
Lanes: TypeAlias = Any  # an array whose last axis is read and written as one Vector

IR_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_IR_INDICES = ir.VectorType(ir.IntType(32), LANES)
_ALIGNMENT = ir.IntType(32)(4)
_FLAGS = ("contract", "arcp", "nsz")


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _MaskType(types.Type):  # type: ignore[misc]
    pass


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, array: Any) -> None:
        self.array = array
        super().__init__(f"lanes({array})")


vector, _mask = _VectorType("vector"), _MaskType("mask")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, IR_VECTOR))
register_model(_MaskType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), LANES))
)
register_model(_LanesType)(lambda manager, kind: models.StructModel(manager, kind, [("array", kind.array)]))


def spread(builder: Any, scalar: Any) -> Any:
    """LLVM code for `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, ir.IntType(32)(0)), empty, _IR_INDICES(None))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == vector else spread(builder, context.cast(builder, value, kind, types.float32))


def call_llvm(builder: Any, name: str, *operands: Any, result: Any = IR_VECTOR) -> Any:
    """LLVM code that calls the intrinsic `llvm.<name>`, at the vector type."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v16f32"), operands)


def _binary(function: Any, result: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    def typer(left: Any, right: Any) -> Any:
        operands = left, right
        numeric = all(kind == vector or isinstance(kind, types.Number) for kind in operands)
        return result if numeric and vector in operands else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(
            builder, *(_broadcast(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        )

    type_callable(function)(lambda context: typer)
    for kinds in (vector, vector), (vector, types.Number), (types.Number, vector):
        lower_builtin(function, *kinds)(lower)


def _unary(function: Any, emit: Callable[[Any, Any], Any]) -> None:
    type_callable(function)(lambda context: lambda operand: vector if operand == vector else None)
    lower_builtin(function, vector)(lambda context, builder, signature, values: emit(builder, *values))


def _arithmetic(instruction: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=_FLAGS)


def _comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


def _extreme(symbol: str) -> Callable[[Any, Any, Any], Any]:
    """One instruction on x86. Where either operand is NaN, it gives the second."""
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(symbol, left, right), left, right)


for _name, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _binary(getattr(operator, _name), vector, _arithmetic(_instruction))
    _binary(getattr(operator, f"i{_name}"), vector, _arithmetic(_instruction))
for _name, _symbol in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="):
    _binary(getattr(operator, _name), _mask, _comparison(_symbol))
_binary(min, vector, _extreme("<"))
_binary(max, vector, _extreme(">"))
_unary(operator.neg, lambda builder, value: builder.fneg(value))
_unary(abs, lambda builder, value: call_llvm(builder, "fabs", value))


def lowered(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, with a type: `function` gives a signature and the LLVM code for it."""
    compiled: Callable[..., Any] = intrinsic(function)
    return compiled


@lowered
def splat(typing: Any, number: Any) -> Any:
    """`number` in every lane."""
    return vector(number), lambda context, builder, signature, values: _broadcast(context, builder, values[0], number)


@lowered
def sqrt(typing: Any, operand: Any) -> Any:
    return vector(vector), lambda context, builder, signature, values: call_llvm(builder, "sqrt", *values)


@lowered
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        branches = _broadcast(context, builder, values[1], chosen), _broadcast(context, builder, values[2], otherwise)
        return builder.select(values[0], *branches)

    return vector(_mask, chosen, otherwise), lower


def vector_at(builder: Any, pointer: Any, offset: Any) -> Any:
    """LLVM code for the address of the vector that starts `offset` floats past `pointer`."""
    return builder.bitcast(builder.gep(pointer, [offset]), IR_VECTOR.as_pointer())


def _address(context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any) -> Any:
    """A vector pointer to `array[index]`; axes left out of the index are taken at zero."""
    if isinstance(kind, types.CPointer):
        return vector_at(builder, array, context.cast(builder, index, index_kind, types.intp))
    several = isinstance(index_kind, types.BaseTuple)
    pairs = zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True) if several else [(index, index_kind)]
    indices = [context.cast(builder, value, value_kind, types.intp) for value, value_kind in pairs]
    indices += [context.get_constant(types.intp, 0)] * (kind.ndim - len(indices))
    pointer = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, array), indices
    )
    return builder.bitcast(pointer, IR_VECTOR.as_pointer())


@lowered
def load(typing: Any, array: Any, index: Any) -> Any:
    """The 16 numbers that start at `array[index]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], index, values[1]), align=4)

    return vector(array, index), lower


@lowered
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write 16 numbers, starting at `array[index]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], index, values[1])
        builder.store(_broadcast(context, builder, values[2], value), address, align=4)

    return types.void(array, index, value), lower


def _whole_or_part(
    context: Any, builder: Any, count: Any, kind: Any, whole: Callable[[], Any], part: Callable[[Any], Any]
) -> None:
    """Branch on `count`, because masked moves are slow without AVX-512. `part` gets the mask."""
    count = context.cast(builder, count, kind, types.intp)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (full, short):
        with full:
            whole()
        with short:
            limit = spread(builder, builder.trunc(count, ir.IntType(32)))
            part(builder.icmp_signed("<", _IR_INDICES(list(range(LANES))), limit))


@lowered
def load_first(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Like `load`, but it reads at most `count` numbers and leaves the other lanes zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, slot = (
            _address(context, builder, array, values[0], index, values[1]),
            cgutils.alloca_once(builder, IR_VECTOR),
        )

        def part(mask: Any) -> None:
            builder.store(call_llvm(builder, "masked.load", address, _ALIGNMENT, mask, IR_VECTOR(None)), slot)

        _whole_or_part(
            context, builder, values[2], count, lambda: builder.store(builder.load(address, align=4), slot), part
        )
        return builder.load(slot)

    return vector(array, index, count), lower


@lowered
def store_first(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Like `store`, but it writes at most `count` numbers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], index, values[1])

        def part(mask: Any) -> None:
            call_llvm(builder, "masked.store", values[3], address, _ALIGNMENT, mask, result=ir.VoidType())

        _whole_or_part(context, builder, values[2], count, lambda: builder.store(values[3], address, align=4), part)

    return types.void(array, index, count, vector), lower


@lowered
def total(typing: Any, operand: Any) -> Any:
    """The sum of the lanes, always added in the same order."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        for distance in 8, 4, 2, 1:
            partners = _IR_INDICES([lane ^ distance for lane in range(LANES)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, ir.IntType(32)(0))

    return types.float32(vector), lower


@lowered
def lanes(typing: Any, array: Any) -> Any:
    """View an array of shape (..., 16) as an array of vectors, so that `view[i, j]` is a Vector."""
    kind = _LanesType(array)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = builder.insert_value(context.get_value_type(kind)(None), values[0], 0)
        return impl_ret_borrowed(context, builder, kind, view)  # the view holds a reference, where those are counted

    return kind(array), lower


def _lane_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    view, index_kind = signature.args[:2]
    return _address(context, builder, view.array, builder.extract_value(values[0], 0), index_kind, values[1])


def _get_lanes(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_lane_address(context, builder, signature, values), align=4)


def _set_lanes(context: Any, builder: Any, signature: Any, values: Any) -> None:
    value = _broadcast(context, builder, values[2], signature.args[2])
    builder.store(value, _lane_address(context, builder, signature, values), align=4)


type_callable(operator.getitem)(lambda context: lambda view, index: vector if isinstance(view, _LanesType) else None)
type_callable(operator.setitem)(
    lambda context: lambda view, index, value: types.void if isinstance(view, _LanesType) else None
)
lower_builtin(operator.getitem, _LanesType, types.Any)(_get_lanes)
lower_builtin(operator.setitem, _LanesType, types.Any, types.Any)(_set_lanes)
