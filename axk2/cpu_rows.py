"""CPU kernels for the small operators. Their grids are [batch, tokens, heads, width]."""

import numpy as np
from numpy import float32
from numpy import ndarray as Array

from ..cpu_kernels import exp, linear, mix, share
from ..cpu_native import kernel


@kernel
def cell(grid: Array, number: int) -> Array:
    _, tokens, heads, _ = grid.shape
    return grid[number // heads // tokens, number // heads % tokens, number % heads]


@kernel
def cells(task: int, tasks: int, grid: Array) -> range:
    return share(task, tasks, grid.shape[0] * grid.shape[1] * grid.shape[2])


@kernel
def join(task: int, tasks: int, first: Array, second: Array, out: Array) -> None:
    for number in cells(task, tasks, out):
        a, b, both = cell(first, number), cell(second, number), cell(out, number)
        rest = both[len(a) :]
        for i in range(len(a)):
            both[i] = a[i]
        for i in range(len(b)):
            rest[i] = b[i]


@kernel
def even_then_odd(task: int, tasks: int, x: Array, out: Array) -> None:
    half = x.shape[3] // 2
    for number in cells(task, tasks, out):
        pairs, halves = cell(x, number), cell(out, number)
        for i in range(half):
            halves[i], halves[half + i] = pairs[2 * i], pairs[2 * i + 1]


@kernel
def sigmoid_gate(task: int, tasks: int, x: Array, logits: Array, out: Array) -> None:
    for number in cells(task, tasks, out):
        values, gates, gated = cell(x, number), cell(logits, number), cell(out, number)
        for i in range(len(values)):
            gated[i] = values[i] / (float32(1) + exp(-gates[i]))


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
def per_head(task: int, tasks: int, x: Array, matrices: Array, out: Array) -> None:
    """x [rows, heads, a] times matrices [heads, a, b]."""
    for head in share(task, tasks, len(matrices)):
        mix(x[:, head], matrices[head], out[:, head])


@kernel
def per_head_transposed(task: int, tasks: int, x: Array, matrices: Array, out: Array) -> None:
    """The same, for matrices that lie as [heads, b, a]."""
    for head in share(task, tasks, len(matrices)):
        linear(0, 1, x[:, head], matrices[head], out[:, head])
