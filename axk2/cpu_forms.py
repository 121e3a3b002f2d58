"""The forms of A.X-K2's own operators. The general ones are in the root's `cpu_forms.py`."""

import math

import torch
from torch import Tensor, int64

from ..cpu_forms import by_heads, by_rows, int8_inputs
from ..cpu_product import COLUMNS_IN_LINE
from ..cpu_tape import FLOATS, Forms, Tape, broadcast, expect, require, view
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

# The indexer multiplies this many rows of queries by a stretch of this many keys at a time.
INDEX_ROWS, INDEX_STRETCH = 80, 128
FEWEST_TASK_HEADS = 8  # each task gathers its own copy of the chosen latents


def _even_then_odd(tape: Tape, x: Tensor) -> Tensor:
    require(x.shape[-1] % 2 == 0, "an odd width")
    return by_heads(tape, cpu_rows.even_then_odd, x.shape[-1], x)


def _sigmoid_gate(tape: Tape, x: Tensor, logits: Tensor) -> Tensor:
    return by_heads(tape, cpu_rows.sigmoid_gate, x.shape[-1], x, broadcast(logits, x.shape))


def _all_tokens(x: Tensor) -> Tensor:
    """[batch, tokens, heads, width] as [batch * tokens, heads, width]."""
    return view(x, x.shape[0] * x.shape[1], *x.shape[2:])


def _per_head(tape: Tape, x: Tensor, matrices: Tensor) -> Tensor:
    batch, tokens, heads, width = expect(x, (None,) * 4)
    out = tape.empty(batch, tokens, heads, expect(matrices, (heads, width, None), *FLOATS)[2])
    tasks = tape.product_tasks(heads, matrices.numel(), batch * tokens)
    if matrices.stride(2) == 1:
        tape.emit(cpu_rows.per_head, tasks, _all_tokens(x), matrices, _all_tokens(out))
    else:
        kernel = cpu_rows.per_head_transposed
        tape.emit(kernel, tasks, _all_tokens(x), matrices.mT, _all_tokens(out))
    return out


def _store_positions(tape: Tape, stored: Tensor, slots: Tensor, positions: Tensor) -> Tensor:
    prompts, _ = expect(stored, (None, None), int64)
    expect(positions, expect(slots, (prompts, None), int64), int64)
    tape.emit_store(cpu_attention.store_positions, 1, stored, slots, positions)
    return stored


def _sparse_attention(
    tape: Tape,
    query: Tensor,
    latents: Tensor,
    rank: int,
    index: Index | None,
    mask: AttentionMask,
    scale: float,
    dropout: float,  # decoding never drops anything
) -> Tensor:
    prompts, tokens, heads, width = expect(query, (None,) * 4)
    slots = expect(latents, (prompts, None, width))[1]
    require(0 < rank <= width, f"rank {rank} and width {width}")
    require(mask.visible is not None and mask.real is None, "a mask that is not the search's")
    assert mask.visible is not None
    expect(mask.visible, (prompts, tokens, slots), torch.bool)
    expect(mask.positions, (prompts, slots), int64)

    chosen = _choose(tape, index, mask.visible, mask.positions)
    count, top_k = prompts * tokens, chosen.shape[1] - 1
    units = count * max(1, heads // FEWEST_TASK_HEADS)
    tasks = tape.product_tasks(units, count * top_k * width, heads)
    all_visible = torch.ones(top_k, dtype=torch.bool, device="cpu")
    scratch = tape.empty(tasks, top_k, width), tape.empty(tasks, heads, top_k)
    out = tape.empty(prompts, tokens, heads, rank)
    inputs = _all_tokens(query), latents, chosen, float(scale), all_visible
    tape.emit(cpu_attention.attend_chosen, tasks, *inputs, *scratch, _all_tokens(out))
    return out


def _choose(tape: Tape, index: Index | None, visible: Tensor, positions: Tensor) -> Tensor:
    """Each token's chosen slots, [prompts * tokens, top_k + 1], with their count at the end."""
    prompts, tokens, slots = visible.shape
    scores = tape.empty(prompts, tokens, slots)
    if index is not None:
        _, _, heads, width = expect(index.queries, (prompts, tokens, None, None))
        expect(index.weights, (prompts, tokens, heads))
        expect(index.keys, (prompts, slots, width))
        require(index.top_k > 0, f"top_k={index.top_k}")
        block = min(tokens, math.ceil(INDEX_ROWS / heads))
        stretches = math.ceil(slots / INDEX_STRETCH)
        tasks = tape.tasks(prompts * tokens * stretches, scores.numel() * heads * width)
        queries = view(index.queries, prompts, tokens * heads, width)
        products = tape.empty(tasks, block * heads, INDEX_STRETCH)
        inputs = queries, index.weights, index.keys, visible, index.top_k
        tape.emit(cpu_attention.score_keys, tasks, *inputs, products, scores)
    top_k = slots if index is None else index.top_k
    tasks = tape.tasks(prompts * tokens, scores.numel())
    scratch = tape.empty(tasks, slots, dtype=int64)
    chosen = tape.empty(prompts * tokens, top_k + 1, dtype=int64)
    tape.emit(cpu_attention.choose_keys, tasks, scores, visible, positions, scratch, chosen)
    return chosen


def _route(tape: Tape, logits: Tensor, bias: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
    tokens, experts = expect(logits, (None, None))
    expect(bias, (experts,), *FLOATS)
    groups, kept, candidates = 0, 0, experts
    if routing.groups and routing.kept_groups:
        groups, kept = routing.groups, routing.kept_groups
        even = experts % groups == 0 and 0 < kept <= groups <= experts // 2
        require(even, f"{kept} of {groups} groups of {experts} experts")
        candidates = kept * experts // groups
    # Beyond the candidates the choice is among ties, which must fall as they do in `forward`.
    require(routing.experts <= candidates, f"{routing.experts} experts of {candidates}")
    tasks = tape.tasks(tokens, logits.numel() * routing.experts)
    chosen = tape.empty(tokens, routing.experts, dtype=int64)
    shares, scratch = tape.empty(tokens, routing.experts), tape.empty(tasks, 3, experts)
    rule = groups, kept, int(routing.normalize), float(routing.factor)
    tape.emit(cpu_experts.route, tasks, logits, tape.float32(bias), *rule, scratch, chosen, shares)
    return chosen, shares


def _run_experts(
    tape: Tape,
    x: Tensor,
    chosen: Tensor,
    shares: Tensor,
    gate_up: Stack,
    down: Stack,
    activation: Activation,
) -> Tensor:
    require(activation is swiglu, f"the activation {activation.__name__}")
    tokens, width = expect(x, (None, None))
    expect(shares, expect(chosen, (tokens, None), int64))
    experts, pairs = len(gate_up.weights), chosen.numel()
    require(len(down.weights) == experts, "two numbers of experts")
    free, runs, places = (
        tape.empty(*shape, dtype=int64)
        for shape in [(experts,), (min(experts, pairs), 3), chosen.shape]
    )
    tape.emit(cpu_experts.sort_pairs, 1, chosen, free, runs, places)
    inputs = tape.empty(pairs, width)
    tape.emit(cpu_experts.spread, tape.tasks(tokens, inputs.numel()), x, places, inputs)
    hidden = tape.forms[swiglu](tape, *_project(tape, inputs, runs, gate_up).chunk(2, dim=-1))
    outputs = _project(tape, hidden, runs, down)
    return by_rows(tape, cpu_experts.combine, (tokens, outputs.shape[1]), outputs, places, shares)


def _project(tape: Tape, x: Tensor, runs: Tensor, stack: Stack) -> Tensor:
    """Multiply each run of rows by its expert's matrix."""
    weights, scales = stack
    dtypes = FLOATS if scales is None else (torch.int8,)
    experts, columns, width = expect(weights, (None, None, x.shape[1]), *dtypes)
    out = tape.empty(len(x), columns)
    units = len(runs) * math.ceil(columns / COLUMNS_IN_LINE)
    tasks = tape.product_tasks(units, len(runs) * columns * width, len(x) // len(runs))
    if scales is None:
        tape.emit(cpu_experts.project, tasks, x, runs, weights, out)
    else:
        expect(scales, (experts, columns), *FLOATS)
        inputs = *int8_inputs(tape, x), runs, weights, tape.float32(scales)
        tape.emit(cpu_experts.project_int8, tasks, *inputs, out)
    return out


FORMS: Forms = {
    even_then_odd: _even_then_odd,
    sigmoid_gate: _sigmoid_gate,
    per_head: _per_head,
    store_positions: _store_positions,
    sparse_attention: _sparse_attention,
    route: _route,
    run_experts: _run_experts,
}
