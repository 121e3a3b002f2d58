import pytest
import torch
from models import tiny_model

from sai.training.models import prepare_for_stage
from sai.training.recipe import RunOptions, Stage


@pytest.mark.parametrize(("lora_rank", "dropout"), [(0, 0.0), (0, 0.2), (2, 0.0)])
@pytest.mark.parametrize("mixed", [False, True])
def test_long_rows_recompute_to_the_same_gradients(lora_rank, dropout, mixed):
    ids = torch.arange(5, 85).view(2, 40)
    results = []
    for row_length in (2048, 64):  # Only long rows are recomputed.
        stage = Stage("s", ["text"], row_length, 2048, 0.01, 1, lora_rank=lora_rank)
        model = prepare_for_stage(tiny_model(dropout=dropout), stage, RunOptions("cpu"), 0).train()
        assert model.gradient_checkpointing == (row_length == 2048)
        torch.manual_seed(1)
        with torch.autocast("cpu", enabled=mixed):
            loss = model(input_ids=ids, shift_labels=ids + 1).loss
        loss.backward()
        results.append([weight.grad for weight in model.parameters() if weight.requires_grad])
    torch.testing.assert_close(*results)
