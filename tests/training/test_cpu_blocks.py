import pytest
import torch
from models import tiny_model
from torch.nn import functional as F

from sai.training.cpu_blocks import blockwise_attention
from sai.training.models import prepare_for_stage
from sai.training.recipe import RunOptions, Stage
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


@pytest.mark.parametrize(("lora_rank", "dropout"), [(0, 0.0), (0, 0.2), (2, 0.0)])
@pytest.mark.parametrize("mixed", [False, True])
def test_long_rows_recompute_to_the_same_gradients(lora_rank, dropout, mixed):
    ids = torch.arange(5, 85).view(2, 40)
    stage = Stage("long", ["text"], 2048, 2048, 0.01, 1, lora_rank=lora_rank)
    results = []
    for options in (RunOptions("cpu"), RunOptions("cpu", activation_checkpointing=True)):
        model = prepare_for_stage(tiny_model(dropout=dropout), stage, options, seed=0).train()
        torch.manual_seed(1)
        with torch.autocast("cpu", enabled=mixed):
            loss = model(input_ids=ids, shift_labels=ids + 1).loss
        loss.backward()
        results.append([weight.grad for weight in model.parameters() if weight.requires_grad])
    torch.testing.assert_close(*results)
