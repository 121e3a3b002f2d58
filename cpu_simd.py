"""What Numba cannot say by itself: tiles held in vector registers, and 16-bit floats.

Only LLVM's portable vector types appear here; LLVM picks each processor's instructions.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

try:  # inside `try`, or Transformers would refuse to load the model without Numba
    import numba
    from llvmlite import binding, ir
    from numba.core import cgutils
    from numba.extending import intrinsic
except ImportError as error:
    raise ImportError("the CPU kernels need Numba") from error

# Numba has no 16-bit floats, so their arrays hold one-field records that name the format.
FLOAT16, BFLOAT16 = (numba.from_dtype(np.dtype([(name, "u2")])) for name in ("half", "bfloat"))

_WIDE = "+avx512f" in (numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten())
LANES = 16 if _WIDE else 8  # floats in a vector
TILE_ROWS = 5
TILE_COLUMNS = 4 if _WIDE else 2  # as many as leave registers for the operands
CACHE_LINE = 64

I8, I32, I64, F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()


class Matrix:
    """A two-dimensional array, as seen by the code being generated. Its rows are contiguous."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.rows, self.columns = cgutils.unpack_tuple(builder, self.array.shape)
        self.row_bytes = builder.extract_value(self.array.strides, 0)
        stored = {FLOAT16: ir.HalfType(), BFLOAT16: ir.IntType(16)}
        self.item = stored.get(kind.dtype) or context.get_data_type(kind.dtype)

    def at(self, row: Any, column: Any, count: Any = None) -> Any:
        """The address of `count` items in a row, checked if Numba's bounds checks are on."""
        context, builder = self.context, self.builder
        if context.enable_boundscheck:
            last = builder.add(column, builder.sub(count or I64(1), I64(1)))
            for index, size in [(row, self.rows), (column, self.columns), (last, self.columns)]:
                cgutils.do_boundscheck(context, builder, index, size)
        offset = builder.mul(row, self.row_bytes)
        start = cgutils.pointer_add(builder, self.array.data, offset, self.item.as_pointer())
        return builder.gep(start, [column])

    def load(self, row: Any, column: Any, lanes: int) -> Any:
        """A vector of items, widened to float32 or int32."""
        builder = self.builder
        stored = ir.VectorType(self.item, lanes)
        address = builder.bitcast(self.at(row, column, I64(lanes)), stored.as_pointer())
        items = builder.load(address, align=1)
        floats, integers = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)
        if self.kind.dtype == BFLOAT16:  # the upper half of a float32
            upper = builder.shl(builder.zext(items, integers), integers([16] * lanes))
            return builder.bitcast(upper, floats)
        if self.kind.dtype == FLOAT16:
            return builder.fpext(items, floats)
        return items if self.item == F32 else builder.sext(items, integers)


def generated(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *arguments)`, which writes LLVM code, into a function for kernels.

    Kernels pass the arguments as one tuple. Arrays arrive as `Matrix`, and integers as int64.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                Matrix(context, builder, kind, value)
                if isinstance(kind, numba.types.Array)
                else context.cast(builder, value, kind, numba.int64)
                for kind, value in zip(
                    signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True
                )
            ]
            return emit(builder, *arguments) or context.get_dummy_value()

        return intrinsic(lambda _, arguments: (result(arguments), generate))

    return decorate


@generated(numba.float32)
def item(builder: Any, matrix: Matrix, row: Any, column: Any) -> Any:
    """One item of a matrix of any type, as float32."""
    return builder.extract_element(_to_float(builder, matrix.load(row, column, 1)), I32(0))


@generated(numba.void)
def dot_tile(
    builder: Any,
    x: Matrix,
    weight: Matrix,
    out: Matrix,
    top: Any,
    left: Any,
    start: Any,
    stop: Any,
    ahead: Any,
    pace: Any,
) -> None:
    """Add one tile of x[:, start:stop] @ weight[:, start:stop].T to `out`; from 0, overwrite it.

    Meanwhile prefetch the weights from byte `ahead` on, `pace` bytes for each item of depth.
    Every result is summed in the same order, so it never depends on the rows beside it.
    """
    integer = x.item != F32
    lanes = 2 * LANES if integer else LANES  # neighbouring 16-bit products share a lane
    last = builder.sub(weight.rows, I64(1))
    columns = [_least(builder, builder.add(left, I64(j)), last) for j in range(TILE_COLUMNS)]
    lines = max(1, TILE_COLUMNS * lanes * _bytes(weight) // CACHE_LINE)
    for rows in _each_height(builder, x, top):
        sums = _zeros(builder, I32 if integer else F32, len(rows))
        with cgutils.for_range_slice(builder, start, stop, I64(lanes)) as (depth, turn):
            fetch = builder.add(ahead, builder.mul(builder.mul(turn, pace), I64(lanes)))
            for line in range(lines):
                _prefetch(builder, weight, builder.add(fetch, I64(line * CACHE_LINE)))
            weights = [weight.load(column, depth, lanes) for column in columns]
            for row, row_sums in zip(rows, sums, strict=True):
                _accumulate(builder, row_sums, x.load(row, depth, lanes), weights)
        count = builder.add(builder.sub(columns[-1], left), I64(1))
        for row, row_sums in zip(rows, sums, strict=True):
            totals = _totals(builder, [_to_float(builder, builder.load(s)) for s in row_sums])
            _add_to(builder, out.at(row, left, count), count, totals, start)


@generated(numba.void)
def mix_tile(
    builder: Any, shares: Matrix, values: Matrix, out: Matrix, top: Any, left: Any
) -> None:
    """Write one tile of shares @ values to `out`. The last vectors overlap at a ragged edge."""
    last = builder.sub(values.columns, I64(LANES))
    columns = [
        _least(builder, builder.add(left, I64(j * LANES)), last) for j in range(TILE_COLUMNS)
    ]
    for rows in _each_height(builder, shares, top):
        sums = _zeros(builder, F32, len(rows))
        with cgutils.for_range(builder, values.rows) as loop:
            later = builder.mul(builder.add(loop.index, I64(16)), values.row_bytes)
            later = builder.add(later, builder.mul(left, I64(_bytes(values))))
            for line in range(0, TILE_COLUMNS * LANES * _bytes(values), CACHE_LINE):
                _prefetch(builder, values, builder.add(later, I64(line)))
            vectors = [values.load(loop.index, column, LANES) for column in columns]
            for row, row_sums in zip(rows, sums, strict=True):
                share = shares.load(row, loop.index, 1)
                _accumulate(builder, row_sums, _pick(builder, [0] * LANES, share), vectors)
        for row, row_sums in zip(rows, sums, strict=True):
            for column, total in zip(columns, row_sums, strict=True):
                address = builder.bitcast(out.at(row, column, I64(LANES)), total.type)
                builder.store(builder.load(total), address, align=1)


def _each_height(builder: Any, matrix: Matrix, top: Any) -> Iterator[list[Any]]:
    """Generate the caller's loop body once for each height that a tile can have."""
    height = _least(builder, builder.sub(matrix.rows, top), I64(TILE_ROWS))
    for count in range(1, TILE_ROWS + 1):
        with builder.if_then(builder.icmp_signed("==", height, I64(count))):
            yield [builder.add(top, I64(row)) for row in range(count)]


def _zeros(builder: Any, kind: Any, height: int) -> list[list[Any]]:
    zero = ir.VectorType(kind, LANES)(None)
    return [
        [cgutils.alloca_once_value(builder, zero) for _ in range(TILE_COLUMNS)]
        for _ in range(height)
    ]


def _accumulate(builder: Any, sums: Sequence[Any], shared: Any, vectors: Sequence[Any]) -> None:
    for total, vector in zip(sums, vectors, strict=True):
        if shared.type.element == F32:
            name = f"llvm.fmuladd.v{LANES}f32"
            grown = _call(builder, name, shared.type, shared, vector, builder.load(total))
        else:  # LLVM knows this pattern as one instruction
            pairs = builder.add(*_even_and_odd(builder, builder.mul(shared, vector)))
            grown = builder.add(builder.load(total), pairs)
        builder.store(grown, total)


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """A vector of each vector's sum."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.fadd(*_even_and_odd(builder, *pair)) for pair in pairs]
    (totals,) = vectors
    while totals.type.count > TILE_COLUMNS:
        totals = builder.fadd(*_even_and_odd(builder, totals))
    return totals


def _add_to(builder: Any, address: Any, count: Any, totals: Any, start: Any) -> None:
    """Add the first `count` totals to memory, which counts as zero when `start` is."""
    fresh = builder.icmp_signed("==", start, I64(0))

    def add(target: Any, value: Any) -> None:
        with builder.if_else(fresh) as (first, later):
            with first:
                builder.store(value, target, align=1)
            with later:
                builder.store(builder.fadd(builder.load(target, align=1), value), target, align=1)

    whole = builder.icmp_signed("==", count, I64(TILE_COLUMNS))
    with builder.if_else(whole, likely=True) as (inside, edge):
        with inside:
            add(builder.bitcast(address, totals.type.as_pointer()), totals)
        with edge, cgutils.for_range(builder, count) as loop:
            add(builder.gep(address, [loop.index]), builder.extract_element(totals, loop.index))


def _even_and_odd(builder: Any, *vectors: Any) -> list[Any]:
    lanes = sum(vector.type.count for vector in vectors)
    return [_pick(builder, range(first, lanes, 2), *vectors) for first in (0, 1)]


def _pick(builder: Any, lanes: Sequence[int], *vectors: Any) -> Any:
    return builder.shuffle_vector(
        vectors[0], vectors[-1], ir.VectorType(I32, len(lanes))(list(lanes))
    )


def _to_float(builder: Any, vector: Any) -> Any:
    floats = ir.VectorType(F32, vector.type.count)
    return vector if vector.type == floats else builder.sitofp(vector, floats)


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _bytes(matrix: Matrix) -> int:
    return matrix.context.get_abi_sizeof(matrix.item)


def _prefetch(builder: Any, matrix: Matrix, offset: Any) -> None:
    """A hint, which never faults, so it may point past the end."""
    address = cgutils.pointer_add(builder, matrix.array.data, offset, I8.as_pointer())
    read, second_level, data = I32(0), I32(2), I32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, second_level, data)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
