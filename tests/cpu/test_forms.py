"""A form refuses what its kernel would get wrong, and a recorded call owns its memory."""

import gc
import weakref

import numpy as np
import pytest
import torch
from cpu_checks import check, on_kernels, record
from torch import Tensor, ones
from torch.nn import functional as F

from sai import cpu_product
from sai.axk2 import cpu_forms
from sai.axk2.attention import per_head
from sai.axk2.cache import store_positions
from sai.axk2.experts import Stack, run_experts
from sai.axk2.indexer import Index
from sai.axk2.layers import geglu, sigmoid_gate
from sai.axk2.mask import AttentionMask
from sai.axk2.rope import even_then_odd
from sai.axk2.router import Routing, route
from sai.axk2.sparse import sparse_attention
from sai.cpu_compile import Call, Unsupported
from sai.cpu_forms import FORMS
from sai.cpu_pool import Program
from sai.decoder_kv_buffer import store
from sai.operators_int8 import int8_embedding, int8_linear
from sai.RotaryPositionalEmbedding import rotate, rotation_at
from sai.SwiGLU import swiglu

ALL_FORMS = {**FORMS, **cpu_forms.FORMS}
X, HEADS, IDS = ones(2, 3, 4), ones(2, 2, 3, 4), ones(2, 3).long()
MASK, INT8 = ones(2, 1, 3, 3).bool(), ones(5, 4, dtype=torch.int8)
SEARCH_MASK = AttentionMask(IDS, MASK[:, 0, :2])
EXPERTS = Stack(ones(2, 6, 4), None), Stack(ones(2, 4, 3), None)
attention = F.scaled_dot_product_attention

REFUSED = {
    "to int64": (Tensor.to, X, torch.int64),
    "to float64": (Tensor.to, X, torch.float64),
    "to a device": (Tensor.to, X, "meta"),
    "type of ids": (Tensor.type_as, X, IDS),
    "ids as floats": (Tensor.float, IDS),
    "max_norm": (F.embedding, IDS, ones(5, 4), None, 1.0),
    "float ids": (F.embedding, X, ones(5, 4)),
    "too few scales": (int8_embedding, IDS, INT8, ones(4)),
    "another depth": (F.linear, X, ones(5, 3)),
    "integer rows": (F.linear, IDS, ones(5, 3)),
    "integer weights": (F.linear, X, INT8),
    "a short bias": (F.linear, X, ones(5, 4), ones(4)),
    "transposed weights": (F.linear, X, ones(4, 5).T),
    "no rows": (F.linear, X[:0], ones(5, 4)),
    "a short scale": (int8_linear, X, INT8, ones(1)),
    "a norm of two axes": (F.rms_norm, X, (3, 4), ones(3, 4), 1e-6),
    "a short norm": (F.rms_norm, X, (4,), ones(3), 1e-6),
    "no eps": (F.rms_norm, X, (4,), ones(4)),
    "no bias": (F.layer_norm, X, (4,), ones(4)),
    "alpha": (lambda x: x.add(x, alpha=2), X),
    "a larger sum": (Tensor.add, X, HEADS),
    "a sum in place": (Tensor.add_, X, X),
    "two factors": (Tensor.mul, X, X),
    "silu in place": (F.silu, X, True),
    "a short gate": (swiglu, X, ones(2, 2, 4)),
    "another axis": (torch.cat, [X, X], 1),
    "uneven parts": (torch.cat, [X, X[:1]], -1),
    "a copy": (lambda x: x.mT.flatten(), X),
    "flat positions": (rotation_at, IDS[0], ones(2)),
    "a rotation for each head": (rotate, HEADS, (HEADS[..., :2],) * 2),
    "a short rotation": (rotate, HEADS, (ones(2, 1, 2, 2),) * 2),
    "a narrow cache": (store, HEADS[..., :3], IDS, HEADS),
    "a bfloat16 cache": (store, HEADS.bfloat16(), IDS, HEADS),
    "no mask": (attention, HEADS, HEADS, HEADS),
    "causal": (attention, HEADS, HEADS, HEADS, None, 0.0, True),
    "causal and a mask": (attention, HEADS, HEADS, HEADS, MASK, 0.0, True),
    "a float mask": (attention, HEADS, HEADS, HEADS, MASK.float()),
    "a mask for each head": (attention, HEADS, HEADS, HEADS, MASK.expand(2, 2, 3, 3)),
    "a short mask": (attention, HEADS, HEADS, HEADS, MASK[..., :2]),
    "keys of one prompt": (attention, HEADS, HEADS[:1], HEADS[:1], MASK),
    "groups unasked": (attention, ones(2, 4, 3, 4), HEADS, HEADS, MASK),
    "an odd width": (even_then_odd, HEADS[..., :3]),
    "short logits": (sigmoid_gate, HEADS, HEADS[..., :3]),
    "too few matrices": (per_head, HEADS, ones(1, 4, 5)),
    "too few positions": (store_positions, IDS, IDS, IDS[:1]),
    "a causal mask": (sparse_attention, HEADS, X, 4, None, AttentionMask(IDS), 1.0, 0.0),
    "a rank too high": (sparse_attention, HEADS, X, 5, None, SEARCH_MASK, 1.0, 0.0),
    "too few index keys": (
        *(sparse_attention, HEADS, X, 4),
        *(Index(HEADS, HEADS[..., 0], X[:, :2], 1), SEARCH_MASK, 1.0, 0.0),
    ),
    "too many experts": (route, X[0], ones(4), Routing(5, None, None, True, 1.0)),
    "uneven groups": (route, ones(2, 5), ones(5), Routing(1, 2, 1, True, 1.0)),
    "gelu": (run_experts, X[0], IDS.T, ones(3, 2), *EXPERTS, geglu),
    "too few shares": (run_experts, X[0], IDS.T, ones(3, 1), *EXPERTS, swiglu),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    with pytest.raises(Unsupported, match="no kernel for"):
        record(*REFUSED[name], forms=ALL_FORMS)


def test_conversions_that_change_no_value_are_recorded():
    check(
        lambda x: x.to("cpu", torch.float32).type_as(x).float().contiguous() * 2, torch.rand(2, 3)
    )


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "call",
    [
        (F.embedding, IDS * 5, ones(5, 4)),
        (store, HEADS.clone(), IDS * 3, HEADS),
        (store_positions, IDS.clone(), -IDS, IDS),
        (run_experts, X[0], IDS.T.contiguous() * 2, ones(3, 2), *EXPERTS, swiglu),
    ],
)
def test_an_index_out_of_range_is_an_error(call):
    with pytest.raises(RuntimeError, match="kernel failed"):
        on_kernels(*call, forms=ALL_FORMS)
    check(Tensor.add, X, X)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_the_suites_bounds_checks_reach_into_the_tiles():
    too_narrow = ones(5, 7)
    with pytest.raises(RuntimeError, match="kernel failed"):
        Program([Call(cpu_product.linear, 1, [ones(5, 64), ones(8, 64), too_narrow])], 1).run()


def test_a_call_keeps_its_operands_alive_and_no_longer():
    arrays, out = [np.ones((5, 64), np.float32) for _ in range(2)], ones(5, 5)
    call = Call(cpu_product.linear, 1, [*map(torch.from_numpy, arrays), out])
    arrays = [*map(weakref.ref, arrays)]
    gc.collect()
    assert all(array() is not None for array in arrays)
    Program([call], 1).run()
    assert (out == 64).all()
    del call
    assert all(array() is None for array in arrays)


def test_a_long_pass_reuses_its_memory():
    def chain(x):
        for _ in range(50):
            x = x * 1.01
        return x

    calls, _ = record(chain, X)
    assert len({storage.data_ptr() for call in calls for storage in call.storages}) == 3
    check(chain, X)


def test_only_axk2_has_its_forms():
    with pytest.raises(Unsupported, match="no kernel for even_then_odd"):
        record(even_then_odd, HEADS)
