import pytest
import torch
from torch.nn import functional as F

from sai.operators_attention import attend, attend_blockwise, attend_with_equal_heads
from sai.TransformerModel import visibility


def textbook(query, key, value, mask):
    group = query.shape[1] // key.shape[1]
    owner = torch.arange(query.shape[1]) // group
    scores = query @ key[:, owner].mT / query.shape[-1] ** 0.5
    return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ value[:, owner]


@pytest.mark.parametrize(("length", "keys"), [(1, 9), (5, 30), (8, 8), (9, 9), (20, 41)])
@pytest.mark.parametrize(("heads", "kv_heads"), [(6, 2), (4, 1), (3, 3)])
def test_attention_with_equal_heads_follows_the_formula(length, keys, heads, kv_heads):
    torch.manual_seed(0)
    query = torch.randn(2, length, heads, 8).transpose(1, 2)
    key, value = torch.randn(2, 2, kv_heads, keys, 8)
    mask = (torch.rand(2, 1, length, keys) < 0.5).index_fill(3, torch.tensor(0), True)
    found = attend_with_equal_heads(query, key, value, mask, 0.0)
    torch.testing.assert_close(found, textbook(query, key, value, mask))


@pytest.mark.parametrize("length", [5, 100])
def test_an_accelerator_never_gets_a_mask_with_grouped_heads(length, monkeypatch):
    heads = []

    def note_heads(query, key, value, **_):
        heads.append((query.shape[1], key.shape[1]))
        return query

    monkeypatch.setattr(F, "scaled_dot_product_attention", note_heads)
    with torch.device("meta"):
        key = torch.empty(1, 2, 100, 8)
        mask = torch.empty(1, 1, length, 100, dtype=torch.bool)
        attend(torch.empty(1, 6, length, 8), key, key, mask, 0.0, training=True)
    assert heads in ([(2, 2)], [(6, 6)])


@pytest.mark.parametrize("kind", ["causal", "packed", "bidirectional"])
@pytest.mark.parametrize(("length", "kv_heads"), [(5, 1), (128, 4), (300, 2)])
def test_in_training_the_output_and_gradients_follow_the_formula(length, kv_heads, kind, device):
    torch.manual_seed(length)
    inputs = [torch.randn(2, n, length, 8, requires_grad=True) for n in (4, kv_heads, kv_heads)]
    direction = torch.randn_like(inputs[0])
    everything = torch.ones(1, 1, length, length, dtype=torch.bool)
    packed = visibility(None, torch.arange(length) % torch.tensor([[3], [170]]))
    mask = {"causal": everything.tril(), "packed": packed, "bidirectional": everything}[kind]
    given = None if kind == "causal" else mask.to(device)
    found = attend(*(part.to(device) for part in inputs), given, 0.0, training=True).cpu()
    results = [
        (output, *torch.autograd.grad(output, inputs, direction))
        for output in (found, textbook(*inputs, mask))
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_blockwise_dropout_drops_weights_and_keeps_their_mean():
    torch.manual_seed(0)
    query, ones = torch.zeros(8, 2, 200, 4), torch.ones(8, 2, 200, 4)
    output = attend_blockwise(query, query, ones, None, dropout=0.5)
    assert set(output[:, :, 0].unique().tolist()) == {0, 2}
    assert output.mean().item() == pytest.approx(1, abs=0.02)
