"""Each kernel against PyTorch, on random shapes. `SAI_SHAPES=2000` takes more of them."""

import math
from functools import partial

import pytest
import torch
from cpu_checks import HALVES, SHAPES, Dice, check, on_kernels
from torch.nn import functional as F

from sai.axk2 import cpu_forms
from sai.axk2.attention import per_head
from sai.axk2.cache import store_positions
from sai.axk2.experts import Stack, run_experts
from sai.axk2.indexer import Index
from sai.axk2.layers import sigmoid_gate
from sai.axk2.mask import AttentionMask
from sai.axk2.rope import even_then_odd
from sai.axk2.router import Routing, route
from sai.axk2.sparse import sparse_attention
from sai.cpu_forms import FORMS
from sai.decoder_kv_buffer import store
from sai.operators_int8 import int8_embedding, int8_linear, quantize_rows
from sai.RotaryPositionalEmbedding import rotate, rotation_at
from sai.SwiGLU import swiglu

ALL_FORMS = {**FORMS, **cpu_forms.FORMS}
INT8_TOLERANCE = 2e-3  # the kernels round activations to 15 bits
WEIGHTS = [torch.float32, *HALVES, torch.int8]
CACHED = [torch.float32, *HALVES[1:]]


def linear(dice, check, dtype):
    depth, columns = dice.size(2100), dice.size(dice.choice([40, 600]))
    x = dice.values(dice.choice([1, 2]), dice.size(dice.choice([12, 170])), depth)
    if dtype == torch.int8:
        weight = quantize_rows(torch.randn(columns, depth) / depth**0.5)
        check(int8_linear, x, *weight, tolerance=INT8_TOLERANCE)
    else:
        weight = dice.values(columns, depth, scale=depth**-0.5, dtype=dtype)
        check(F.linear, x, weight, dice.choice([None, dice.values(columns, dtype=dtype)]))


def embedding(dice, check, dtype):
    ids, width = torch.randint(9, (2, dice.size(70))), dice.size(600)
    if dtype == torch.int8:
        check(int8_embedding, ids, *quantize_rows(torch.randn(9, width)))
    else:
        check(F.embedding, ids, dice.values(9, width, dtype=dtype))


def rows(dice, check, dtype):
    shape = 2, dice.size(40), dice.size(1100)
    x, y = dice.values(*shape), dice.values(*shape)
    weight, bias = dice.values(shape[2]), dice.values(shape[2])
    check(F.rms_norm, x, shape[2:], weight, 1e-6)
    check(F.layer_norm, x, shape[2:], weight, bias, 1e-2)
    check(swiglu, x * dice.choice([1, 100]), y)
    check(F.silu, x * dice.choice([1, 100]))
    check(torch.Tensor.add, x, dice.choice([y, bias]))
    check(torch.Tensor.mul, x, 0.3)
    check(torch.cat, [x, dice.values(*shape[:2], dice.size(70))], -1)


def rotation(dice, check, dtype):
    prompts, tokens, half = dice.size(3), dice.size(70), dice.size(70)
    positions = torch.randint(100_000, (dice.choice([1, prompts]), tokens))
    check(rotation_at, positions, torch.rand(half), dice.choice([1.0, 1.3]))
    x = dice.values(prompts, tokens, dice.size(5), 2 * half).transpose(1, 2)
    check(rotate, x, rotation_at(positions, torch.rand(half)))


def storing(dice, check, dtype):
    prompts, heads, tokens, width = dice.size(3), dice.size(4), dice.size(40), dice.size(130)
    part = dice.values(prompts, heads, tokens + 9, width, dtype=dtype)
    slots = torch.rand(prompts, tokens + 9).argsort()[:, :tokens]
    new = dice.values(prompts, heads, tokens, width)
    expected = store(part.clone(), slots, new).to(dtype)
    assert on_kernels(store, part, slots, new, threads=dice.threads()).equal(expected)


def attention(dice, check, dtype):
    prompts, kv_heads, tokens = dice.size(3), dice.size(3), dice.size(45)
    slots, width = dice.size(dice.choice([40, 600])), dice.size(dice.choice([70, 70, 600]))
    query = dice.values(prompts, kv_heads * dice.size(3), tokens, width)
    key, value = (
        dice.values(prompts, kv_heads, slots, n, dtype=dtype) for n in (width, dice.size(140))
    )
    mask = torch.rand(dice.choice([1, prompts]), 1, tokens, slots) < dice.choice([0.05, 0.9])
    scale = dice.choice([None, 0.0, 0.04])
    check(F.scaled_dot_product_attention, query, key, value, mask, scale=scale, enable_gqa=True)


def axk2_rows(dice, check, dtype):
    shape = dice.size(3), dice.size(20), dice.size(5), 2 * dice.size(70)
    check(even_then_odd, dice.values(*shape))
    check(sigmoid_gate, dice.values(*shape), dice.values(*shape, scale=dice.choice([1, 100])))
    stored, slots = torch.randint(99, (3, 30)), torch.rand(3, 30).argsort()[:, : shape[1]]
    expected = store_positions(stored.clone(), slots, slots * 2)
    assert on_kernels(store_positions, stored, slots, slots * 2, forms=ALL_FORMS).equal(expected)


def axk2_per_head(dice, check, dtype):
    heads, depth, width = dice.size(5), dice.size(600), dice.size(140)
    x, options = dice.values(2, dice.size(20), heads, depth), {"scale": depth**-0.5, "dtype": dtype}
    check(per_head, x, dice.values(heads, depth, width, **options))
    check(per_head, x, dice.values(heads, width, depth, **options).mT)


def axk2_attention(dice, check, dtype):
    prompts, tokens, slots, width = dice.size(2), dice.size(22), dice.size(300), dice.size(600)
    query = dice.values(prompts, tokens, dice.size(20), width)
    latents = dice.values(prompts, slots, width)
    visible = torch.rand(prompts, tokens, slots) < dice.choice([0.1, 0.9])
    mask = AttentionMask(torch.rand(prompts, slots).argsort(), visible)
    # Small integers make the indexer's scores exact, so both sides see the same ties.
    heads, depth = dice.size(dice.choice([4, 90])), dice.size(dice.choice([20, 600]))
    shapes = (prompts, tokens, heads, depth), (prompts, tokens, heads), (prompts, slots, depth)
    index = Index(*(torch.randint(-2, 3, shape).float() for shape in shapes), dice.size(slots))
    index = dice.choice([index, index, None])
    check(sparse_attention, query, latents, dice.size(width), index, mask, width**-0.5, 0.0)


def axk2_routing(dice, check, dtype):
    groups, size = dice.size(8), dice.size(33, least=2)
    kept = dice.size(groups)
    rule = dice.choice([(None, None), (groups, kept)])
    routing = Routing(dice.size(kept * size), *rule, dice.choice([False, True]), 2.5)
    logits, bias = dice.values(dice.size(40), groups * size), torch.rand(groups * size) / 5
    found = on_kernels(route, logits, bias, routing, forms=ALL_FORMS, threads=dice.threads())
    by_expert = [
        torch.zeros(logits.shape).scatter(1, *choice)
        for choice in (found, route(logits, bias, routing))
    ]
    torch.testing.assert_close(*by_expert)


def axk2_experts(dice, check, dtype):
    def stack(columns, depth):
        if dtype != torch.int8:
            return Stack(dice.values(experts, columns, depth, scale=depth**-0.5, dtype=dtype), None)
        weights, scales = quantize_rows(torch.randn(experts * columns, depth) / depth**0.5)
        return Stack(weights.view(experts, columns, depth), scales.view(experts, columns))

    experts, tokens = dice.size(9), dice.size(40)
    width, hidden = dice.sample([dice.size(1100), dice.size(70)], 2)
    chosen = torch.rand(tokens, experts).argsort()[:, : dice.size(experts)]
    inputs = dice.values(tokens, width), chosen, torch.rand(chosen.shape) / chosen.shape[1]
    tolerance = 4 * INT8_TOLERANCE if dtype == torch.int8 else 2e-5
    stacks = stack(2 * hidden, width), stack(width, hidden)
    check(run_experts, *inputs, *stacks, swiglu, tolerance=tolerance)


CASES = [
    pytest.param(case, dtype, id=f"{case.__name__}-{str(dtype).removeprefix('torch.')}")
    for cases, dtypes in [
        ((linear, embedding, axk2_experts), WEIGHTS),
        ((axk2_per_head,), WEIGHTS[:-1]),
        ((storing, attention), CACHED),
        ((rows, rotation, axk2_rows, axk2_attention, axk2_routing), WEIGHTS[:1]),
    ]
    for case in cases
    for dtype in dtypes
]


@pytest.mark.parametrize(("case", "dtype"), CASES)
def test_random_shapes(case, dtype):
    for seed in range(math.ceil(SHAPES / len(CASES))):
        print("seed", seed)  # pytest shows it with a failure
        dice = Dice(f"{case.__name__} {dtype} {seed}")
        case(dice, partial(check, forms=ALL_FORMS, threads=dice.threads()), dtype)


def test_a_deep_linear_of_many_rows_adds_each_column_once():
    for columns in range(1, 36):
        x, weight = torch.randn(6, 1100), torch.randn(columns, 1100) / 33
        check(F.linear, x, weight)
        check(int8_linear, x, *quantize_rows(weight), tolerance=INT8_TOLERANCE)


def test_the_largest_sums_of_an_int8_linear_do_not_overflow():
    check(int8_linear, torch.ones(2, 9000), *quantize_rows(torch.ones(3, 9000)))
