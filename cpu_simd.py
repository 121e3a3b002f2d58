"""What Numba cannot say by itself: tiles held in vector registers, and 16-bit floats.

Only LLVM's portable vector types appear here; LLVM picks each processor's instructions.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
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

_FEATURES = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()[2]
# Without the instruction, LLVM would call a conversion routine that Numba does not link.
HAS_FLOAT16 = "+f16c" in _FEATURES or not binding.get_process_triple().startswith("x86")
_WIDE = "+avx512f" in _FEATURES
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
        return builder.gep(self.row_start(row, self.item), [column])

    def row_start(self, row: Any, item: Any) -> Any:
        builder = self.builder
        data = builder.bitcast(self.array.data, I8.as_pointer())
        start = builder.gep(data, [builder.mul(row, self.row_bytes)])
        return builder.bitcast(start, item.as_pointer())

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
                if isinstance(kind, numba.types.Integer)
                else context.cast(builder, value, kind, numba.float32)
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
def put(builder: Any, matrix: Matrix, row: Any, column: Any, value: Any) -> None:
    """Set one item of a float32 or float16 matrix."""
    builder.store(builder.fptrunc(value, matrix.item), matrix.at(row, column))


@generated(numba.void)
def dot_tiles(
    builder: Any,
    x: Matrix,
    weight: Matrix,
    out: Matrix,
    top: Any,
    left: Any,
    right: Any,
    gap: Any,
    start: Any,
    stop: Any,
    ahead: Any,
    pace: Any,
) -> None:
    """Add tiles of x[:, start:stop] @ weight[:, start:stop].T to `out`; from 0, overwrite it.

    A tile starts at each column from `left` to `right`, and its own columns are `gap` apart. One
    that would lie past the end repeats the tile's first, so no two tiles add to the same column.
    For each column it prefetches the weights from byte `ahead` on, `pace` bytes a vector.
    A result never depends on the rows beside it.
    """
    integer = x.item != F32
    lanes = 2 * LANES if integer else LANES  # neighbouring 16-bit products share a lane
    offsets = [builder.mul(gap, I64(j)) for j in range(TILE_COLUMNS)]
    fetch = cgutils.alloca_once_value(builder, ahead)
    for rows in _each_height(builder, x, top):
        with cgutils.for_range(builder, right, left) as tile:
            columns = [
                builder.select(builder.icmp_signed("<", column, weight.rows), column, tile.index)
                for column in (builder.add(tile.index, offset) for offset in offsets)
            ]
            sums = _zeros(builder, I32 if integer else F32, len(rows))
            with cgutils.for_range_slice(builder, start, stop, I64(lanes)) as (depth, _):
                for offset in offsets:
                    _prefetch(builder, weight, offset, builder.load(fetch))
                builder.store(builder.add(builder.load(fetch), pace), fetch)
                weights = [weight.load(column, depth, lanes) for column in columns]
                for row, row_sums in zip(rows, sums, strict=True):
                    _accumulate(builder, row_sums, x.load(row, depth, lanes), weights)
            vectors = [builder.load(total) for row in sums for total in row]
            targets = [out.at(row, column) for row in rows for column in columns]
            _store(builder, _totals(builder, vectors), targets, start)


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
            later, byte = builder.add(loop.index, I64(32)), builder.mul(left, I64(_bytes(values)))
            for line in range(0, TILE_COLUMNS * LANES * _bytes(values), CACHE_LINE):
                _prefetch(builder, values, later, builder.add(byte, I64(line)))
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
            products = builder.mul(shared, vector)
            pairs = builder.add(*(_pick(builder, range(i, 2 * LANES, 2), products) for i in (0, 1)))
            grown = builder.add(builder.load(total), pairs)
        builder.store(grown, total)


def _totals(builder: Any, vectors: list[Any]) -> list[Any]:
    """Each vector's sum, as a float. Each level folds two vectors into one, to keep lanes busy."""
    add = builder.fadd if vectors[0].type.element == F32 else builder.add
    count = len(vectors)
    owners = [[index] * LANES for index in range(count)]  # whose share each lane holds
    for span in (span for span in (8, 4, 2, 1) if span < LANES):
        low = [lane for lane in range(2 * LANES) if not lane & span]
        if span < 4:  # stay within groups of four lanes, where shuffles are cheapest
            low.sort(key=lambda lane: lane % LANES // 4)
        high, pairs = [lane + span for lane in low], range(0, len(vectors), 2)
        vectors = [
            add(*(_pick(builder, half, *vectors[i : i + 2]) for half in (low, high))) for i in pairs
        ]
        owners = [[(owners[i] + owners[i : i + 2][-1])[lane] for lane in low] for i in pairs]
    floats, lanes = [_to_float(builder, v) for v in vectors], list(chain(*owners))
    places = (divmod(lanes.index(index), LANES) for index in range(count))
    return [builder.extract_element(floats[vector], I32(lane)) for vector, lane in places]


def _store(builder: Any, values: list[Any], targets: list[Any], start: Any) -> None:
    """Add the values to their targets, which count as zero when `start` is. Targets may repeat."""
    with builder.if_else(builder.icmp_signed("==", start, I64(0))) as (first, later):
        with first:
            for value, target in zip(values, targets, strict=True):
                builder.store(value, target)
        with later:
            sums = [builder.fadd(builder.load(t), v) for v, t in zip(values, targets, strict=True)]
            for value, target in zip(sums, targets, strict=True):
                builder.store(value, target)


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


def _prefetch(builder: Any, matrix: Matrix, row: Any, byte: Any) -> None:
    """A hint, which never faults, so it may point past the end."""
    address = builder.gep(matrix.row_start(row, I8), [byte])
    read, second_level, data = I32(0), I32(2), I32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, second_level, data)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
