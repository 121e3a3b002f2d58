"""Cached decoding, on both sets of operators, against the plain forward pass."""

import copy
import random
from contextlib import closing

import numpy as np
import pytest
import torch
from models import largest_error, tiny_model

import sai
from sai.decoder import Decoder


@pytest.mark.usefixtures("operators")
@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_and_ragged_batches(seed, device):
    pick = random.Random(seed).choice
    kv_heads, group, width = pick([1, 2, 3]), pick([1, 2, 3]), pick([2, 10, 16, 24, 64, 72])
    heads, vocabulary = kv_heads * group, pick([5, 67, 256])
    shape = {"d_model": heads * width, "num_heads": heads, "num_kv_heads": kv_heads}
    model = tiny_model(seed, vocab_size=vocabulary, ff_dim=pick([3, 50, 600]), **shape)
    lengths = [pick([1, 2, 7, 30, 130]) for _ in range(pick([1, 2, 4]))]
    prompts = [[pick(range(vocabulary)) for _ in range(length)] for length in lengths]
    moved = copy.deepcopy(model).to(device)
    assert largest_error(moved, model, prompts, pick([1, 2, 5, 7, 16]), seed) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_weights(operators, device, dtype):
    model = tiny_model(vocab_size=50).to(device, dtype)
    error = largest_error(model, copy.deepcopy(model).float(), [[1, 2, 3] * 9, [4]], beams=3)
    on_kernels = (operators, device) == ("numba", "cpu")  # they compute in float32
    assert error < (1e-4 if on_kernels else 30 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("operators", ["torch"], indirect=True)
def test_attention_sees_only_a_few_shapes(operators, device, monkeypatch):
    model, windows = tiny_model(vocab_size=50).to(device), set()
    step = model.decode_step

    def noting(tokens, window):
        keys = window.layers[0].parts[0]
        windows.add((keys.shape, keys.stride()))
        return step(tokens, window)

    monkeypatch.setattr(model, "decode_step", noting)
    for length in (3, 20, 41):
        ids = torch.ones(1, length, dtype=torch.long, device=device)
        model.generate(ids, max_new_tokens=200, min_new_tokens=200)
    assert len(windows) == 4


@pytest.mark.usefixtures("operators")
def test_int8_decodes_as_its_rounded_weights_do(device):
    model = tiny_model(vocab_size=50, ff_dim=77).to(device)
    rounded = copy.deepcopy(model)
    assert model.quantize("int8") is model
    for name, module in model.named_modules():
        if hasattr(module, "dequantized"):
            rounded.get_submodule(name).weight.data = module.dequantized()
    assert largest_error(model, rounded, [[1, 2, 3] * 5, [4]], beams=7) < 1e-2


@pytest.mark.usefixtures("operators")
def test_an_int8_model_may_be_cast_afterwards():
    model = tiny_model(vocab_size=50).quantize("int8").bfloat16()
    assert largest_error(model, copy.deepcopy(model).float(), [[1, 2, 3]], beams=2) < 0.2


def test_what_activation_checkpointing_leaves_behind_keeps_the_kernels():
    model = tiny_model(vocab_size=50)
    model.enable_input_require_grads()
    assert "Numba" in model.describe_operators()
    assert largest_error(model, model, [[1, 2, 3]], beams=2, back_end="numba") < 1e-4


def test_hooks_see_every_step():
    model, seen = tiny_model(vocab_size=50), []
    model.lm_head.register_forward_hook(lambda *_: seen.append(1))
    model.generate(torch.tensor([[1, 5]]), max_new_tokens=4, min_new_tokens=4)
    assert len(seen) == 4


def test_the_kernels_give_a_prompt_the_same_bits_in_any_batch():
    model = tiny_model(vocab_size=50, ff_dim=600)
    prompts = [torch.randint(50, (length,)).tolist() for length in (400, 90, 3)]

    def logits(prompts):
        with closing(Decoder(model, prompts, 1, 1)) as decoder:
            return decoder.start().tolist()

    assert logits(prompts) == [logits([prompt])[0] for prompt in prompts]


def test_beams_share_their_past_and_reuse_dead_slots():
    with closing(Decoder(tiny_model(vocab_size=50), [[1] * 1024], 5, 200)) as decoder:
        assert decoder.buffer.capacity <= 0.4 * 5 * (1024 + 200)
        decoder.start()
        memory = [part.data_ptr() for part in decoder.buffer.parts]
        for _ in range(20):
            decoder.step(np.ones((1, 5), int), np.zeros((1, 5), int))
        assert decoder.buffer.visible.shape[2] == 1024 + 19 + 5
        assert memory == [part.data_ptr() for part in decoder.buffer.parts]


@pytest.mark.usefixtures("operators")
def test_prompts_join_and_the_buffer_grows(device, monkeypatch):
    monkeypatch.setattr("sai.decoder.SPARE_SLOTS", 0)
    monkeypatch.setattr("sai.decoder_kv_buffer.FEWEST_SLOTS", 1)
    model, generator, texts = tiny_model(vocab_size=50), np.random.default_rng(0), []
    with closing(Decoder(copy.deepcopy(model).to(device))) as decoder, torch.inference_mode():
        for prompt in ([], None, None, [7, 8], [9] * 30, *[None] * 12):
            if prompt is not None:
                decoder.add(prompt)
                texts.append([prompt] * 3)
            tokens = generator.integers(50, size=(len(texts), 3))
            parents = generator.integers(3, size=tokens.shape)
            parents[-1] *= prompt is None
            logits = decoder.step(tokens, parents)
            old, texts = texts, [[None] * 3 for _ in texts]
            for (row, beam), token in np.ndenumerate(tokens):
                texts[row][beam] = text = [*old[row][parents[row, beam]], token]
                expected = model(torch.tensor([text])).logits[0, -1].numpy()
                assert np.abs(logits[row, beam] - expected).max() < 1e-4


@pytest.mark.usefixtures("operators")
def test_a_later_turn_does_not_prefill_the_earlier_ones(tokenizer, device, monkeypatch):
    model, cache = tiny_model().to(device), sai.PromptCache()
    chat = [{"role": "user", "content": "một hai ba bốn năm " * 20}]
    answer = model.generate(chat, tokenizer, 5, prompt_cache=cache)
    chat += [{"role": "assistant", "content": answer}, {"role": "user", "content": "sáu"}]
    expected = model.generate(chat, tokenizer, 5)
    read, prefill = [], model.prefill
    monkeypatch.setattr(
        model, "prefill", lambda ids, w: read.append(ids.numel()) or prefill(ids, w)
    )
    assert model.generate(chat, tokenizer, 5, prompt_cache=cache) == expected
    assert 0 < sum(read) < 35
    assert model.generate("khác", tokenizer, 5, prompt_cache=cache) == model.generate(
        "khác", tokenizer, 5
    )
