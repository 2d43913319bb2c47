"""The register-tiled matrix product that does nearly all of the arithmetic, written as LLVM code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from metercast.compute.cpu.program import Pointer
from metercast.compute.simd import IR_VECTOR, LANES, call_llvm, lowered, spread, vector_at

# What the sums start from.
FROM_ZERO, FROM_TARGET, FROM_BIAS = range(3)
# What is done to them at the end: nothing, ReLU, or ReLU's derivative (zero wherever `gate` is not positive).
PLAIN, RECTIFY, GATE = range(3)

# Tiles as (rows, most vectors across), tallest first. A tile's sums, one row of b and one number of a must
# fit in registers: 32 vectors with AVX-512, but only 8 with AVX2 or NEON.
_TILES_AVX512 = ((4, 4), (1, 4))
_TILES_NARROW = ((6, 1), (2, 2), (1, 4))

_word = ir.IntType(64)


def multiply(
    target: Pointer,
    a: Pointer,
    b: Pointer,
    rows: int,
    depth: int,
    width: int,
    a_row: int,
    a_depth: int,
    start: int,
    bias: Pointer,
    finish: int,
    gate: Pointer,
) -> None:
    """target[rows, width] = finish(start + a[rows, depth] @ b[depth, width]), for a width in whole vectors.

    `a` has the strides `a_row` and `a_depth`, so it may be transposed. Each result is summed in the same
    order whatever tile it falls in, which keeps a row's result independent of the rows around it.
    """
    _multiply((target, a, b, rows, depth, width, a_row, a_depth, start, bias, finish, gate))


class _Product(NamedTuple):
    """The arguments of `multiply`, as LLVM values."""

    target: Any
    a: Any
    b: Any
    rows: Any
    depth: Any
    width: Any
    a_row: Any
    a_depth: Any
    start: Any
    bias: Any
    finish: Any
    gate: Any


@lowered
def _multiply(typing: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        product = _Product(*cgutils.unpack_tuple(builder, values[0]))
        features = context.codegen().magic_tuple()[2].split(",")
        first = _word(0)
        for height, widest in _TILES_AVX512 if "+avx512f" in features else _TILES_NARROW:
            end = builder.sub(product.rows, builder.urem(builder.sub(product.rows, first), _word(height)))
            with builder.if_then(builder.icmp_signed("<", first, end)):
                _band(builder, product, first, end, height, widest)
            first = end

    return types.void(arguments), lower


def _band(builder: Any, product: _Product, first: Any, end: Any, height: int, widest: int) -> None:
    """Rows `first` to `end`, in column panels of nearly equal width: 6 vectors go as 3 + 3, not 4 + 2."""
    vectors = builder.udiv(product.width, _word(LANES))
    panels = builder.udiv(builder.add(vectors, _word(widest - 1)), _word(widest))
    with cgutils.for_range(builder, panels) as panel:
        left, right = (
            builder.udiv(builder.mul(builder.add(panel.index, _word(side)), vectors), panels) for side in (0, 1)
        )
        for across in range(1, widest + 1):
            with (
                _when(builder, builder.sub(right, left), across),
                cgutils.for_range_slice(builder, first, end, _word(height)) as (row, _),
            ):
                _tile(builder, product, row, builder.mul(left, _word(LANES)), height, across)


def _tile(builder: Any, product: _Product, row: Any, column: Any, height: int, across: int) -> None:
    rows = [builder.add(row, _word(down)) for down in range(height)]
    columns = [builder.add(column, _word(LANES * along)) for along in range(across)]
    cells = [(row, column) for row in rows for column in columns]
    sums = [cgutils.alloca_once_value(builder, IR_VECTOR(None)) for _ in cells]

    def at(matrix: Any, row: Any, column: Any) -> Any:
        return vector_at(builder, matrix, builder.add(builder.mul(row, product.width), column))

    with _when(builder, product.start, FROM_TARGET):
        for slot, cell in zip(sums, cells, strict=True):
            builder.store(builder.load(at(product.target, *cell), align=4), slot)
    with _when(builder, product.start, FROM_BIAS):
        for slot, (_, column) in zip(sums, cells, strict=True):
            builder.store(builder.load(at(product.bias, _word(0), column), align=4), slot)

    with cgutils.for_range(builder, product.depth) as inner:
        b_row = [builder.load(at(product.b, inner.index, column), align=4) for column in columns]
        for down, row in enumerate(rows):
            offset = builder.add(builder.mul(row, product.a_row), builder.mul(inner.index, product.a_depth))
            factor = spread(builder, builder.load(builder.gep(product.a, [offset])))
            for slot, b_part in zip(sums[down * across :], b_row, strict=False):
                builder.store(call_llvm(builder, "fmuladd", factor, b_part, builder.load(slot)), slot)

    with _when(builder, product.finish, RECTIFY):
        for slot in sums:
            _zero_where(builder, slot, "<", builder.load(slot))
    with _when(builder, product.finish, GATE):
        for slot, cell in zip(sums, cells, strict=True):
            _zero_where(builder, slot, "<=", builder.load(at(product.gate, *cell), align=4))
    for slot, cell in zip(sums, cells, strict=True):
        builder.store(builder.load(slot), at(product.target, *cell), align=4)


def _zero_where(builder: Any, slot: Any, comparison: str, value: Any) -> None:
    zero = IR_VECTOR(None)
    builder.store(builder.select(builder.fcmp_ordered(comparison, value, zero), zero, builder.load(slot)), slot)


@contextmanager
def _when(builder: Any, value: Any, constant: int) -> Iterator[None]:
    with builder.if_then(builder.icmp_signed("==", value, _word(constant))):
        yield


def transpose(target: Pointer, source: Pointer, rows: int, width: int, target_width: int) -> None:
    """target[width, target_width] = source[rows, width] transposed, and zero beyond `rows`."""
    for row in range(0, target_width, LANES):
        for column in range(0, width, LANES):
            _transpose_square(
                target, column * target_width + row, target_width, source, row * width + column, width, rows - row
            )


@lowered
def _transpose_square(
    typing: Any, target: Any, to: Any, target_width: Any, source: Any, start: Any, width: Any, rows: Any
) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, to, target_width, source, start, width, rows = values
        square = []
        for row in map(_word, range(LANES)):
            present = builder.icmp_signed("<", row, rows)
            offset = builder.add(start, builder.mul(builder.select(present, row, _word(0)), width))
            square.append(
                builder.select(present, builder.load(vector_at(builder, source, offset), align=4), IR_VECTOR(None))
            )
        # Each round interleaves the top half of the rows with the bottom half. Four rounds make a transpose.
        half = LANES // 2
        interleaved = [lane + side for lane in range(LANES) for side in (0, LANES)]
        masks = [ir.VectorType(ir.IntType(32), LANES)(interleaved[part : part + LANES]) for part in (0, LANES)]
        for _ in range(4):
            square = [
                builder.shuffle_vector(square[row], square[row + half], mask) for row in range(half) for mask in masks
            ]
        for row, value in enumerate(square):
            builder.store(
                value, vector_at(builder, target, builder.add(to, builder.mul(_word(row), target_width))), align=4
            )

    return types.void(target, to, target_width, source, start, width, rows), lower
