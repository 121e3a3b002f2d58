"""Each kind of PEFT adapter changes the answer as it changes `forward`, or is refused."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from models import largest_error, tiny_model
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model

import sai

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

IDS = torch.tensor([[0, 1, 7, 23], [1, 5, 6, 7]])
lora = partial(LoraConfig, task_type="CAUSAL_LM", target_modules=["wo"], init_lora_weights=False)
ia3 = IA3Config(target_modules=["down"], feedforward_modules=["down"], init_ia3_weights=False)
ADAPTERS = {
    "embedding": (lora(target_modules=["embed"]), "torch"),
    "head": (lora(target_modules=["lm_head"]), "numba"),
    "dora": (lora(use_dora=True), "torch"),
    "bias": (lora(lora_bias=True), "numba"),
    "saved norm": (lora(modules_to_save=["norm"]), "numba"),
    "tokens": (lora(trainable_token_indices={"embed": [23]}), "torch"),
    "ia3": (ia3, "torch"),
}


@pytest.mark.parametrize(("config", "back_end"), ADAPTERS.values(), ids=ADAPTERS)
def test_decoding_follows_the_adapter(config, back_end):
    model = tiny_model(vocab_size=50)
    get_peft_model(model, config).eval()
    fallback = pytest.warns(RuntimeWarning, match="SAI decodes with PyTorch")
    with fallback if back_end == "torch" else nullcontext():
        assert largest_error(model, model, [[1, 23, 5], [23]], 2, back_end=back_end) < 1e-4


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        (PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4), {}, "prompt or prefix"),
        (lora(alora_invocation_tokens=[7]), {}, "aLoRA"),
        (lora(), {"adapter_names": ["default", "__base__"]}, "adapter_names"),
    ],
)
def test_what_the_search_would_miss_is_refused(config, options, cause):
    adapted = get_peft_model(tiny_model(vocab_size=50), config).eval()
    with pytest.raises(ValueError, match=cause):
        adapted.generate(input_ids=IDS, **options)
    assert not any(module._forward_pre_hooks for module in adapted.modules())


def test_stream_refuses_a_tuned_prompt_but_the_model_inside_still_streams(tokenizer):
    model = tiny_model()
    expected = model.generate("xin chào", tokenizer, 3)
    adapted = get_peft_model(model, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4))
    with pytest.raises(ValueError, match="prompt or prefix"):
        adapted.stream("xin chào", tokenizer)
    with pytest.raises(ValueError, match="prompt or prefix"):
        adapted.score("xin chào", tokenizer)
    assert "".join(model.stream("xin chào", tokenizer, 3)) == expected


def test_stream_follows_a_lora_and_refuses_an_activated_one(tokenizer):
    adapted = get_peft_model(tiny_model(), lora()).eval()
    assert "".join(adapted.stream("xin", tokenizer, 5)) == adapted.generate("xin", tokenizer, 5)
    with pytest.raises(ValueError, match="aLoRA"):
        get_peft_model(tiny_model(), lora(alora_invocation_tokens=[7])).stream("xin", tokenizer)


@pytest.mark.usefixtures("operators")
def test_a_prompt_cache_notices_a_switched_adapter(tokenizer):
    adapted = get_peft_model(tiny_model(), lora()).eval()
    ask = partial(adapted.generate, "một hai ba " * 250, tokenizer, 4, details=True)
    cache = sai.PromptCache()
    with_adapter = ask(prompt_cache=cache)
    with adapted.disable_adapter():
        assert ask(prompt_cache=cache) == ask() != with_adapter
