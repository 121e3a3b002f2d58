"""Scores, against one plain forward pass for each text."""

import math
import random
import signal

import pandas as pd
import pytest
import torch
from axk2_models import tiny_axk2
from models import tiny_model
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from sai.export.llama import to_llama
from sai.scoring_ids import score_ids

TEXTS = ["Hà Nội là thủ đô của Việt Nam.", "xin chào", "😀 [EOS] <|im_end|>", "sông Hồng " * 170]


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@torch.no_grad()
def distributions(model, ids):
    """The log-probabilities of every id in the place of each of `ids[1:]`."""
    return model(torch.tensor([ids], device=model.device)).logits[0, :-1].float().log_softmax(-1)


def expected(model, ids):
    return distributions(model, ids)[range(len(ids) - 1), ids[1:]].tolist()


@pytest.mark.usefixtures("operators")
def test_scores_equal_those_of_a_stock_llama(model, tokenizer, device):
    scores, llama = tiny_model().to(device).score(TEXTS, tokenizer), to_llama(model)
    for text, found in zip(TEXTS, scores, strict=True):
        ids = tokenizer.encode_text(text)
        values = expected(llama, [1, *ids])
        assert (found.token_ids, found.token_count) == (ids, len(ids))
        assert found.tokens == tokenizer.convert_ids_to_tokens(ids)
        assert found.token_log_probabilities == pytest.approx(values, abs=2e-4)
        assert found.log_probability == pytest.approx(sum(values), rel=1e-5)
        assert found.perplexity == pytest.approx(math.exp(-sum(values) / len(ids)), rel=1e-4)


@pytest.mark.usefixtures("operators")
@pytest.mark.parametrize("family", [lambda: tiny_model(vocab_size=97), tiny_axk2])
def test_random_rows_and_masks_with_their_likeliest_ids(family):
    model, pick = family().eval(), random.Random(0)
    rows = [pick.choices(range(97), k=pick.choice([1, 2, 3, 9, 30, 60])) for _ in range(24)]
    masks = [torch.tensor([pick.random() < 0.6 for _ in row]).numpy() for row in rows]
    for row, mask, found in zip(rows, masks, score_ids(model, rows, 3, masks), strict=True):
        values = torch.tensor(expected(model, row))[mask[1:]]
        assert found.log_probabilities == pytest.approx(values.tolist(), abs=1e-3)
        best = distributions(model, row)[mask[1:]].topk(3)
        assert [[token for token, _ in place] for place in found.top] == best.indices.tolist()


@pytest.mark.parametrize("family", [lambda: tiny_model(vocab_size=97), tiny_axk2])
def test_batches_that_share_a_buffer_do_not_see_each_other(family, monkeypatch):
    monkeypatch.setattr("sai.scoring_ids.KERNEL_TOKENS", 24)
    model, pick = family().eval(), random.Random(0)
    rows = [pick.choices(range(97), k=length) for length in [9] * 10 + [60] * 3]
    for row, found in zip(rows, score_ids(model, rows), strict=True):
        assert found.log_probabilities == pytest.approx(expected(model, row), abs=1e-3)


def test_the_likeliest_id_has_the_very_same_number_in_both_lists(model):
    ids = model.generate(torch.tensor([[1]]), max_new_tokens=5, min_new_tokens=5)[0].tolist()
    [found] = score_ids(model, [ids], top=1)
    assert found.top == [[pair] for pair in zip(ids[1:], found.log_probabilities, strict=True)]


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("joint", [("", ""), (" ", ""), ("", " ")])
def test_a_context_is_read_but_not_scored(model, tokenizer, joint, long):
    context = TEXTS[3].strip() if long else "Hà Nội là"
    found = model.score(joint[1] + "thủ đô", tokenizer, context + joint[0])
    whole = tokenizer.encode(f"{context} thủ đô")
    assert found.token_ids == tokenizer.encode_text("thủ đô")
    values = expected(model, whole)[-found.token_count :]
    assert found.token_log_probabilities == pytest.approx(values, abs=2e-4)


def test_each_text_may_have_its_own_context(model, tokenizer):
    table = pd.DataFrame({"text": ["đô", "chào", ""], "context": ["thủ", "", "xin"]}, [5, 2, 9])
    found = model.score(table["text"], tokenizer, table["context"])
    alone = [model.score("đô", tokenizer, "thủ"), model.score("chào", tokenizer)]
    totals = [each.log_probability for each in found]
    assert totals == pytest.approx([*(each.log_probability for each in alone), 0])
    assert (found[2].token_count, found[2].perplexity) == (0, None)
    assert model.score([], tokenizer) == []


@pytest.mark.usefixtures("operators")
def test_a_text_longer_than_the_context_slides_by_half_of_it(tokenizer):
    model, text = tiny_model(max_seq_len=8), "hà nội là thủ đô của việt nam và có sông có núi"
    ids = tokenizer.encode(text)
    values = (
        expected(model, ids[:9]) + expected(model, ids[4:13])[4:] + expected(model, ids[5:])[7:]
    )
    assert model.score(text, tokenizer).token_log_probabilities == pytest.approx(values, abs=2e-4)


@pytest.mark.usefixtures("operators")
def test_dropout_and_eight_bits_barely_matter(tokenizer):
    model = tiny_model(dropout=0.5)
    exact = model.score(TEXTS[0], tokenizer)
    assert model.train().score(TEXTS[0], tokenizer) == exact
    assert all(module.training for module in model.modules())
    rounded = model.quantize("int8").score(TEXTS[0], tokenizer)
    assert 0 < abs(rounded.log_probability / exact.log_probability - 1) < 0.01


@pytest.mark.usefixtures("operators")
def test_ctrl_c_leaves_no_mode_switched(monkeypatch, request):
    # A background job inherits a handler that ignores Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    model = tiny_model(vocab_size=50).train()

    def interrupt_on_entry(mode, enter=torch.inference_mode.__enter__):
        enter(mode)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(torch.inference_mode, "__enter__", interrupt_on_entry)
    with pytest.raises(KeyboardInterrupt):
        score_ids(model, [[1, 5, 6]])
    assert not torch.is_inference_mode_enabled()
    assert all(module.training for module in model.modules())


def test_another_tokenizer_begins_with_its_end_token(model):
    words = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2, "</s>": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    other = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>")
    found = model.score("b a", other, "a").token_log_probabilities
    assert found == pytest.approx(expected(model, [3, 1, 2, 1])[1:], abs=2e-4)


@pytest.mark.parametrize(
    ("texts", "context", "cause"),
    [
        (["a", math.nan], None, "text 2: the text must be a string, not float"),
        ("a", ["b"], "the context must be a string, not list"),
        (["a", "b"], ["c"], "2 texts, but 1 contexts"),
        (pd.DataFrame({"a": ["b"]}), None, "not DataFrame"),
        ("a\ud800", None, "surrogate"),
        pytest.param("a" * 2_000_000, None, "the limit is 1,000,000", id="2 MB"),
    ],
)
def test_bad_input_is_named(model, tokenizer, texts, context, cause):
    with pytest.raises(ValueError, match=cause):
        model.score(texts, tokenizer, context)


@pytest.mark.usefixtures("operators")
def test_damaged_weights_and_stray_ids_are_errors():
    model = tiny_model(vocab_size=50)
    with pytest.raises(ValueError, match="outside the model's vocabulary"):
        score_ids(model, [[1, 50]])
    model.norm.weight.data[0] = math.nan
    with pytest.raises(ValueError, match="not finite"):
        score_ids(model, [[1, 5]])
