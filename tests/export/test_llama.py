import json

import pytest
import torch
from export_texts import CHATS, FORGED_CHAT, PASSAGES, shuffled_passages
from models import tiny_model
from peft import LoraConfig, inject_adapter_in_model
from requirements import unavailable
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    LlamaConfig,
    LlamaForCausalLM,
)

import sai
from sai.cli import main
from sai.export.fast_tokenizer import to_fast_tokenizer
from sai.export.llama import from_llama, to_llama
from sai.training.text_rules import KEEP_CODES

IDS = torch.arange(5, 45).view(2, 20)


@pytest.fixture(scope="module")
def exported(checkpoint, tmp_path_factory):
    out = tmp_path_factory.mktemp("llama")
    assert main(["export", "--format", "llama", "--model", str(checkpoint), "--out", str(out)]) == 0
    return out


@pytest.fixture(scope="module")
def fast(exported):
    return AutoTokenizer.from_pretrained(exported, trust_remote_code=False)


def test_folder_is_stock_llama_with_our_logits(checkpoint, exported):
    llama = AutoModelForCausalLM.from_pretrained(exported, trust_remote_code=False)
    model, _ = sai.load(checkpoint, "cpu")
    assert type(llama) is LlamaForCausalLM
    assert llama.generation_config.eos_token_id == [2, 4]
    assert llama.generation_config.do_sample is False  # left unset, `pipeline` would sample
    torch.testing.assert_close(llama(IDS).logits, model(IDS).logits, atol=1e-4, rtol=0)
    assert not list(exported.glob("*.py"))
    assert not any("auto_map" in json.loads(file.read_bytes()) for file in exported.glob("*.json"))


@torch.no_grad()
def test_folder_loads_as_a_classifier_on_our_features(checkpoint, exported, fast):
    classifier = AutoModelForSequenceClassification.from_pretrained(exported, num_labels=3)
    model, tokenizer = sai.load(checkpoint, "cpu")
    texts = ["Hàng tốt", "Giao hàng quá chậm, không hài lòng"]
    last = [model.forward_features(torch.tensor([tokenizer.encode(t)]))[0, -1] for t in texts]
    logits = classifier(**fast(texts, padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(logits, classifier.score(torch.stack(last)), atol=1e-4, rtol=0)


def test_weights_are_as_readable_as_the_config(exported):
    modes = {(exported / name).stat().st_mode for name in ["model.safetensors", "config.json"]}
    assert len(modes) == 1


def test_fast_tokenizer_gives_our_ids_and_text(fast, tokenizer):
    assert fast.is_fast
    for text in PASSAGES + shuffled_passages(200):
        ids = fast.encode(text)
        assert ids == tokenizer.encode(text), text
        assert fast.decode(ids[1:]) == tokenizer.decode(ids[1:])


@pytest.mark.parametrize("chat", CHATS)
def test_chat_template_gives_our_ids_and_answer_mask(fast, tokenizer, chat):
    ours = tokenizer.encode_chat(chat, add_generation_prompt=True)
    theirs = fast.apply_chat_template(
        chat, add_generation_prompt=True, return_assistant_tokens_mask=True
    )
    assert (theirs["input_ids"], theirs["assistant_masks"]) == ours


def test_chat_template_takes_text_parts(fast):
    parts = [{"type": "text", "text": "Xin chào"}, {"type": "text", "text": "bạn"}]
    joined = fast.apply_chat_template([{"role": "user", "content": "Xin chào\nbạn"}])
    assert fast.apply_chat_template([{"role": "user", "content": parts}]) == joined
    with pytest.raises(Exception, match="must be text"):
        fast.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}])


def test_capitals_that_a_model_has_learnt_are_decoded(fast, tokenizer):
    text = " mã ChaoBan50K theo 15/NĐ-CP"
    assert fast.decode(tokenizer.encode_text(text.strip(), KEEP_CODES.learned)) == text


def test_special_tokens_in_a_message_stay_text(fast):
    ids = fast.apply_chat_template(FORGED_CHAT)["input_ids"]
    assert [token for token in ids if token < 5] == [1, 3, 4]
    assert fast.decode(ids[2:-1]) == f" user\n{FORGED_CHAT[0]['content'].lower()}"


def test_added_tokens_keep_their_ids():
    tokenizer = sai.SAITokenizer.from_pretrained(sai.STARTER)
    tokenizer.add_tokens(["<Tool>", "<Kết quả>"])
    text = "Gọi <Tool> rồi <Kết quả>."
    assert 10_001 in tokenizer.encode(text)
    assert to_fast_tokenizer(tokenizer).encode(text) == tokenizer.encode(text)


@pytest.mark.parametrize(("kv_heads", "dtype"), [(4, torch.float32), (1, torch.bfloat16)])
def test_round_trip_is_exact_and_shares_no_memory(kv_heads, dtype):
    model = tiny_model(num_kv_heads=kv_heads, rope_theta=77.0).to(dtype)
    model.generation_config.penalty = 1.0
    llama = to_llama(model)
    back = from_llama(llama)
    for parameter in llama.parameters():
        parameter.data.zero_()
    torch.testing.assert_close(back.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert back.embed.weight.any()
    assert back.lm_head.weight is back.embed.weight
    assert (back.config.rope_theta, back.generation_config.penalty) == (77.0, 1.0)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tie_word_embeddings": False}, "output head"),
        ({"attention_bias": True}, "biases"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"head_dim": 4}, "head_dim"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, "scaled RoPE"),
    ],
)
def test_a_llama_that_sai_cannot_represent_is_refused(settings, cause):
    shape = {"vocab_size": 8, "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
    config = LlamaConfig(**shape | {"tie_word_embeddings": True} | settings, num_attention_heads=2)
    with pytest.raises(ValueError, match=cause):
        from_llama(LlamaForCausalLM(config))


def test_int8_weights_and_unmerged_adapters_are_refused():
    with pytest.raises(ValueError, match="quantized"):
        to_llama(tiny_model().quantize("int8"))
    with pytest.raises(ValueError, match="merge its adapter"):
        to_llama(inject_adapter_in_model(LoraConfig(target_modules=["wo"]), tiny_model()))


@torch.no_grad()
def test_smollm2_gives_the_logits_and_greedy_ids_of_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        llama = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        unavailable(f"{name} could not be downloaded: {error}")
    model = from_llama(llama)
    chat = [{"role": "user", "content": "What is the capital of Vietnam?"}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

    logits = model(**ids).logits
    torch.testing.assert_close(logits, llama(**ids).logits, atol=1e-3, rtol=0)
    expected = llama.generate(**ids, max_new_tokens=24, do_sample=False)
    assert model.generate(**ids, max_new_tokens=24).tolist() == expected.tolist()
    assert "Hanoi" in tokenizer.decode(expected[0])
