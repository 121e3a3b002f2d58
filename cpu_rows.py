"""Kernels that work on one row at a time. All arithmetic is float32, whatever the weights' type.

A kernel is called once for each of its `tasks`, on any thread, and does that task's share.
"""

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from .cpu_codegen import item
from .cpu_compile import kernel

LARGEST_EXPONENT = float32(80)


@kernel
def share(task: int, tasks: int, count: int) -> range:
    return range(count * task // tasks, count * (task + 1) // tasks)


@kernel
def exp(x: float32) -> float32:
    """A power of two times a short series. Unlike the C library's `exp`, it vectorises."""
    x = LARGEST_EXPONENT if x > LARGEST_EXPONENT else x  # written so that a NaN stays a NaN
    x = -LARGEST_EXPONENT if x < -LARGEST_EXPONENT else x
    twos = np.floor(x * float32(1.442695041) + float32(0.5))
    rest = x - twos * float32(0.693147181)
    series = float32(1 / 720) + rest * float32(1 / 5040)
    series = float32(1 / 24) + rest * (float32(1 / 120) + rest * series)
    series = float32(1 / 2) + rest * (float32(1 / 6) + rest * series)
    series = float32(1) + rest * (float32(1) + rest * series)
    return series * np.int32((np.int32(twos) + 127) << 23).view(float32)


@kernel
def times_sigmoid(x: float32, logit: float32) -> float32:
    return x / (float32(1) + exp(-logit))


@kernel
def embed(task: int, tasks: int, ids: Array, table: Array, scales: Array, out: Array) -> None:
    """`scales` is empty unless the table is int8."""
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
def layer_norm(
    task: int, tasks: int, x: Array, weight: Array, bias: Array, eps: float32, out: Array
) -> None:
    width = len(weight)
    for row in share(task, tasks, len(x)):
        mean, variance = float32(0), float32(0)
        for i in range(width):
            mean += x[row, i] / float32(width)
        for i in range(width):
            variance += (x[row, i] - mean) * (x[row, i] - mean) / float32(width)
        scale = float32(1) / np.sqrt(variance + eps)
        for i in range(width):
            out[row, i] = (x[row, i] - mean) * scale * weight[i] + bias[i]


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
def silu(task: int, tasks: int, x: Array, out: Array) -> None:
    for row in share(task, tasks, len(out)):
        for i in range(out.shape[1]):
            out[row, i] = times_sigmoid(x[row, i], x[row, i])


@kernel
def gate_by_silu(task: int, tasks: int, gate: Array, up: Array, out: Array) -> None:
    for row in share(task, tasks, len(out)):
        for i in range(out.shape[1]):
            out[row, i] = times_sigmoid(up[row, i] * gate[row, i], gate[row, i])


@kernel
def share_of_heads(task: int, tasks: int, x: Array) -> range:
    """This task's rows of x [batch, tokens, heads, width], numbered for `head_row`."""
    return share(task, tasks, x.shape[0] * x.shape[1] * x.shape[2])


@kernel
def head_row(x: Array, number: int) -> Array:
    _, tokens, heads, _ = x.shape
    return x[number // heads // tokens, number // heads % tokens, number % heads]


@kernel
def concatenate(task: int, tasks: int, first: Array, second: Array, out: Array) -> None:
    for number in share_of_heads(task, tasks, out):
        a, b, both = head_row(first, number), head_row(second, number), head_row(out, number)
        rest = both[len(a) :]
        for i in range(len(a)):
            both[i] = a[i]
        for i in range(len(b)):
            rest[i] = b[i]
