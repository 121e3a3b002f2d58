"""How the tape records A.X-K2's operators as CPU kernels. Importing this file registers them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..cpu_kernels import round_rows
from ..cpu_tape import FAST_FORMS, Tape, fast_form, require, rows, view
from ..SwiGLU import swiglu
from . import cpu_attention, cpu_experts, cpu_rows
from .attention import per_head
from .cache import store_positions
from .experts import Stack, run_experts
from .indexer import Index
from .layers import Activation, sigmoid_gate
from .mask import AttentionMask
from .rope import even_then_odd
from .router import Routing, route
from .sparse import sparse_attention

TASK_PRODUCTS = 2**18  # the fewest that are worth a task
INDEX_ROWS = 80  # indexer heads of as many tokens as meet a stretch of keys at once
INDEX_STRETCH = 128
FORMS = FAST_FORMS


def _empty(tape: Tape, *shape: int) -> Tensor:
    """If it has heads, without the gaps between rows that would keep a view from merging them."""
    return tape.empty(math.prod(shape)).view(shape) if len(shape) == 4 else tape.empty(*shape)


def _by_cells(tape: Tape, kernel: Any, width: int, *inputs: Tensor) -> Tensor:
    """Emit a kernel over grids. Unlike rows, they may be slices of each head."""
    require(all(x.ndim in (3, 4) and x.dtype == torch.float32 for x in inputs), "this shape")
    out = _empty(tape, *inputs[0].shape[:-1], width)
    grids = [x if x.ndim == 4 else x[:, :, None] for x in (*inputs, out)]
    tape.emit(kernel, tape.tasks(out.numel() // width, out.numel()), *grids)
    return out


@fast_form(torch.cat)
def _cat(tape: Tape, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    require(len(parts) == 2 and dim == -1, "this kind of concatenation")
    return _by_cells(tape, cpu_rows.join, sum(part.shape[-1] for part in parts), *parts)


@fast_form(even_then_odd)
def _even_then_odd(tape: Tape, x: Tensor) -> Tensor:
    return _by_cells(tape, cpu_rows.even_then_odd, x.shape[-1], x)


@fast_form(sigmoid_gate)
def _sigmoid_gate(tape: Tape, x: Tensor, logits: Tensor) -> Tensor:
    return _by_cells(tape, cpu_rows.sigmoid_gate, x.shape[-1], x, logits)


@fast_form(F.silu)
def _silu(tape: Tape, x: Tensor, inplace: bool = False) -> Tensor:
    require(not inplace, "SiLU in place")
    return _sigmoid_gate(tape, x, x)


@fast_form(F.layer_norm)
def _layer_norm(
    tape: Tape, x: Tensor, shape: Any, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    require(weight is not None and bias is not None and len(shape) == 1, "this kind of norm")
    return tape.by_rows(cpu_rows.layer_norm, x, rows(x), weight.float(), bias.float(), float(eps))


def _heads(x: Tensor) -> Tensor:
    return view(x, x.shape[0] * x.shape[1], *x.shape[2:])


@fast_form(per_head)
def _per_head(tape: Tape, x: Tensor, matrices: Tensor) -> Tensor:
    out = _empty(tape, *x.shape[:3], matrices.shape[2])
    tasks = tape.tasks(len(matrices), matrices.numel() * max(8, len(_heads(x))), TASK_PRODUCTS)
    if matrices.stride(2) == 1:
        tape.emit(cpu_rows.per_head, tasks, _heads(x), matrices, _heads(out))
    else:
        tape.emit(cpu_rows.per_head_transposed, tasks, _heads(x), matrices.mT, _heads(out))
    return out


@fast_form(store_positions)
def _store_positions(tape: Tape, stored: Tensor, slots: Tensor, positions: Tensor) -> Tensor:
    tape.emit(cpu_attention.store_positions, 1, stored, slots, positions)
    return stored


@fast_form(sparse_attention)
def _sparse_attention(
    tape: Tape,
    query: Tensor,
    latents: Tensor,
    rank: int,
    index: Index | None,
    mask: AttentionMask,
    scale: float,
    dropout: float,
) -> Tensor:
    chosen = _choose(tape, index, mask)
    (count, heads, width), top_k = _heads(query).shape, chosen.shape[1] - 1
    units = count * max(1, heads // 8)  # each unit gathers for itself
    tasks = tape.tasks(units, query.numel() * top_k, TASK_PRODUCTS)
    everything = torch.ones(top_k, dtype=torch.bool)
    scratch = tape.empty(tasks, top_k, width), tape.empty(tasks, heads, top_k)
    out = _empty(tape, *query.shape[:3], rank)
    inputs = _heads(query), latents, chosen, float(scale), everything
    tape.emit(cpu_attention.attend_chosen, tasks, *inputs, *scratch, _heads(out))
    return out


def _choose(tape: Tape, index: Index | None, mask: AttentionMask) -> Tensor:
    visible: Any = mask.visible
    prompts, tokens, slots = visible.shape
    scores = tape.empty(prompts, tokens, slots)
    if index is not None:
        heads, width = index.queries.shape[2:]
        block = min(tokens, math.ceil(INDEX_ROWS / heads))
        stretches = math.ceil(slots / INDEX_STRETCH)
        tasks = tape.tasks(prompts * tokens * stretches, scores.numel() * heads * width)
        queries = view(index.queries, prompts, tokens * heads, width)
        products = tape.empty(tasks, block * heads, INDEX_STRETCH)
        inputs = queries, index.weights, index.keys, visible, index.top_k
        tape.emit(cpu_attention.score_keys, tasks, *inputs, products, scores)
    top_k = slots if index is None else index.top_k
    tasks = tape.tasks(prompts * tokens, scores.numel())
    scratch = tape.empty(tasks, slots, dtype=torch.int64)
    chosen = tape.empty(prompts * tokens, top_k + 1, dtype=torch.int64)
    tape.emit(cpu_attention.choose_keys, tasks, scores, visible, mask.positions, scratch, chosen)
    return chosen


@fast_form(route)
def _route(tape: Tape, logits: Tensor, bias: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
    tokens, experts = logits.shape
    groups, kept = routing.groups or 0, routing.kept_groups or 0
    # Such a choice would be among ties, and must fall as it does in `forward`.
    require(routing.experts * groups <= experts * kept, "more experts than the kept groups hold")
    tasks = tape.tasks(tokens, logits.numel() * routing.experts)
    chosen = tape.empty(tokens, routing.experts, dtype=torch.int64)
    shares, scratch = tape.empty(tokens, routing.experts), tape.empty(tasks, 3, experts)
    rule = groups, kept, int(routing.normalize), float(routing.factor)
    tape.emit(cpu_experts.route, tasks, logits, bias.float(), *rule, scratch, chosen, shares)
    return chosen, shares


@fast_form(run_experts)
def _run_experts(
    tape: Tape,
    x: Tensor,
    chosen: Tensor,
    shares: Tensor,
    gate_up: Stack,
    down: Stack,
    activation: Activation,
) -> Tensor:
    require(activation is swiglu, "this activation")
    experts, pairs = len(down.weights), chosen.numel()
    free, runs, places = (
        tape.empty(*shape, dtype=torch.int64)
        for shape in [(experts,), (min(experts, pairs), 3), chosen.shape]
    )
    tape.emit(cpu_experts.sort_pairs, 1, chosen, free, runs, places)
    inputs = tape.empty(pairs, x.shape[1])
    tape.emit(cpu_experts.spread, tape.tasks(len(x), inputs.numel()), x, places, inputs)
    hidden = FAST_FORMS[swiglu](tape, *_project(tape, inputs, runs, gate_up).chunk(2, dim=-1))
    outputs = _project(tape, hidden, runs, down)
    return tape.by_rows(cpu_experts.combine, x, outputs, places, shares)


def _project(tape: Tape, x: Tensor, runs: Tensor, stack: Stack) -> Tensor:
    weights, scales = stack
    _, columns, width = weights.shape
    out = tape.empty(len(x), columns)
    work = columns * width * max(8 * len(runs), len(x))
    tasks = tape.tasks(len(runs) * math.ceil(columns / 16), work, TASK_PRODUCTS)
    if scales is None:
        tape.emit(cpu_experts.project, tasks, x, runs, weights, out)
        return out
    rounded, x_scales = tape.empty(len(x), width, dtype=torch.int16), tape.empty(len(x))
    tape.emit(round_rows, tape.tasks(len(x), x.numel()), x, rounded, x_scales)
    tape.emit(cpu_experts.project_int8, tasks, rounded, x_scales, runs, weights, scales, out)
    return out
