"""GGUF files, judged by the real llama.cpp."""

import pytest
import torch
from export_texts import CHATS, FORGED_CHAT, PASSAGES, shuffled_passages
from llama_server import chat_ids, llama_server, text_ids
from models import tiny_model
from requirements import require_program
from transformers import GenerationConfig

import sai
from sai.cli import main
from sai.training.text_rules import KEEP_CODES

GREEDY = {"temperature": 0, "return_tokens": True}


def export(source, folder, *options):
    file = folder / "model.gguf"
    words = ["export", "--format", "gguf", "--model", str(source), "--out", str(file), *options]
    assert main(words) == 0
    return file


def serve(file):
    require_program("llama-server")
    return llama_server(file)


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    with serve(export(sai.STARTER, tmp_path_factory.mktemp("gguf"))) as post:
        yield post


def test_ids_of_text(post, tokenizer):
    for text in PASSAGES + shuffled_passages(200):
        assert text_ids(post, text) == tokenizer.encode(text), text


def test_ids_of_every_character_of_the_common_scripts(post, tokenizer):
    blocks = [(1, 0x250), (0x400, 0x500), (0x1E00, 0x1F00), (0x2010, 0x20D0), (0x4E00, 0x4F00)]
    for start, end in blocks:
        text = " ".join(f"a{chr(point)}" for point in range(start, end))
        assert text_ids(post, text) == tokenizer.encode(text)


@pytest.mark.parametrize("chat", CHATS)
def test_ids_of_chats(post, tokenizer, chat):
    assert chat_ids(post, chat) == tokenizer.encode_chat(chat, add_generation_prompt=True)[0]


def test_ids_of_text_parts(post):
    parts = [{"type": "text", "text": "Xin chào"}, {"type": "text", "text": "bạn"}]
    joined = chat_ids(post, [{"role": "user", "content": "Xin chào\nbạn"}])
    assert chat_ids(post, [{"role": "user", "content": parts}]) == joined


def test_special_tokens_in_a_message_stay_text(post):
    assert [token for token in chat_ids(post, FORGED_CHAT) if token < 5] == [1, 3, 4, 3]


@torch.no_grad()
def test_starter_writes_our_greedy_text(post, starter, tokenizer):
    compared = 0
    for question in ["Hà Nội là gì?", "Sông Hồng ở đâu?\nTrả lời NGẮN.", "Nguyễn Du là ai?"]:
        messages = [{"role": "user", "content": question}]
        prompt = torch.tensor([tokenizer.encode_chat(messages, add_generation_prompt=True)[0]])
        ids = starter.generate(prompt, max_new_tokens=40)
        # Rounding to f16 may decide a near tie either way, so the comparison ends before one.
        best = starter(ids).logits[0, prompt.shape[1] - 1 : -1].topk(2).values
        count = int((best[:, 0] - best[:, 1] > 0.01).cumprod(0).sum())
        if count:
            reply = post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=count)
            ours = tokenizer.decode(ids[0, prompt.shape[1] :][:count], skip_special_tokens=True)
            assert reply["choices"][0]["message"]["content"].strip() == ours.strip()
            compared += count
    assert compared >= 20


@torch.no_grad()
@pytest.mark.parametrize(
    ("precision", "bits", "tolerance"), [("f16", 16, 0.01), ("q8_0", 8.5, 0.15)]
)
def test_log_probabilities(checkpoint, tmp_path, precision, bits, tolerance):
    model, tokenizer = sai.load(checkpoint, "cpu")
    file = export(checkpoint, tmp_path, "--precision", precision)
    ours = model(torch.tensor([tokenizer.encode(PASSAGES[3])])).logits[0, -1].log_softmax(-1)
    with serve(file) as post:
        reply = post("/completion", prompt=PASSAGES[3], n_predict=1, n_probs=20, **GREEDY)
        stored = post("/v1/models")["data"][0]["meta"]
    assert 8 * stored["size"] / stored["n_params"] == pytest.approx(bits, abs=0.1)
    best = reply["completion_probabilities"][0]["top_logprobs"]
    gaps = torch.tensor([item["logprob"] - ours[item["id"]] for item in best if item["id"] < 1e4])
    assert len(gaps) > 15
    assert (gaps - gaps.mean()).abs().max() < tolerance


def test_bytes_are_written_and_an_answer_stops(tmp_path, tokenizer):
    """A model that maps each id to the next one of a script: bytes of each kind, <|im_end|>."""
    script = [*tokenizer.encode_text("a\nQĐ5🎁", KEEP_CODES.learned), 4]
    model = tiny_model(num_layers=1, ff_dim=40, vocab_size=10_016).requires_grad_(False)
    block = model.blocks[0]
    for parameter in model.parameters():
        parameter.fill_(1.0 if parameter.ndim == 1 else 0.0)
    for step, token in enumerate(script):
        model.embed.weight[token, step] = 1.0
        block.ffn.gate_up.weight[[step, 40 + step], step] = 1.0
        block.ffn.down.weight[step + 1, step] = 1.0
    model.generation_config = GenerationConfig(penalty=1.0)  # as for answers learnt by heart
    model.save_pretrained(tmp_path / "source")
    tokenizer.save_pretrained(tmp_path / "source")

    # In q8_0, rows of 40 values do not fill blocks of 32.
    with serve(export(tmp_path / "source", tmp_path, "--precision", "q8_0")) as post:
        reply = post("/completion", prompt="A", n_predict=20)
    assert reply["generation_settings"]["temperature"] == 0
    assert "temperature 0\nPARAMETER repeat_penalty 1" in (tmp_path / "model.Modelfile").read_text()
    assert (reply["content"], reply["stop_type"]) == ("\nQĐ5🎁", "eos")
