"""The search's passes, on both sets of operators, and `forward` with a cache."""

import copy
import random
import subprocess
import sys
import warnings
from contextlib import closing
from pathlib import Path

import pytest
import torch
from axk2_models import VARIANTS, native_twin, random_ids, tiny_axk2
from models import largest_error
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode
from transformers import DynamicCache

from sai.axk2 import experts
from sai.decoder import Decoder

CLOSE = {"atol": 5e-5, "rtol": 1e-4}


@pytest.mark.usefixtures("operators")
@pytest.mark.parametrize("variant", VARIANTS)
def test_greedy_ids_are_those_of_transformers(variant):
    if "hidden_act" in VARIANTS[variant]:  # only SiLU has a kernel
        warnings.filterwarnings("ignore", "SAI decodes with PyTorch")
    model = tiny_axk2(**VARIANTS[variant])
    real = (torch.arange(19) >= torch.tensor([[0], [8], [17]])).long()
    inputs = {"input_ids": random_ids(3, 19) * real, "attention_mask": real, "max_new_tokens": 12}
    assert_close(model.generate(**inputs), native_twin(model).generate(**inputs, do_sample=False))


@pytest.mark.usefixtures("operators")
@pytest.mark.parametrize("seed", range(8))
def test_random_shapes_with_tied_indexer_scores_and_reused_slots(seed, device):
    pick = random.Random(seed).choice
    heads, groups = pick([1, 3, 16]), pick([None, 2])
    model = tiny_axk2(
        seed=seed,
        num_hidden_layers=2,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        kv_lora_rank=pick([5, 16, 72]),
        qk_nope_head_dim=pick([3, 32]),
        qk_rope_head_dim=pick([2, 8]),
        moe_intermediate_size=pick([5, 256]),
        index_n_heads=pick([1, 2]),
        index_topk=pick([2, 5, 20]),
        n_group=groups,
        topk_group=groups and 1,
        attention_bias=pick([False, True]),
    )
    prompts = [random_ids(pick([1, 3, 30, 140]), seed=n).tolist() for n in range(pick([1, 3]))]
    moved = copy.deepcopy(model).to(device)
    assert largest_error(moved, model, prompts, pick([1, 4, 7]), seed, steps=9) < 2e-4


@pytest.mark.parametrize("threads", [1, 8])
def test_any_number_of_threads_gives_a_prompt_the_same_bits_in_any_batch(threads, monkeypatch):
    wide = {"num_attention_heads": 16, "num_key_value_heads": 16, "moe_intermediate_size": 1024}
    model = tiny_axk2(num_hidden_layers=2, index_topk=290, kv_lora_rank=128, **wide)
    prompts = [random_ids(length, seed=length).tolist() for length in (400, 90)]

    def logits(prompts):
        with closing(Decoder(model, prompts, 1, 1)) as decoder:
            return decoder.start().tolist()

    together = logits(prompts)
    monkeypatch.setattr("sai.cpu_runner.usable_threads", lambda: threads)
    assert [logits([prompt])[0] for prompt in prompts] == together


def test_bfloat16_weights(operators, device):
    # Every expert and key is used: in 16 bits a close choice could fall the other way.
    model = tiny_axk2(num_experts_per_tok=8, index_topk=99).to(device, torch.bfloat16)
    error = largest_error(model, copy.deepcopy(model).float(), [[5, 6, 7] * 4, [4]], beams=3)
    on_kernels = (operators, device) == ("numba", "cpu")  # they compute in float32
    assert error < (1e-4 if on_kernels else 30 * torch.finfo(torch.bfloat16).eps)


def test_int8_stays_near_the_float_model():
    model, ids = tiny_axk2(num_experts_per_tok=8, index_topk=99), random_ids(2, 12)
    expected = model(ids).logits
    error = model.quantize("int8").quantize("int8")(ids).logits - expected
    assert 0 < error.norm() < 0.05 * expected.norm()
    assert model.model.layers[1].mlp.experts.down_proj.dtype == torch.int8


def test_training_does_not_load_numba_and_decoding_does_without_it():
    script = """
import sys
from axk2_models import random_ids, tiny_axk2
model, ids = tiny_axk2(), random_ids(1, 12)
model(ids, labels=ids).loss.backward()
assert "numba" not in sys.modules
sys.modules["numba"] = None
print(model.generate(ids, max_new_tokens=5).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1])
    expected = tiny_axk2().generate(random_ids(1, 12), max_new_tokens=5)
    assert printed.decode().strip() == str(expected.tolist())


@pytest.mark.parametrize("scales", [None, torch.linspace(0.5, 2, 30).view(5, 6)])
def test_the_accelerators_way_through_the_experts(scales):
    stack = experts.Stack(
        random_ids(5, 6, 7).to(torch.float32 if scales is None else torch.int8), scales
    )
    inputs = random_ids(4, 7) / 50, torch.tensor([0, 3, 3, 4]), stack
    assert_close(experts.project_each_row(*inputs), experts.project_each_expert(*inputs))


@pytest.mark.usefixtures("operators")
def test_unchosen_experts_are_never_read():
    model, ids = tiny_axk2(), random_ids(1, 12)
    for block in model.model.layers[1:]:
        block.mlp.gate.e_score_correction_bias[:4] = -9
    expected = model.generate(ids, max_new_tokens=6)
    for block in model.model.layers[1:]:
        block.mlp.experts.gate_up_proj.data[:4] = torch.nan
    assert_close(model.generate(ids, max_new_tokens=6), expected)


@torch.no_grad()
def test_only_the_indexer_works_harder_in_a_longer_context():
    model = tiny_axk2(index_n_heads=2)

    def work_of_a_step(context):
        cache = model(random_ids(1, context)).past_key_values
        assert [part.shape[1::2] for part in cache.layers[0]] == [(1, 20 + 8), (1, 18)]
        with FlopCounterMode(display=False) as counter:
            model(random_ids(1, 1), past_key_values=cache)
        return counter.get_total_flops()

    layers, heads, width = 3, 2, 18
    assert work_of_a_step(120) - work_of_a_step(20) == 100 * layers * 2 * heads * (width + 1)


class LargestTensor(TorchDispatchMode):
    items = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.items = max([self.items, *sizes])
        return result


@pytest.mark.parametrize("top_k", [7, 2000])
def test_no_tensor_is_context_by_context(top_k):
    model = tiny_axk2(num_hidden_layers=1, index_n_heads=2, index_topk=top_k)
    ids = random_ids(1, 1500)
    with LargestTensor() as largest:
        model(ids, attention_mask=(torch.arange(1500) > 4)[None], labels=ids).loss.backward()
    assert largest.items < 1500**2 / 2


@pytest.mark.parametrize("name", ["past_key_values", "cache"])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, torch.enable_grad])
def test_forward_in_pieces_equals_forward_at_once(mode, name):
    model, ids = tiny_axk2(index_n_heads=1), random_ids(2, 30)
    real = torch.arange(30) >= torch.tensor([[0], [6]])
    with mode():
        first = model(ids[:, :4], real[:, :4])
    logits, cache = [first.logits], first.past_key_values
    with torch.set_grad_enabled(mode is torch.enable_grad):
        for start, stop in [(4, 5), (5, 6), (6, 20), (20, 21), (21, 30)]:
            logits.append(model(ids[:, start:stop], real[:, :stop], **{name: cache}).logits)
    assert cache.get_seq_length() == 30
    results = [torch.cat(logits, dim=1), model(ids, real, use_cache=False).logits]
    assert_close(*results, **CLOSE)
    if mode is torch.enable_grad:
        embedding = model.model.embed_tokens.weight
        assert_close(*(torch.autograd.grad(r.sin().mean(), embedding) for r in results), **CLOSE)


def test_a_cache_that_does_not_fit_is_refused_and_not_spoilt():
    model, ids = tiny_axk2(), random_ids(2, 9)
    with pytest.raises(ValueError, match=r"DynamicCache.*own KV buffer"):
        model(ids, past_key_values=DynamicCache(config=model.config))
    cache = model(ids[:, :5]).past_key_values
    with pytest.raises(ValueError, match="2 rows"):
        model(ids[:1, 5:], past_key_values=cache)
    with pytest.raises(ValueError, match=r"attention_mask is \[2, 4\], not \[2, 9\]"):
        model(ids[:, 5:], torch.ones(2, 4), past_key_values=cache)
    with pytest.raises(IndexError):
        model(ids[:, 5:] + 100, past_key_values=cache)
    found = model(ids[:, 5:], past_key_values=cache, logits_to_keep=2).logits
    assert_close(found, model(ids).logits[:, -2:], **CLOSE)
