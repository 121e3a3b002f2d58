"""Kernels for attention: rotary positions, storing keys and values, and reading them."""

import math

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from .cpu_codegen import larger, put
from .cpu_compile import kernel
from .cpu_product import mix, multiply
from .cpu_rows import exp, share

MASKED = float32(-1e30)  # the score of a hidden slot
NEGLIGIBLE = float32(-60)  # further below the top score, weights would become slow subnormals


@kernel
def rotation_angles(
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
def rotate_pairs(task: int, tasks: int, x: Array, cos: Array, sin: Array, out: Array) -> None:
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
def store_slots(task: int, tasks: int, part: Array, slots: Array, new: Array) -> None:
    prompts, heads, tokens, width = new.shape
    for unit in share(task, tasks, prompts * heads):
        p, h = unit // heads, unit % heads
        for t in range(tokens):
            slot = slots[p, t]
            if not 0 <= slot < part.shape[2]:
                raise IndexError("a slot is outside the KV buffer")
            for i in range(width):
                put((part[p, h], slot, i, new[p, h, t, i]))


@kernel
def visible_end(visible: Array) -> int:
    """One more than the last visible slot, or 0 if there is none."""
    end = np.int32(0)
    for slot in range(len(visible)):
        end = max(end, np.int32((slot + 1) * visible[slot]))
    return int(end)


@kernel
def softmax(scores: Array, visible: Array, factor: float32) -> None:
    """Works in place. The sum stops at the row's own last slot, so it is the same in any batch."""
    end = visible_end(visible)
    top, total = MASKED, float32(0)
    for slot in range(end):
        score = scores[slot] * factor
        scores[slot] = score = score if visible[slot] else MASKED
        top = larger((top, score))
    for slot in range(end):
        gap = scores[slot] - top
        scores[slot] = weight = float32(0) if gap < NEGLIGIBLE else exp(gap)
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
