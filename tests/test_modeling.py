"""The adapter's `forward`, against Transformers' Llama with the same weights."""

import pytest
import torch
from models import tiny_model
from torch.testing import assert_close

import sai
from sai.export.llama import to_llama

IDS = torch.randint(5, 50, (2, 10), generator=torch.Generator().manual_seed(0))
LABELS = IDS.clone()
LABELS[0, :8] = -100  # rows of 2 and 9 targets


@pytest.fixture(scope="module")
def model():
    return tiny_model(vocab_size=50)


@pytest.mark.parametrize(
    "options",
    [
        {"labels": LABELS},
        {"labels": LABELS, "num_items_in_batch": 40},
        {"labels": LABELS, "return_dict": False},
        {"output_hidden_states": True},
        {"logits_to_keep": 3},
        {"logits_to_keep": torch.tensor([0, 4])},
        {"position_ids": torch.tensor([[0, 1, 2, 0, 1, 2, 3, 4, 0, 1]] * 2)},
    ],
    ids=" ".join,
)
def test_outputs_equal_llamas(model, options):
    expected = to_llama(model)(IDS, use_cache=False, **options)
    assert_close(model(IDS, use_cache=False, **options), expected, atol=1e-4, rtol=0)
    assert not any(block._forward_pre_hooks for block in model.blocks)


def test_the_base_model_stops_before_the_head(model):
    hidden = model.base_model(inputs_embeds=model.get_input_embeddings()(IDS)).last_hidden_state
    assert_close(model.get_output_embeddings()(hidden), model(IDS).logits)


def test_shift_labels_give_the_same_loss_without_logits(model):
    output = model(IDS, shift_labels=LABELS.roll(-1, 1).index_fill(1, torch.tensor(9), -100))
    assert output.logits is None
    assert_close(output.loss, model(IDS, labels=LABELS).loss)


def test_accumulated_steps_give_the_gradients_of_one_batch(model):
    parameters = list(model.parameters())
    rows = [model(IDS[[i]], labels=LABELS[[i]], num_items_in_batch=11).loss for i in (0, 1)]
    whole = model(IDS, labels=LABELS).loss
    assert_close(torch.autograd.grad(sum(rows), parameters), torch.autograd.grad(whole, parameters))


@pytest.mark.parametrize("name", ["labels", "shift_labels"])
def test_no_targets_give_a_loss_of_zero(model, name):
    assert model(IDS, **{name: torch.full_like(IDS, -100)}).loss == 0


@pytest.mark.parametrize(
    "options",
    [
        {"output_attentions": True},
        {"past_key_values": ()},
        {"inputs_embeds": torch.zeros(2, 10, 64)},
        {"attention_mask": torch.ones(2, 1, 10, 10)},
    ],
    ids=" ".join,
)
def test_what_cannot_be_honoured_is_refused(model, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        model(IDS, **options)


def test_the_vocabulary_can_grow(tmp_path):
    model = tiny_model(vocab_size=50)
    before = model(IDS).logits
    model.resize_token_embeddings(53, mean_resizing=False)
    model.save_pretrained(tmp_path)
    after = sai.SAIForCausalLM.from_pretrained(tmp_path)(IDS).logits
    assert after.shape[-1] == 53
    assert_close(after[..., :50], before)
