"""One contract, which every model family keeps."""

import copy
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import oracle
import pytest
import torch
from axk2_models import native_twin, random_ids, tiny_axk2
from models import largest_error, tiny_model
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close
from transformers import pipeline

import sai
from sai.cli import main
from sai.export.llama import to_llama

# A family: how to make a small random one, and the same weights in stock Transformers.
FAMILIES = {"SAI": (tiny_model, to_llama), "axk2": (tiny_axk2, native_twin)}
QUESTIONS = ["Hà Nội là thủ đô của nước nào, và nằm bên sông gì?", "Xin chào"]


@pytest.fixture(params=FAMILIES)
def model(request):
    return FAMILIES[request.param][0](vocab_size=10_000)


def stock(model):
    return FAMILIES[model.config.model_type][1](model)


def greedy_without_cache(model, ids, count):
    with torch.no_grad():
        for _ in range(count):
            ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(dim=-1)], dim=1)
    return ids


def test_logits_and_loss_are_those_of_transformers(model):
    ids = random_ids(2, 20)
    found, expected = (network(ids, labels=ids) for network in (model, stock(model)))
    assert_close((found.logits, found.loss), (expected.logits, expected.loss), atol=1e-4, rtol=0)
    targets = torch.nn.functional.pad(ids[:, 1:], (0, 1), value=-100)
    assert_close(model(ids, shift_labels=targets, num_items_in_batch=19).loss, 2 * found.loss)
    assert_close(model.lm_head(model.forward_features(ids)), found.logits)
    assert model(ids, labels=torch.full_like(ids, -100)).loss == 0


def test_padding_and_packing_change_nothing(model):
    first, second = random_ids(1, 12), random_ids(1, 15, seed=1)
    both, alone = torch.cat([first, second], dim=1), model(second).logits
    padded = model(both, attention_mask=(torch.arange(27) >= 12)[None]).logits
    packed = model(both, position_ids=torch.cat([torch.arange(12), torch.arange(15)])[None]).logits
    assert padded.isfinite().all()
    assert_close((padded[:, 12:], packed[:, 12:]), (alone, alone), atol=1e-4, rtol=0)


def test_activation_checkpointing_changes_no_gradient(model):
    ids, other = random_ids(2, 20), copy.deepcopy(model)
    other.activation_checkpointing_enable()
    for network in (model, other):
        torch.manual_seed(0)
        network.train()(ids, labels=ids).loss.backward()
    assert_close([w.grad for w in other.parameters()], [w.grad for w in model.parameters()])


@pytest.mark.usefixtures("operators")
def test_cached_beams_get_the_logits_of_forward(model, caplog):
    caplog.set_level(logging.INFO, "sai.decoder")
    prompts = [random_ids(length, seed=length).tolist() for length in (40, 9, 1)]
    assert largest_error(model, model, prompts, beams=3) < 1e-4
    assert not caplog.records  # which would tell of a missing kernel


@pytest.mark.usefixtures("operators")
def test_greedy_ids_of_a_padded_batch_are_those_of_transformers(model):
    real = (torch.arange(15) >= torch.tensor([[0], [11]])).long()
    inputs = {"input_ids": random_ids(2, 15) * real, "attention_mask": real, "max_new_tokens": 12}
    assert_close(model.generate(**inputs), stock(model).generate(**inputs, do_sample=False))


def test_text_follows_the_search_rules_however_it_is_asked_for(model, tokenizer):
    answers = model.generate(QUESTIONS, tokenizer, 8, 3, details=True)
    cache = sai.PromptCache()
    for question, answer in zip(QUESTIONS * 2, answers * 2, strict=True):
        assert "".join(model.stream(question, tokenizer, 8, 3, prompt_cache=cache)) == answer.text
    prompt = tokenizer.encode_chat([{"role": "user", "content": QUESTIONS[0]}], True)[0]
    exempt = oracle.exempt_ids(tokenizer)
    ids, score = oracle.beam_search(
        oracle.next_logits(model), prompt, exempt=exempt, max_new_tokens=8, beam_size=3
    )
    assert (answers[0].token_ids, answers[0].score) == (ids, pytest.approx(score, abs=1e-4))


def test_pipeline(model, tokenizer):
    ours, theirs = (
        pipeline("text-generation", network, tokenizer=tokenizer, device="cpu")
        for network in (model, stock(model))
    )
    options = {"max_new_tokens": 6, "batch_size": 2}
    assert ours(QUESTIONS, **options) == theirs(QUESTIONS, do_sample=False, **options)


def test_a_saved_folder_serves_load_and_the_commands(model, tokenizer, tmp_path, capsys):
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    loaded, _ = sai.load(tmp_path, "cpu")
    assert type(loaded) is type(model)
    assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    chosen = ["--model", str(tmp_path), "--device", "cpu"]
    assert main(["generate", QUESTIONS[1], "--max-new-tokens", "5", *chosen]) == 0
    assert capsys.readouterr().out.strip() == model.generate(QUESTIONS[1], tokenizer, 5)
    assert main(["info", "--json", *chosen]) == 0
    assert json.loads(capsys.readouterr().out)["family"] == model.config.model_type


@pytest.mark.usefixtures("operators")
def test_generating_uses_a_lora_adapter_and_no_dropout(model):
    ids = random_ids(1, 12)
    before = model.generate(ids, max_new_tokens=8)
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        target_modules="all-linear",
        init_lora_weights=False,
        lora_dropout=0.5,
    )
    adapted = get_peft_model(model, lora)
    after = adapted.train().generate(input_ids=ids, max_new_tokens=8)
    assert not after.equal(before)
    assert_close(after, greedy_without_cache(stock(adapted.merge_and_unload().eval()), ids, 8))


@pytest.mark.usefixtures("operators")
def test_int8_has_no_float_matrices_left_and_decodes_as_it_scores(model):
    weights = model.num_parameters()
    model.quantize("int8")
    assert model.num_parameters() < weights / 100
    assert largest_error(model, model, [random_ids(6).tolist()], beams=2, steps=3) < 5e-3
    with pytest.raises(ValueError, match="quantized"):
        model.state_dict()


def test_threads_share_a_model(model):
    prompts = [random_ids(1, 10 + seed, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda ids: model.generate(ids, max_new_tokens=6), prompts))
    assert_close(found, [greedy_without_cache(model, ids, 6) for ids in prompts])
