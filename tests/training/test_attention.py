import pytest
import torch
from torch.nn import functional as F

from sai.training.attention import blockwise_attention
from sai.TransformerModel import visibility


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("length", "kv_heads"), [(5, 1), (128, 4), (300, 2)])
def test_output_and_gradients_equal_torchs(length, kv_heads, packed):
    torch.manual_seed(length)
    inputs = [
        torch.randn(2, heads, length, 8, dtype=torch.float64, requires_grad=True)
        for heads in (4, kv_heads, kv_heads)
    ]
    positions = torch.arange(length) % torch.tensor([[3], [170]])
    mask = visibility(None, positions) if packed else None
    direction = torch.randn_like(inputs[0])
    results = []
    for attend in (blockwise_attention, F.scaled_dot_product_attention):
        output = attend(*inputs, attn_mask=mask, is_causal=not packed, enable_gqa=True)
        results.append((output, *torch.autograd.grad(output, inputs, direction)))
    torch.testing.assert_close(*results)


def test_dropout_drops_weights_and_keeps_their_mean():
    torch.manual_seed(0)
    query, ones = torch.zeros(8, 2, 200, 4), torch.ones(8, 2, 200, 4)
    output = blockwise_attention(query, query, ones, dropout_p=0.5)
    assert set(output[:, :, 0].unique().tolist()) == {0, 2}
    assert output.mean().item() == pytest.approx(1, abs=0.02)
