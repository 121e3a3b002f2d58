"""The form of each general operator: it checks the arguments, or refuses them, and emits kernels.

A form takes the tape, and then the operator's own arguments. `FORMS`, at the end, lists them all.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, int8, int64
from torch.nn import functional as F

from .cpu_attention import attend, rotate_pairs, rotation_angles, store_slots
from .cpu_compile import Kernel, Operand
from .cpu_product import COLUMNS_IN_LINE, linear, linear_int8, round_activations
from .cpu_rows import add, concatenate, embed, gate_by_silu, layer_norm, rms_norm, scale, silu
from .cpu_tape import FLOATS, Forms, Tape, broadcast, expect, require, rows, view
from .decoder_kv_buffer import store
from .operators_int8 import int8_embedding, int8_linear
from .RotaryPositionalEmbedding import Rotation, rotate, rotation_at
from .SwiGLU import swiglu

CACHED = torch.float32, torch.float16  # the types of stored keys and values
QUERY_BLOCK = 20  # queries that read a head's keys together
ANGLE_COST = 64  # a sine and a cosine, in items of plain work


def by_rows(tape: Tape, kernel: Kernel, shape: Sequence[int], *operands: Operand) -> Tensor:
    """Emit a kernel that works row by row. Its last operand is the result, of this shape."""
    out = tape.empty(*shape)
    tape.emit(kernel, tape.tasks(math.prod(shape[:-1]), out.numel()), *operands, rows(out))
    return out


def by_heads(tape: Tape, kernel: Kernel, width: int, *inputs: Tensor) -> Tensor:
    """The same for [batch, tokens, heads, width], whose rows need not be evenly spaced."""
    leading = inputs[0].shape[:-1]
    require(len(leading) in (2, 3), f"{len(leading) + 1} axes")
    for x in inputs:
        expect(x, (*leading, None))
    out = tape.empty(*leading, width)
    operands = [x if x.ndim == 4 else x[:, :, None] for x in (*inputs, out)]
    tape.emit(kernel, tape.tasks(math.prod(leading), out.numel()), *operands)
    return out


def int8_inputs(tape: Tape, x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of `x` as an int8 product reads them: 16-bit integers, and a scale for each row."""
    rounded, scales = tape.empty(*x.shape, dtype=torch.int16), tape.empty(len(x))
    tape.emit(round_activations, tape.tasks(len(x), x.numel()), x, rounded, scales)
    return rounded, scales


def _unchanged(tape: Tape, x: Tensor, *_: Any, **__: Any) -> Tensor:
    """For operators that change no value, whatever their arguments."""
    return x


def _to(tape: Tape, x: Tensor, *target: Any, **options: Any) -> Tensor:
    return _type_as(tape, x, torch.empty(0, dtype=x.dtype, device="cpu").to(*target, **options))


def _type_as(tape: Tape, x: Tensor, other: Tensor) -> Tensor:
    """Activations stay float32, also where the network would round them to 16 bits."""
    same = other.dtype == x.dtype
    require(other.is_cpu and (same or other.dtype in FLOATS), f"{other.dtype} on {other.device}")
    return x if same else tape.float32(x)


def _embedding(
    tape: Tape,
    ids: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,  # this and the last two affect only gradients
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    require(max_norm is None, "max_norm")
    expect(weight, (None, None), *FLOATS)
    return _look_up(tape, ids, weight, torch.empty(0, dtype=torch.float32, device="cpu"))


def _int8_embedding(tape: Tape, ids: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    expect(weight, (None, None), int8)
    return _look_up(tape, ids, weight, _vector(tape, scales, len(weight)))


def _look_up(tape: Tape, ids: Tensor, table: Tensor, scales: Tensor) -> Tensor:
    require(ids.dtype == int64, f"{ids.dtype} ids")
    return by_rows(tape, embed, (*ids.shape, table.shape[1]), view(ids, -1), table, scales)


def _vector(tape: Tape, vector: Tensor | None, length: int) -> Tensor:
    require(vector is not None, "no weight or bias")
    assert vector is not None
    expect(vector, (length,), *FLOATS)
    return tape.float32(vector)


def _linear(tape: Tape, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    inputs = rows(x)
    expect(weight, (None, inputs.shape[1]), *FLOATS)
    out = _product(tape, linear, x, weight, inputs, weight)
    return out if bias is None else _add(tape, out, _vector(tape, bias, len(weight)))


def _int8_linear(tape: Tape, x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    inputs = int8_inputs(tape, rows(x))
    expect(weight, (None, x.shape[-1]), int8)
    scales = _vector(tape, scales, len(weight))
    return _product(tape, linear_int8, x, weight, *inputs, weight, scales)


def _product(tape: Tape, kernel: Kernel, x: Tensor, weight: Tensor, *operands: Tensor) -> Tensor:
    out = tape.empty(*x.shape[:-1], len(weight))
    units = math.ceil(len(weight) / COLUMNS_IN_LINE)
    tasks = tape.product_tasks(units, weight.numel(), math.prod(x.shape[:-1]))
    tape.emit(kernel, tasks, *operands, rows(out))
    return out


def _rms_norm(
    tape: Tape, x: Tensor, shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return _norm(tape, rms_norm, x, shape, eps, weight)


def _layer_norm(
    tape: Tape,
    x: Tensor,
    shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _norm(tape, layer_norm, x, shape, eps, weight, bias)


def _norm(
    tape: Tape, kernel: Kernel, x: Tensor, shape: Any, eps: Any, *weights: Tensor | None
) -> Tensor:
    require(tuple(shape) == x.shape[-1:], f"the normalized shape {shape}")
    require(isinstance(eps, int | float), f"eps={eps}")
    vectors = [_vector(tape, weight, x.shape[-1]) for weight in weights]
    return by_rows(tape, kernel, x.shape, rows(x), *vectors, float(eps))


def _add(tape: Tape, a: Tensor, b: Tensor) -> Tensor:
    require(isinstance(b, Tensor), "a number")
    return by_rows(tape, add, a.shape, rows(a), rows(broadcast(b, a.shape)))


def _mul(tape: Tape, x: Tensor, factor: float) -> Tensor:
    require(isinstance(factor, int | float), "two tensors")
    return by_rows(tape, scale, x.shape, rows(x), float(factor))


def _silu(tape: Tape, x: Tensor, inplace: bool = False) -> Tensor:
    require(not inplace, "inplace=True")
    return by_rows(tape, silu, x.shape, rows(x))


def _swiglu(tape: Tape, gate: Tensor, up: Tensor) -> Tensor:
    return by_rows(tape, gate_by_silu, gate.shape, rows(gate), rows(broadcast(up, gate.shape)))


def _cat(tape: Tape, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    require(len(parts) == 2 and dim in (-1, parts[0].ndim - 1), f"{len(parts)} parts on axis {dim}")
    return by_heads(tape, concatenate, sum(part.shape[-1] for part in parts), *parts)


def _rotation_at(
    tape: Tape, positions: Tensor, frequencies: Tensor, magnitude: float = 1.0
) -> Rotation:
    require(isinstance(magnitude, int | float), "a tensor as its magnitude")
    shape = *expect(positions, (None, None), int64), *expect(frequencies, (None,))
    cos, sin = tape.empty(*shape), tape.empty(*shape)
    tasks = tape.tasks(positions.numel(), cos.numel() * ANGLE_COST)
    inputs = view(positions, -1), frequencies, float(magnitude)
    tape.emit(rotation_angles, tasks, *inputs, rows(cos), rows(sin))
    return cos[:, None], sin[:, None]


def _rotate(tape: Tape, x: Tensor, rotation: Rotation) -> Tensor:
    prompts, heads, tokens, width = expect(x, (None,) * 4)
    require(width % 2 == 0, "an odd width")
    cos, sin = (broadcast(part, (prompts, 1, tokens, width // 2))[:, 0] for part in rotation)
    out = tape.empty(*x.shape)
    tape.emit(rotate_pairs, tape.tasks(prompts * heads, x.numel()), x, cos, sin, out)
    return out


def _store(tape: Tape, part: Tensor, slots: Tensor, new: Tensor) -> Tensor:
    prompts, heads, tokens, width = expect(new, (None,) * 4)
    expect(part, (prompts, heads, None, width), *CACHED)
    expect(slots, (prompts, tokens), int64)
    tape.emit_store(store_slots, tape.tasks(prompts * heads, new.numel()), part, slots, new)
    return part  # attention reads float16 as it is


def _attention(
    tape: Tape,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,  # decoding never drops anything
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    require(attn_mask is not None and not is_causal, "no mask, or is_causal=True")
    assert attn_mask is not None
    prompts, heads, tokens, width = expect(query, (None,) * 4)
    _, kv_heads, slots, _ = expect(key, (prompts, None, None, width), *CACHED)
    value_width = expect(value, (prompts, kv_heads, slots, None), key.dtype)[3]
    shared = kv_heads == 1 or (enable_gqa and kv_heads > 0 and heads % kv_heads == 0)
    require(shared or heads == kv_heads, f"{heads} query heads and {kv_heads} key heads")
    visible = broadcast(attn_mask, (prompts, 1, tokens, slots), torch.bool)[:, 0]

    grouped = view(query, prompts, kv_heads, -1, width)
    block = min(QUERY_BLOCK, grouped.shape[2])
    units = prompts * kv_heads * math.ceil(grouped.shape[2] / block)
    tasks = tape.tasks(units, query.numel() * slots)
    scratch = tape.empty(tasks, block, slots), tape.empty(tasks, block, value_width)
    out = tape.empty(prompts, tokens, heads * value_width).unflatten(2, (heads, value_width))
    factor = float(width**-0.5 if scale is None else scale)
    tape.emit(attend, tasks, grouped, key, value, visible, factor, *scratch, out)
    return out.transpose(1, 2)


FORMS: Forms = {
    Tensor.contiguous: _unchanged,
    Tensor.requires_grad_: _unchanged,
    Tensor.float: Tape.float32,
    Tensor.to: _to,
    Tensor.type_as: _type_as,
    Tensor.add: _add,
    Tensor.mul: _mul,
    torch.cat: _cat,
    F.embedding: _embedding,
    F.linear: _linear,
    F.rms_norm: _rms_norm,
    F.layer_norm: _layer_norm,
    F.silu: _silu,
    F.scaled_dot_product_attention: _attention,
    int8_embedding: _int8_embedding,
    int8_linear: _int8_linear,
    swiglu: _swiglu,
    rotation_at: _rotation_at,
    rotate: _rotate,
    store: _store,
}
