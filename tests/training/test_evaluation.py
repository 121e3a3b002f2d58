import json
import math
import unicodedata

import pytest
import torch
from models import tiny_model
from tokenizers import Tokenizer, models, pre_tokenizers
from training_data import WORDS, chats, sentences, write_json_lines
from transformers import PreTrainedTokenizerFast

from sai.cli import main
from sai.training.evaluation import evaluate


@torch.no_grad()
def nats_of(model, ids):
    """The loss of each token after the first, from the whole logits."""
    ids = torch.tensor(ids)
    return -model(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])[:, 0]


def test_documents_and_answers_score_as_they_do_one_by_one(tmp_path, tokenizer):
    model, texts, talks = tiny_model(), sentences(9), [a + b for a, b in [chats(2), chats(2, 5)]]
    shouted = [{"text": unicodedata.normalize("NFD", text.upper())} for text in texts]
    records = [*shouted, {"text": ""}, *({"messages": chat} for chat in talks)]
    scores = evaluate(model, tokenizer, [write_json_lines(tmp_path / "a.jsonl", records)])

    nats = torch.cat([nats_of(model, [1, *tokenizer.encode_text(text), 2]) for text in texts])
    size = len("".join(texts).encode())
    assert (scores.documents, scores.empty_documents, scores.chats) == (9, 1, 2)
    assert (scores.tokens, scores.bytes) == (len(nats), size)
    assert scores.loss == pytest.approx(nats.mean().item(), rel=1e-5)
    assert scores.perplexity == pytest.approx(math.exp(scores.loss))
    assert scores.bits_per_byte == pytest.approx(nats.sum().item() / math.log(2) / size, rel=1e-5)
    encoded = [tokenizer.encode_chat(chat) for chat in talks]
    answers = [nats_of(model, [*ids, 2])[torch.tensor([*m[1:], 1]) == 1] for ids, m in encoded]
    assert scores.answer_loss == pytest.approx(torch.cat(answers).mean().item(), rel=1e-5)


def test_a_long_document_slides_by_half_a_window(tmp_path, tokenizer):
    model, text = tiny_model(max_seq_len=8), "hà nội là thủ đô của việt nam và có sông có núi"
    ids = [1, *tokenizer.encode_text(text), 2]
    assert len(ids) == 15
    parts = [nats_of(model, ids[:9]), nats_of(model, ids[4:13])[4:], nats_of(model, ids[6:])[6:]]
    data = [write_json_lines(tmp_path / "a.jsonl", [{"text": text}])]
    scores = evaluate(model, tokenizer, data)
    assert (scores.tokens, scores.window) == (14, 8)
    assert scores.loss == pytest.approx(torch.cat(parts).mean().item(), rel=1e-5)
    with pytest.raises(ValueError, match="context of 8"):
        evaluate(model, tokenizer, data, window=9)


def test_another_tokenizer_uses_its_own_chat_template(tmp_path):
    vocabulary = {word: i for i, word in enumerate(["</s>", "user", "assistant", *WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, "</s>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }} {{ m.content }} </s> {% endfor %}"
        "{% if add_generation_prompt %}assistant {% endif %}"
    )
    records = [{"text": "HÀ nội"}, {"question": "hà", "answer": "nội là"}]
    model = tiny_model(vocab_size=32)
    scores = evaluate(model, tokenizer, [write_json_lines(tmp_path / "a.jsonl", records)])
    assert scores.loss == pytest.approx(nats_of(model, [0, 3, 4, 0]).mean().item(), rel=1e-5)
    answer = nats_of(model, [1, 3, 0, 2, 4, 5, 0])[-3:]
    assert scores.answer_loss == pytest.approx(answer.mean().item(), rel=1e-5)


def test_a_special_token_spelled_in_a_chat_is_scored_as_text(tmp_path):
    letters = Tokenizer(models.BPE({letter: i for i, letter in enumerate("<end>ab")}, []))
    template = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=letters, chat_template=template, eos_token="<end>"
    )
    data = write_json_lines(tmp_path / "a.jsonl", [{"question": "a", "answer": "b<end>b"}])
    scores = evaluate(tiny_model(vocab_size=32), tokenizer, [data])
    assert scores.answer_tokens == len("b<end>b") + 1


def test_a_mistyped_name_is_reported_before_the_model_loads(tmp_path, capsys):
    data = write_json_lines(tmp_path / "a.jsonl", [{"text": "a"}])
    assert main(["eval", data, "b.jsonl", "--model", "./nowhere"]) == 1
    assert "at 'b.jsonl'" in capsys.readouterr().err


def test_the_command_prints_a_table_or_json_and_takes_int8(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("Hà Nội là thủ đô của Việt Nam.", encoding="utf-8")

    def output(*options):
        assert main(["eval", str(tmp_path / "a.txt"), "--device", "cpu", *options]) == 0
        return capsys.readouterr().out

    exact, rounded = json.loads(output("--json")), json.loads(output("--json", "--int8"))
    assert exact["answer_loss"] is None
    assert exact["bits_per_byte"] == pytest.approx(
        exact["loss"] * exact["tokens"] / math.log(2) / exact["bytes"]
    )
    assert 0 < abs(rounded["loss"] - exact["loss"]) < 0.05
    assert f"{exact['bits_per_byte']:.4f}" in output()
