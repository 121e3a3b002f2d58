"""CPU kernels for the small operators on [batch, tokens, heads, width]."""

from numpy import ndarray as Array

from ..cpu_compile import kernel
from ..cpu_product import linear, mix
from ..cpu_rows import head_row, share, share_of_heads, times_sigmoid


@kernel
def even_then_odd(task: int, tasks: int, x: Array, out: Array) -> None:
    half = x.shape[3] // 2
    for number in share_of_heads(task, tasks, out):
        pairs, halves = head_row(x, number), head_row(out, number)
        for i in range(half):
            halves[i], halves[half + i] = pairs[2 * i], pairs[2 * i + 1]


@kernel
def sigmoid_gate(task: int, tasks: int, x: Array, logits: Array, out: Array) -> None:
    for number in share_of_heads(task, tasks, out):
        values, gates, gated = head_row(x, number), head_row(logits, number), head_row(out, number)
        for i in range(len(values)):
            gated[i] = times_sigmoid(values[i], gates[i])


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
