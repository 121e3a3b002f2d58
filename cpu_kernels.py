"""The network's operators for the CPU. All arithmetic is float32, whatever the weights' type.

A kernel is called once for each of its `tasks`, on any thread, and does that task's share.
"""

import math

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from .cpu_native import kernel
from .cpu_simd import LANES, TILE_COLUMNS, TILE_ROWS, dot_tiles, item, mix_tile, put

DEPTH_BYTES = 2048  # of each input row, so that a tile's rows stay in the first-level cache
BLOCK_BYTES = 320 * 1024  # of the input, so that it stays in the second-level cache
BLOCK_COLUMNS = 16
PREFETCH_BYTES = 2048
ROUNDED_LIMIT = float32(2**31 // (128 * DEPTH_BYTES // 2))  # so that no 32-bit sum overflows
HIDDEN = float32(-1e30)  # a masked score; finite, because the kernels assume no infinities


@kernel
def share(task: int, tasks: int, count: int) -> range:
    return range(count * task // tasks, count * (task + 1) // tasks)


@kernel
def exp(x: float32) -> float32:
    """Within 2 units of the last place, and unlike the C library's it vectorises."""
    x = min(max(x, float32(-80)), float32(80))
    twos = np.floor(x * float32(1.442695041) + float32(0.5))
    rest = x - twos * float32(0.693147181)
    series = float32(1 / 720) + rest * float32(1 / 5040)
    series = float32(1 / 24) + rest * (float32(1 / 120) + rest * series)
    series = float32(1 / 2) + rest * (float32(1 / 6) + rest * series)
    series = float32(1) + rest * (float32(1) + rest * series)
    return series * np.int32((np.int32(twos) + 127) << 23).view(float32)


@kernel
def multiply(x: Array, weight: Array, out: Array, first: int, last: int) -> None:
    """out[:, first:last] = x @ weight[first:last].T, reading the weights where they lie."""
    rows, depth = x.shape
    lanes, stride = LANES * 4 // x.itemsize, DEPTH_BYTES // x.itemsize
    whole = depth - depth % lanes
    height = max(8, BLOCK_BYTES // (TILE_ROWS * depth * x.itemsize)) * TILE_ROWS
    # A tile's columns lie far apart, because memory is fastest read as a few long streams.
    gap = (last - first + TILE_COLUMNS - 1) // TILE_COLUMNS
    own = weight[:last]
    for top in range(0, rows, height):
        bottom = min(top + height, rows)
        tiles = (bottom - top + TILE_ROWS - 1) // TILE_ROWS
        if tiles > 1:  # they share a block of weights, and fetch the next block between them
            width = max(BLOCK_COLUMNS // TILE_COLUMNS, 4096 // own.strides[0])
            lead = PREFETCH_BYTES + width * own.strides[0]
        else:
            width, lead = max(gap, 1) if depth <= stride else 1, PREFETCH_BYTES
        pace = (lanes * own.itemsize + tiles - 1) // tiles
        for left in range(first, first + gap, width):
            right, ahead = min(left + width, first + gap), left * own.strides[0] + lead
            for start in range(0, max(whole, 1), stride):
                stop = min(start + stride, whole)
                for row in range(top, bottom, TILE_ROWS):
                    dot_tiles((x, own, out, row, left, right, gap, start, stop, ahead, pace))
                    ahead += (right - left) * ((stop - start) // lanes) * pace
    for k in range(whole, depth):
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
    """Whole cache lines of the output, so that no two threads write to one."""
    lines = (columns + 15) // 16
    return lines * task // tasks * 16, min(lines * (task + 1) // tasks * 16, columns)


@kernel
def linear(task: int, tasks: int, x: Array, weight: Array, out: Array) -> None:
    first, last = column_share(task, tasks, len(weight))
    multiply(x, weight, out, first, last)


@kernel
def round_rows(task: int, tasks: int, x: Array, out: Array, scales: Array) -> None:
    """x as 16-bit integers times one scale a row."""
    width = x.shape[1]
    for row in share(task, tasks, len(x)):
        largest = float32(1e-30)
        for i in range(width):
            largest = max(largest, abs(x[row, i]))
        scales[row] = largest / ROUNDED_LIMIT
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


@kernel
def embed(task: int, tasks: int, ids: Array, table: Array, scales: Array, out: Array) -> None:
    for row in share(task, tasks, len(ids)):
        if not 0 <= ids[row] < len(table):
            raise IndexError("a token id is outside the embedding")
        scale = scales[ids[row]] if len(scales) else float32(1)
        for i in range(table.shape[1]):
            out[row, i] = scale * item((table, ids[row], i))


@kernel
def rms_norm(task: int, tasks: int, x: Array, weight: Array, eps: float32, out: Array) -> None:
    width = len(weight)
    for row in share(task, tasks, len(x)):
        squares = float32(0)
        for i in range(width):
            squares += x[row, i] * x[row, i]
        scale = float32(1) / np.sqrt(squares / float32(width) + eps)
        for i in range(width):
            out[row, i] = x[row, i] * scale * weight[i]


@kernel
def add(task: int, tasks: int, a: Array, b: Array, out: Array) -> None:
    for row in share(task, tasks, len(out)):
        for i in range(out.shape[1]):
            out[row, i] = a[row, i] + b[row, i]


@kernel
def scale(task: int, tasks: int, x: Array, factor: float32, out: Array) -> None:
    for row in share(task, tasks, len(out)):
        for i in range(out.shape[1]):
            out[row, i] = x[row, i] * factor


@kernel
def swiglu(task: int, tasks: int, gate: Array, up: Array, out: Array) -> None:
    for row in share(task, tasks, len(out)):
        for i in range(out.shape[1]):
            out[row, i] = up[row, i] * gate[row, i] / (float32(1) + exp(-gate[row, i]))


@kernel
def rotation_at(
    task: int,
    tasks: int,
    positions: Array,
    frequencies: Array,
    magnitude: float32,
    cos: Array,
    sin: Array,
) -> None:
    for row in share(task, tasks, len(positions)):
        for i in range(len(frequencies)):
            angle = float32(positions[row]) * frequencies[i]
            cos[row, i] = magnitude * math.cos(angle)
            sin[row, i] = magnitude * math.sin(angle)


@kernel
def rotate(task: int, tasks: int, x: Array, cos: Array, sin: Array, out: Array) -> None:
    prompts, heads, tokens, width = x.shape
    half = width // 2
    for unit in share(task, tasks, prompts * heads):
        p, h = unit // heads, unit % heads
        for t in range(tokens):
            first, second = x[p, h, t, :half], x[p, h, t, half:]
            first_out, second_out = out[p, h, t, :half], out[p, h, t, half:]
            for i in range(half):
                first_out[i] = first[i] * cos[p, t, i] - second[i] * sin[p, t, i]
            for i in range(half):
                second_out[i] = second[i] * cos[p, t, i] + first[i] * sin[p, t, i]


@kernel
def store(task: int, tasks: int, part: Array, slots: Array, new: Array) -> None:
    prompts, heads, tokens, width = new.shape
    for unit in share(task, tasks, prompts * heads):
        p, h = unit // heads, unit % heads
        for t in range(tokens):
            slot = slots[p, t]
            for i in range(width):
                put((part[p, h], slot, i, new[p, h, t, i]))


@kernel
def visible_end(visible: Array) -> int:
    end = np.int32(0)
    for slot in range(len(visible)):
        end = max(end, np.int32((slot + 1) * visible[slot]))
    return int(end)


@kernel
def softmax(scores: Array, visible: Array, factor: float32) -> None:
    """In place. The sum stops at the row's own last slot, so it is the same in any batch."""
    end = visible_end(visible)
    top, total = HIDDEN, float32(0)
    for slot in range(end):
        score = scores[slot] * factor
        scores[slot] = score = score if visible[slot] else HIDDEN
        top = max(top, score)
    for slot in range(end):
        gap = scores[slot] - top
        scores[slot] = weight = exp(gap) if gap > float32(-60) else float32(0)
        total += weight
    for slot in range(len(visible)):
        scores[slot] = scores[slot] * (float32(1) / total) if slot < end else float32(0)


@kernel
def attend(
    task: int,
    tasks: int,
    query: Array,  # [prompts, KV heads, group * tokens, width]
    keys: Array,  # [prompts, KV heads, slots, width]
    values: Array,
    visible: Array,  # [prompts, tokens, slots]
    factor: float32,
    scores: Array,  # scratch: [tasks, block, slots]
    mixed: Array,  # scratch: [tasks, block, width]
    out: Array,  # [prompts, tokens, heads, width]
) -> None:
    """All the beams and grouped heads of a prompt read its keys and values together, once."""
    prompts, kv_heads, rows, _ = query.shape
    tokens, block = visible.shape[1], scores.shape[1]
    blocks = (rows + block - 1) // block
    for unit in range(task, prompts * kv_heads * blocks, tasks):
        p, h, top = unit // blocks // kv_heads, unit // blocks % kv_heads, unit % blocks * block
        count, end = min(block, rows - top), 0
        for row in range(count):
            end = max(end, visible_end(visible[p, (top + row) % tokens]))
        multiply(query[p, h, top : top + count], keys[p, h, :end], scores[task], 0, end)
        for row in range(count):
            softmax(scores[task, row], visible[p, (top + row) % tokens, :end], factor)
        mix(scores[task, :count], values[p, h, :end], mixed[task])
        for row in range(count):
            head, token = (h * rows + top + row) // tokens, (top + row) % tokens
            for i in range(out.shape[3]):
                out[p, token, head, i] = mixed[task, row, i]
