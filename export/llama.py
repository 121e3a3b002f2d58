"""SAI is Llama with fused projections, so each direction is a split or a concatenation."""

from collections.abc import Iterator
from copy import deepcopy
from typing import cast

import torch
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedConfig

from ..configuration_sai import SAIConfig
from ..faq import is_bot
from ..modeling_sai import SAIForCausalLM
from ..protocols import LanguageModel

# SAI's name of a setting -> Llama's.
SETTINGS = {
    "vocab_size": "vocab_size",
    "d_model": "hidden_size",
    "num_heads": "num_attention_heads",
    "num_kv_heads": "num_key_value_heads",
    "num_layers": "num_hidden_layers",
    "ff_dim": "intermediate_size",
    "max_seq_len": "max_position_embeddings",
    "norm_eps": "rms_norm_eps",
    "pad_token_id": "pad_token_id",
    "bos_token_id": "bos_token_id",
    "eos_token_id": "eos_token_id",
}
# A module of a SAI block -> the Llama modules whose rows it stacks, in order.
BLOCK_MODULES = {
    "norm1": ["input_layernorm"],
    "gqa.wqkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "gqa.wo": ["self_attn.o_proj"],
    "norm2": ["post_attention_layernorm"],
    "ffn.gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "ffn.down": ["mlp.down_proj"],
}
_UNSUPPORTED = "SAI cannot represent this Llama, which has"


def to_llama(model: LanguageModel) -> LlamaForCausalLM:
    """A stock Llama with a copy of `model`'s weights, on the CPU and in evaluation mode."""
    config = llama_config(model)
    weights = {name: weight.to("cpu", copy=True) for name, weight in llama_weights(model)}
    llama = LlamaForCausalLM.from_pretrained(
        None, config=config, state_dict=weights, dtype=weights["model.embed_tokens.weight"].dtype
    )
    llama.generation_config = deepcopy(model.generation_config)
    return llama


def from_llama(llama: LlamaForCausalLM) -> SAIForCausalLM:
    """A SAI model with a copy of `llama`'s weights, on the CPU and in evaluation mode."""
    require_plain_llama(llama.config)
    if not torch.equal(llama.lm_head.weight, llama.model.embed_tokens.weight):
        raise ValueError(f"{_UNSUPPORTED} an output head apart from the embedding")
    settings = llama.config.to_dict()
    config = SAIConfig(
        **{ours: settings[theirs] for ours, theirs in SETTINGS.items()},
        rope_theta=settings["rope_parameters"]["rope_theta"],
        dropout=settings["attention_dropout"],
    )
    source = llama.state_dict()
    weights = {
        ours: torch.cat([source[name].cpu() for name in theirs])
        for ours, theirs in _tensor_names(config.num_layers)
    }
    model = SAIForCausalLM.from_pretrained(
        None, config=config, state_dict=weights, dtype=llama.dtype
    )
    model.generation_config = deepcopy(llama.generation_config)
    # Left unset, `pipeline` would sample.
    model.generation_config.do_sample = bool(llama.generation_config.do_sample)
    return model


def llama_config(model: LanguageModel) -> LlamaConfig:
    if is_bot(model):
        raise ValueError(
            "a taught bot cannot be exported as Llama or GGUF: SAI's own code chooses its answers, "
            "and those formats hold only a network, which would make answers up; export it with "
            "--format hub, or serve it with `sai serve`"
        )
    if model.config.model_type != SAIConfig.model_type:
        raise ValueError(
            "only SAI models convert to Llama and GGUF, and this one is "
            f"{model.config.model_type}, which has other layers; export it with --format hub"
        )
    return LlamaConfig(
        **{theirs: getattr(model.config, ours) for ours, theirs in SETTINGS.items()},
        rope_parameters={"rope_type": "default", "rope_theta": float(model.config.rope_theta)},
        tie_word_embeddings=True,
    )


def llama_weights(model: LanguageModel) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield views of `model`'s weights under Llama's names; the tied head is left out."""
    config, source = model.config, cast(SAIForCausalLM, model).state_dict()
    kv_rows = config.num_kv_heads * (config.d_model // config.num_heads)
    for ours, theirs in _tensor_names(config.num_layers):
        if ours not in source:
            raise ValueError(f"the model has no {ours}; merge its adapter first (merge_and_unload)")
        if ours.endswith("wqkv.weight"):
            parts = source[ours].split([config.d_model, kv_rows, kv_rows])
        else:
            parts = source[ours].chunk(len(theirs))
        yield from zip(theirs, parts, strict=True)


def _tensor_names(num_layers: int) -> Iterator[tuple[str, list[str]]]:
    yield "embed.weight", ["model.embed_tokens.weight"]
    for n in range(num_layers):
        for ours, theirs in BLOCK_MODULES.items():
            yield f"blocks.{n}.{ours}.weight", [f"model.layers.{n}.{t}.weight" for t in theirs]
    yield "norm.weight", ["model.norm.weight"]


def require_plain_llama(config: PreTrainedConfig) -> None:
    """Refuse what SAI cannot represent, as far as the config shows it before any weights load."""
    if config.model_type != "llama":
        raise ValueError(f"expected a Llama model, and this one is {config.model_type}")
    unsupported = {
        "biases": config.attention_bias or config.mlp_bias,
        f"the activation {config.hidden_act}": config.hidden_act != "silu",
        "scaled RoPE": config.rope_parameters["rope_type"] != "default",
        "a head_dim other than hidden_size / heads": (
            config.head_dim * config.num_attention_heads != config.hidden_size
        ),
    }
    if found := [feature for feature, present in unsupported.items() if present]:
        raise ValueError(f"{_UNSUPPORTED} {' and '.join(found)}")
