"""The innermost loops of the products. Each keeps a tile of the result in vector registers."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from .cpu_codegen import (
    F32,
    FEATURES,
    I8,
    I32,
    I64,
    Matrix,
    cgutils,
    generated,
    ir,
    numba,
    to_float,
)

_AVX512 = "+avx512f" in FEATURES
LANES = 16 if _AVX512 else 8  # floats in a vector
TILE_ROWS = 5
TILE_COLUMNS = 4 if _AVX512 else 2  # with more, the operands would find no free registers
CACHE_LINE = 64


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
    """Add tiles of x[:, start:stop] @ weight[:, start:stop].T to `out`, or set them if start is 0.

    A tile starts at each column from `left` to `right`, and its own columns are `gap` apart. One
    that would lie past the end repeats the tile's first, so no two tiles add to the same column.
    Meanwhile it prefetches later weights: from byte `ahead` on, `pace` bytes at each turn.
    Every row is summed in the same order, so its result does not depend on the rows beside it.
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
        else:  # on x86, LLVM turns this pattern into one instruction
            products = builder.mul(shared, vector)
            pairs = builder.add(*(_pick(builder, range(i, 2 * LANES, 2), products) for i in (0, 1)))
            grown = builder.add(builder.load(total), pairs)
        builder.store(grown, total)


def _totals(builder: Any, vectors: list[Any]) -> list[Any]:
    """The sum of each vector's lanes, as a float.

    Each round halves the lanes that a sum takes, and packs two vectors into one, so no lane idles.
    """
    add = builder.fadd if vectors[0].type.element == F32 else builder.add
    count = len(vectors)
    owners = [[index] * LANES for index in range(count)]  # which sum each lane belongs to
    for span in (span for span in (8, 4, 2, 1) if span < LANES):
        low = [lane for lane in range(2 * LANES) if not lane & span]
        if span < 4:  # stay within groups of four lanes, where shuffles are cheapest
            low.sort(key=lambda lane: lane % LANES // 4)
        high, pairs = [lane + span for lane in low], range(0, len(vectors), 2)
        vectors = [
            add(*(_pick(builder, half, *vectors[i : i + 2]) for half in (low, high))) for i in pairs
        ]
        owners = [[(owners[i] + owners[i : i + 2][-1])[lane] for lane in low] for i in pairs]
    floats, lanes = [to_float(builder, v) for v in vectors], list(chain(*owners))
    places = (divmod(lanes.index(index), LANES) for index in range(count))
    return [builder.extract_element(floats[vector], I32(lane)) for vector, lane in places]


def _store(builder: Any, values: list[Any], targets: list[Any], start: Any) -> None:
    """Add the values to their targets, or set them if `start` is 0.

    A target may appear twice, so all of them are read before any is written.
    """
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


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _bytes(matrix: Matrix) -> int:
    return matrix.context.get_abi_sizeof(matrix.item)


def _prefetch(builder: Any, matrix: Matrix, row: Any, byte: Any) -> None:
    """A prefetch never faults, so it may point past the end of the matrix."""
    address = builder.gep(matrix.row_start(row, I8), [byte])
    read, second_level, data = I32(0), I32(2), I32(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, second_level, data)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
