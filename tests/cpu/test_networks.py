"""Whole networks of random shapes on the kernels, against PyTorch's plain forward pass."""

import copy
import math
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from axk2_models import tiny_axk2
from cpu_checks import HALVES, SHAPES, Dice
from models import largest_error, tiny_model
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from sai.decoder import Decoder

pytestmark = pytest.mark.filterwarnings("error:SAI decodes with PyTorch")


def sai_network(dice, exact):
    kv_heads, group, width = dice.size(3), dice.size(3), 2 * dice.size(40)
    heads = kv_heads * group
    return tiny_model(
        dice.getrandbits(32),
        vocab_size=dice.size(1100, least=5),
        d_model=heads * width,
        num_heads=heads,
        num_kv_heads=kv_heads,
        num_layers=dice.size(2),
        ff_dim=dice.size(1100),
    )


def axk2_network(dice, exact):
    """Unless the arithmetic is `exact`, a close choice could flip, so everything is chosen."""
    heads, groups, rope = dice.size(17), dice.choice([None, 2]), 2 * dice.size(9)
    choices = {"index_topk": dice.size(40), "n_group": groups, "topk_group": groups and 1}
    return tiny_axk2(
        seed=dice.getrandbits(32),
        vocab_size=dice.size(300, least=5),
        hidden_size=dice.size(dice.choice([70, 600]), least=8),
        num_hidden_layers=2,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        kv_lora_rank=dice.size(dice.choice([70, 600]), least=4),
        q_lora_rank=dice.size(40, least=4),
        qk_nope_head_dim=dice.size(33),
        qk_rope_head_dim=rope,
        v_head_dim=dice.size(33),
        intermediate_size=dice.size(130),
        moe_intermediate_size=dice.size(70),
        index_n_heads=dice.size(5),
        index_head_dim=rope + dice.size(20, least=2),
        attention_bias=dice.choice([False, True]),
        **(choices if exact else {"index_topk": 256, "num_experts_per_tok": 8}),
    )


LORA_TARGETS = {
    sai_network: ["wqkv", "wo", "gate_up", "down"],
    axk2_network: ["q_a_proj", "q_gate_proj", "kv_a_proj_with_mqa", "o_proj", "wq_b"],
}
CASES = [
    pytest.param(family, dtype, lora, id=f"{family.__name__}-{str(dtype)[6:]}{'-lora' * lora}")
    for family in LORA_TARGETS
    for dtype in (torch.float32, *HALVES, torch.int8)
    for lora in (False, True)
    if not (lora and dtype == torch.int8)  # `quantize` refuses an adapter
]


@pytest.mark.parametrize(("family", "dtype", "lora"), CASES)
def test_random_networks(family, dtype, lora, monkeypatch):
    for seed in range(math.ceil(SHAPES / 10 / len(CASES))):
        print("seed", seed)  # pytest shows it with a failure
        dice = Dice(f"{family.__name__} {dtype} {lora} {seed}")
        monkeypatch.setattr("sai.cpu_runner.usable_threads", dice.threads)
        model = family(dice, exact=dtype != torch.int8)
        for weight in model.parameters():
            if weight.ndim > 1:  # at this scale every layer matters, and logits are about 1
                weight.data.normal_(std=weight.shape[-1] ** -0.5)
        model = model.quantize("int8") if dtype == torch.int8 else model.to(dtype)
        if lora:
            options = {"target_modules": LORA_TARGETS[family], "init_lora_weights": False}
            get_peft_model(model, LoraConfig(r=dice.size(17), lora_alpha=2, **options)).eval()
        lengths = [dice.size(dice.choice([9, 70])) for _ in range(dice.size(3))]
        prompts = [torch.randint(model.config.vocab_size, (n,)).tolist() for n in lengths]
        reference = copy.deepcopy(model).float()
        error = largest_error(model, reference, prompts, dice.size(11), seed, 4, back_end="numba")
        assert error < (2e-2 if dtype == torch.int8 else 1e-4)


@pytest.mark.parametrize("targets", [["kv_b_proj"], ["lm_head"]])
def test_adapters_on_the_matrices_that_axk2_reads_itself(targets):
    model = tiny_axk2(num_experts_per_tok=8, index_topk=99).bfloat16()
    get_peft_model(model, LoraConfig(r=6, target_modules=targets, init_lora_weights=False)).eval()
    reference = copy.deepcopy(model).float()
    assert largest_error(model, reference, [[5, 6, 7] * 3], beams=6, back_end="numba") < 0.1


@pytest.mark.parametrize("kind", ["float32", "int8"])
@pytest.mark.parametrize("family", [tiny_model, tiny_axk2])
def test_a_nan_in_any_weight_reaches_the_logits_as_it_does_in_pytorch(family, kind):
    layers = {"num_layers": 1} if family is tiny_model else {"num_hidden_layers": 2}
    healthy, ids = family(vocab_size=50, **layers), [3, 4, 5, 6]
    for name, weight in healthy.named_parameters():
        # In a fused matrix, the first, middle and last rows serve different ends.
        for row in {0, len(weight) * 5 // 8, len(weight) - 1} if "qkv" in name else {0}:
            model = copy.deepcopy(healthy)
            model.get_parameter(name).data[row].view(-1)[0] = math.nan
            model = model.quantize(kind) if kind == "int8" else model
            with closing(Decoder(model, [ids])) as decoder:
                found = np.isnan(decoder.start()).any()
            expected = model(torch.tensor([ids])).logits[0, -1].isnan().any()
            assert found or not expected, (name, row)


@pytest.mark.remote_code
def test_a_remote_code_folder_runs_on_its_own_kernels(tmp_path, monkeypatch):
    ids, original = torch.arange(40)[None], tiny_model(vocab_size=50, ff_dim=601)
    original.save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, trust_remote_code=True)
    package = type(model).__module__.rpartition(".")[0]
    assert package.startswith("transformers_modules.")
    for name in ("prefill", "decode_step"):
        monkeypatch.delattr(sys.modules[f"{package}.decoder_torch"].TorchRunner, name)
    options = {"max_new_tokens": 9, "num_beams": 6}
    assert model.generate(ids, **options).equal(original.generate(ids, **options))
    assert model.describe_operators().startswith("Numba kernels")
