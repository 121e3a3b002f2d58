import pytest
import torch
from torch.nn import functional as F

from sai.operators_attention import attend, attend_with_equal_heads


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
        attend(torch.empty(1, 6, length, 8), key, key, torch.empty(1, 1, length, 100).bool(), 0.0)
    assert heads in ([(2, 2)], [(6, 6)])
