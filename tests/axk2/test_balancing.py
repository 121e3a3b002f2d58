"""Training: the correction bias, mixed precision, and the shipped recipe."""

import copy

import pytest
import torch
from axk2_models import random_ids, tiny_axk2
from peft import LoraConfig, get_peft_model
from torch.testing import assert_close
from training_data import sentences, write_json_lines
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import sai
from sai.cli import main
from sai.training.recipe import SHIPPED_RECIPES


def biases(model):
    return torch.stack([b for name, b in model.named_buffers() if name.endswith("correction_bias")])


def learn(model, ids, **inputs):
    """A backward pass in which every token but padding, id 0, has a target."""
    model(ids, shift_labels=ids.masked_fill(ids == 0, -100), **inputs).loss.backward()


def test_the_bias_evens_out_a_lopsided_router():
    model, ids = tiny_axk2(num_hidden_layers=2).train(), random_ids(8, 7)
    router = model.model.layers[1].mlp.gate
    router.e_score_correction_bias[:3] = 0.9
    loads = []
    for _ in range(80):
        learn(model, ids)
        loads.append(router.loads)
        model.after_optimizer_step(bias_step=0.01)
    assert loads[0][:3].min() > 50 and loads[0][3:].max() < 5
    assert (loads[-1] - 8 * 7 * 3 / 8).abs().max() <= 4


def test_micro_batches_count_as_one_batch():
    whole, halves, ids = tiny_axk2().train(), tiny_axk2().train(), random_ids(4, 9)
    learn(whole, ids)
    for half in ids.chunk(2):
        learn(halves, half)
    for model in (whole, halves):
        model.after_optimizer_step()
    assert_close(biases(whole), biases(halves))
    assert not biases(whole).equal(biases(tiny_axk2()))


@pytest.mark.parametrize("way", ["masked", "packed", "checkpointed"])
def test_each_token_counts_once_and_padding_never(way):
    bare, padded, ids = tiny_axk2().train(), tiny_axk2().train(), random_ids(1, 9)
    learn(bare, ids)
    if way == "checkpointed":
        padded.activation_checkpointing_enable()
    if way == "masked":
        row = torch.nn.functional.pad(ids, (9, 0))
        learn(padded, row, attention_mask=row != 0)
    else:
        row = torch.nn.functional.pad(ids, (0, 9))
        learn(padded, row, position_ids=torch.arange(18)[None] % 9)
    for ours, expected in zip(padded.model.layers[1:], bare.model.layers[1:], strict=True):
        assert_close(ours.mlp.gate.loads, expected.mlp.gate.loads)
        assert ours.mlp.gate.loads.sum() == 9 * 3


def test_every_process_balances_by_the_loads_of_all(monkeypatch):
    whole, ids = tiny_axk2(num_hidden_layers=2).train(), random_ids(4, 9)
    here, elsewhere = copy.deepcopy(whole), copy.deepcopy(whole)
    for model, rows in [(whole, ids), (here, ids[:1]), (elsewhere, ids[1:])]:
        learn(model, rows)
    whole.after_optimizer_step()
    its_loads = elsewhere.model.layers[1].mlp.gate.loads
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda loads: loads.add_(its_loads))
    here.after_optimizer_step()
    assert_close(biases(here), biases(whole))


def test_only_training_the_router_moves_the_bias():
    model, ids = tiny_axk2(), random_ids(2, 9)
    before = biases(model)
    learn(model, ids)
    with torch.no_grad():
        model.train()(ids)
    model.generate(ids, max_new_tokens=2)
    # An adapter does not hold the bias, so it must fit the base model's.
    adapted = get_peft_model(model, LoraConfig(target_modules="all-linear"))
    learn(adapted.train(), ids)
    adapted.after_optimizer_step()
    assert biases(model).equal(before)


def test_attention_dropout_acts_in_training_and_not_in_a_search(operators):
    model, ids = tiny_axk2(attention_dropout=0.5), random_ids(1, 12)
    logits, written = model(ids).logits, model.generate(ids, max_new_tokens=8)
    assert not torch.allclose(model.train()(ids).logits, logits, atol=1e-2)
    assert_close(model.generate(ids, max_new_tokens=8), written)


@pytest.mark.filterwarnings("error")
def test_mixed_precision_routes_in_float32():
    model, ids = tiny_axk2().train(), random_ids(2, 20)
    with torch.autocast("cpu", torch.bfloat16):
        output = model(ids, labels=ids, output_router_logits=True)
    output.loss.backward()
    assert output.router_logits[0].dtype == torch.float32
    assert_close(output.loss, model(ids, labels=ids).loss, atol=0.1, rtol=0)
    assert all(w.grad.isfinite().all() for n, w in model.named_parameters() if "indexer" not in n)


@pytest.mark.parametrize("tied", [False, True])
def test_a_resumed_trainer_ends_with_the_same_weights(tmp_path, tied):
    rows = [{"input_ids": ids, "labels": ids} for ids in random_ids(16, 9)]
    arguments = TrainingArguments(tmp_path, max_steps=2, save_steps=1, use_cpu=True)
    unbroken, resumed = (tiny_axk2(seed=seed, tie_word_embeddings=tied) for seed in (0, 1))
    Trainer(unbroken, arguments, train_dataset=rows).train()
    Trainer(resumed, arguments, train_dataset=rows).train(str(tmp_path / "checkpoint-1"))
    assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_the_shipped_recipe_trains_a_model_that_stock_transformers_runs(tmp_path, capsys):
    recipe = (SHIPPED_RECIPES / "axk2-small.toml").read_text(encoding="utf-8")
    for old, new in [("steps = 400", "steps = 3"), ("batch_tokens = 4096", "batch_tokens = 256")]:
        assert old in recipe
        recipe = recipe.replace(old, new)
    (tmp_path / "recipe.toml").write_text(recipe, encoding="utf-8")
    text = write_json_lines(tmp_path / "text.jsonl", ({"text": t} for t in sentences(100)))
    data = [f"--data={source}={text}" for source in ("wikipedia", "law", "literature")]
    assert main(["train", str(tmp_path / "recipe.toml"), *data, f"--out={tmp_path / 'run'}"]) == 0

    folder = capsys.readouterr().out.splitlines()[-1]
    model, tokenizer = sai.load(folder, "cpu")
    assert model.config.index_topk == model.config.max_position_embeddings
    assert biases(model).any(dim=1).all()
    inputs = {"max_new_tokens": 8, **tokenizer("hà nội là", return_tensors="pt")}
    stock = AutoModelForCausalLM.from_pretrained(folder)
    assert_close(model.generate(**inputs), stock.generate(**inputs))
