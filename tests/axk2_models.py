"""Small random A.X-K2 models, ours and Transformers', with the same weights."""

import copy

import torch
import transformers

from sai import axk2

TINY = {
    "vocab_size": 97,
    "hidden_size": 48,
    "intermediate_size": 56,
    "moe_intermediate_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "kv_lora_rank": 20,
    "q_lora_rank": 12,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 10,
    "v_head_dim": 14,
    "index_topk": 7,
    "index_head_dim": 18,
    # With this many heads no score is exactly 0, so Transformers has no tie to break at random.
    "index_n_heads": 32,
    "gated_norm_rank": 4,
    "max_position_embeddings": 256,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 16.0,
    "original_max_position_embeddings": 16,
}
VARIANTS = {
    "plain": {},
    "groups": {"n_group": 4, "topk_group": 2},
    "no choice": {"index_topk": 256, "tie_word_embeddings": True, "rms_norm_eps": 1e-2},
    "yarn": {"rope_parameters": YARN, "attention_bias": True, "norm_topk_prob": False},
    "yarn with mscale": {
        "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 1.2},
        "mlp_layer_types": ["sparse", "dense", "sparse"],
        "n_shared_experts": 2,
        "index_head_dim": 8,
    },
    "linear": {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e3, "factor": 4.0}},
    "llama3": {
        "rope_parameters": YARN
        | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        "hidden_act": "relu",
    },
    "gelu": {"hidden_act": "gelu", "num_experts_per_tok": 1, "index_topk": 1},
}


def tiny_axk2(kind="ForCausalLM", seed=0, **config):
    """Ours, in evaluation mode. No norm or bias keeps its neutral value."""
    torch.manual_seed(seed)
    model = getattr(axk2, f"AXK2{kind}")(axk2.AXK2Config(**copy.deepcopy(TINY | config)))
    for name, tensor in model.state_dict().items():
        if name.endswith("bias"):
            tensor.uniform_(-0.1, 0.1)
        elif tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5)
    return model.eval()


def native_twin(model, attention="sdpa"):
    config = copy.deepcopy(model.config)
    config._attn_implementation = attention
    twin = getattr(transformers, type(model).__name__)(config)
    twin.set_experts_implementation("eager")
    twin.load_state_dict(model.state_dict())
    return twin.eval()


def random_ids(*shape, seed=0):
    return torch.randint(3, 97, shape, generator=torch.Generator().manual_seed(seed))
