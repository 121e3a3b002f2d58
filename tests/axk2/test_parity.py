"""`forward` against Transformers' own A.X-K2."""

import pytest
import torch
import transformers
from axk2_models import VARIANTS, native_twin, random_ids, tiny_axk2
from torch.testing import assert_close
from transformers.models.axk2 import modeling_axk2

from sai import axk2
from sai.axk2 import sparse

CLOSE = {"atol": 5e-5, "rtol": 1e-4}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(sparse, "MOST_BLOCK_TOKENS", 6)


def padded_batch(length=23):
    """A full row, one padded on the left, one on the right, and one with a hole."""
    real = torch.ones(4, length, dtype=torch.long)
    real[1, :9] = real[2, -5:] = real[3, 4:6] = 0
    return {"input_ids": random_ids(4, length) * real, "attention_mask": real}


def assert_same_gradients(ours, theirs):
    expected = {name: weight.grad for name, weight in theirs.named_parameters()}
    assert_close({n: w.grad for n, w in ours.named_parameters()}, expected, atol=1e-4, rtol=1e-3)
    assert all((grad is None) == ("indexer" in name) for name, grad in expected.items())


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_loss_and_gradients(variant, padded):
    ours = tiny_axk2(**VARIANTS[variant]).train()
    theirs = native_twin(ours).train()
    inputs = padded_batch() if padded else {"input_ids": random_ids(2, 23)}
    labels = inputs["input_ids"].masked_fill(inputs["input_ids"] == 0, -100)
    found, expected = (model(**inputs, labels=labels) for model in (ours, theirs))
    assert_close((found.logits, found.loss), (expected.logits, expected.loss), **CLOSE)
    (found.loss + expected.loss).backward()
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize("variant", ["plain", "groups"])
@pytest.mark.parametrize(
    ("kind", "classes", "labels"),
    [
        ("ForSequenceClassification", 3, torch.tensor([0, 2, 1, 1])),
        ("ForSequenceClassification", 1, torch.tensor([0.5, -1.0, 2.0, 0.0])),
        ("ForTokenClassification", 5, random_ids(4, 23) % 5),
    ],
)
def test_classifiers(kind, classes, labels, variant):
    ours = tiny_axk2(kind, num_labels=classes, **VARIANTS[variant])
    theirs = native_twin(ours)
    found, expected = (model(**padded_batch(), labels=labels) for model in (ours, theirs))
    assert type(found) is type(expected)
    assert_close((found.logits, found.loss), (expected.logits, expected.loss), **CLOSE)
    (found.loss + expected.loss).backward()
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize("variant", ["plain", "groups"])
def test_the_bare_model_from_embeddings(variant):
    ours = tiny_axk2("Model", **VARIANTS[variant])
    embeddings = torch.randn(4, 23, 48, requires_grad=True)
    real = padded_batch()["attention_mask"]
    inputs = {"attention_mask": real, "position_ids": (real.cumsum(1) - 1).clamp(min=0)}
    results = []
    for model in (ours, native_twin(ours)):
        hidden = model(inputs_embeds=embeddings, **inputs).last_hidden_state
        results.append((hidden, *torch.autograd.grad(hidden.sin().mean(), embeddings)))
    assert_close(*results, **CLOSE)


@pytest.mark.parametrize("kind", ["Model", "ForCausalLM"])
def test_optional_outputs(kind):
    ours = tiny_axk2(kind, output_router_logits=True)
    wanted = {"output_hidden_states": True, "output_attentions": True, "use_cache": False}
    ids = random_ids(2, 23)
    found, expected = (model(ids, **wanted) for model in (ours, native_twin(ours, "eager")))
    assert type(found) is type(expected)
    assert_close(dict(found), dict(expected), **CLOSE)
    assert len(found.router_logits) == 2
    assert (found.attentions[0] > 0).sum(dim=-1).max() == ours.config.index_topk
    assert_close(ours(ids, **wanted, return_dict=False), found.to_tuple())
    assert ours(ids, output_router_logits=False).router_logits is None


def test_tied_indexer_scores_go_to_the_earlier_key(monkeypatch):
    ours, inputs = tiny_axk2(index_n_heads=1), padded_batch()
    theirs = native_twin(ours)
    by_chance = theirs(**inputs).logits
    select = modeling_axk2.select_topk_indices
    monkeypatch.setattr(modeling_axk2, "select_topk_indices", lambda s, k: select(s, k, True))
    by_stable_sort = theirs(**inputs).logits
    assert not torch.allclose(by_chance, by_stable_sort, **CLOSE)  # so there were ties
    assert_close(ours(**inputs).logits, by_stable_sort, **CLOSE)


@pytest.mark.parametrize("kind", axk2.__all__[1:])
def test_the_default_configuration_has_the_same_parameters(kind):
    with torch.device("meta"):
        ours, theirs = (getattr(module, kind)(axk2.AXK2Config()) for module in (axk2, transformers))
    assert ours.num_parameters() == theirs.num_parameters()
    shapes = [{name: t.shape for name, t in m.state_dict().items()} for m in (ours, theirs)]
    assert shapes[0] == shapes[1]
