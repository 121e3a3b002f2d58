"""Matrix products, cut into blocks that fit the caches and tiles that fit the registers."""

import math

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from .cpu_codegen import item, larger
from .cpu_compile import kernel
from .cpu_rows import share
from .cpu_simd import CACHE_LINE, LANES, TILE_COLUMNS, TILE_ROWS, dot_tiles, mix_tile

DEPTH_BYTES = 2048  # of each input row at a time, so that a tile's rows stay in the L1 cache
BLOCK_BYTES = 320 * 1024  # of the input at a time, so that it stays in the L2 cache
BLOCK_COLUMNS = 16  # of the result at a time, whose weights all the rows use in turn
PAGE_BYTES = 4096
PREFETCH_BYTES = 32 * LANES * 4  # the weights are fetched 32 vectors ahead of their use
COLUMNS_IN_LINE = CACHE_LINE // 4
# The largest rounded activation with which no 32-bit sum over DEPTH_BYTES can overflow.
ROUNDED_LIMIT = float32(2**31 // (128 * DEPTH_BYTES // 2))


@kernel
def multiply(x: Array, weight: Array, out: Array, first: int, last: int) -> None:
    """out[:, first:last] = x @ weight[first:last].T, reading the weights where they lie."""
    rows, depth = x.shape
    lanes, block_depth = LANES * 4 // x.itemsize, DEPTH_BYTES // x.itemsize
    vector_depth = depth - depth % lanes
    block_rows = max(8, BLOCK_BYTES // (TILE_ROWS * depth * x.itemsize)) * TILE_ROWS
    # A tile's columns lie `gap` apart, because memory is fastest read as a few long streams.
    gap = (last - first + TILE_COLUMNS - 1) // TILE_COLUMNS
    own, row_bytes = weight[:last], weight.strides[0]
    for top in range(0, rows, block_rows):
        bottom = min(top + block_rows, rows)
        tiles_down = (bottom - top + TILE_ROWS - 1) // TILE_ROWS
        if tiles_down > 1:  # they use the same weights, and each prefetches part of the next ones
            tiles_across = max(BLOCK_COLUMNS // TILE_COLUMNS, PAGE_BYTES // row_bytes)
            lead = PREFETCH_BYTES + tiles_across * row_bytes
        else:  # each weight is used once, so they are read in the order in which they lie
            tiles_across = max(gap, 1) if depth <= block_depth else 1
            lead = PREFETCH_BYTES
        pace = (lanes * own.itemsize + tiles_down - 1) // tiles_down
        for left in range(first, first + gap, tiles_across):
            right, ahead = min(left + tiles_across, first + gap), left * row_bytes + lead
            for start in range(0, max(vector_depth, 1), block_depth):
                stop = min(start + block_depth, vector_depth)
                for row in range(top, bottom, TILE_ROWS):
                    dot_tiles((x, own, out, row, left, right, gap, start, stop, ahead, pace))
                    ahead += (right - left) * ((stop - start) // lanes) * pace
    for k in range(vector_depth, depth):  # what is left fills no vector
        for row in range(rows):
            for column in range(first, last):
                out[row, column] += x[row, k] * item((weight, column, k))


@kernel
def mix(shares: Array, values: Array, out: Array) -> None:
    """out = shares[:, :len(values)] @ values."""
    slots, width = values.shape
    for row in range(0, len(shares), TILE_ROWS if width >= LANES else 1):
        for column in range(0, width, TILE_COLUMNS * LANES if width >= LANES else 1):
            if width >= LANES:
                mix_tile((shares, values, out, row, column))
            else:
                out[row, column] = 0
                for slot in range(slots):
                    out[row, column] += shares[row, slot] * item((values, slot, column))


@kernel
def column_share(task: int, tasks: int, columns: int) -> tuple[int, int]:
    """A task's columns fill whole cache lines of the result, so that threads share none."""
    lines = (columns + COLUMNS_IN_LINE - 1) // COLUMNS_IN_LINE
    first, last = lines * task // tasks, lines * (task + 1) // tasks
    return first * COLUMNS_IN_LINE, min(last * COLUMNS_IN_LINE, columns)


@kernel
def linear(task: int, tasks: int, x: Array, weight: Array, out: Array) -> None:
    first, last = column_share(task, tasks, len(weight))
    multiply(x, weight, out, first, last)


@kernel
def round_activations(task: int, tasks: int, x: Array, out: Array, scales: Array) -> None:
    """Write x as 16-bit integers times one scale a row. Only the scale can hold a NaN."""
    width = x.shape[1]
    for row in share(task, tasks, len(x)):
        largest, total = float32(1e-30), float32(0)
        for i in range(width):
            largest = larger((largest, abs(x[row, i])))
            total += abs(x[row, i])
        scales[row] = total if math.isnan(total) else largest / ROUNDED_LIMIT
        factor = ROUNDED_LIMIT / largest
        for i in range(width):
            out[row, i] = np.int32(np.rint(x[row, i] * factor))


@kernel
def linear_int8(
    task: int, tasks: int, x: Array, x_scales: Array, weight: Array, scales: Array, out: Array
) -> None:
    first, last = column_share(task, tasks, len(weight))
    multiply(x, weight, out, first, last)
    for row in range(len(x)):
        x_scale = x_scales[row]
        for column in range(np.uint64(first), np.uint64(last)):  # unsigned, so that it vectorises
            out[row, column] *= x_scale * scales[column]
