"""What the network needs of Transformers' `AXK2Config`: checks, and the rotary frequencies."""

import math
from typing import Any

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from ..RotaryPositionalEmbedding import RotaryPositionalEmbedding
from .layers import ACTIVATIONS
from .rope import ScaledRope

# The other types change their frequencies with the length, which would spoil the cached keys.
ROPE_TYPES = ("default", "yarn", "linear", "llama3")


def check_config(config: Any) -> None:
    """Refuse what would otherwise fail deep inside a layer, here or in Transformers."""
    rope, layers = config.rope_parameters, config.num_hidden_layers
    experts, kinds = config.n_routed_experts, config.mlp_layer_types
    rules = {
        "hidden_act": (config.hidden_act in ACTIVATIONS, f"one of {', '.join(ACTIVATIONS)}"),
        "rope_parameters": (
            rope["rope_type"] in ROPE_TYPES and rope.get("partial_rotary_factor", 1) == 1,
            f"of type {' or '.join(ROPE_TYPES)}, with no partial_rotary_factor",
        ),
        "qk_rope_head_dim": (
            config.qk_rope_head_dim in range(2, config.index_head_dim + 1, 2),
            "even, from 2 to index_head_dim",
        ),
        "num_key_value_heads": (  # unused here; Transformers repeats keys by the whole quotient
            config.num_attention_heads < 2 * config.num_key_value_heads,
            "num_attention_heads, since all heads share one latent already",
        ),
        "index_topk": (config.index_topk > 0, "at least 1"),
        "num_experts_per_tok": (0 < config.num_experts_per_tok <= experts, f"from 1 to {experts}"),
        "n_group": (
            config.n_group is None or 2 * config.n_group <= experts,
            "small enough to leave two experts in a group",
        ),
        "topk_group": (config.topk_group is None or config.topk_group > 0, "at least 1"),
        "mlp_layer_types": (
            len(kinds) >= layers and set(kinds) <= {"dense", "sparse"},
            f'"dense" or "sparse" for each of the {layers} layers',
        ),
    }
    for name, (holds, wanted) in rules.items():
        if not holds:
            raise ValueError(f"{name} is {getattr(config, name)!r}, and must be {wanted}")


def build_rope(config: Any) -> ScaledRope:
    rope, cpu = config.rope_parameters, torch.device("cpu")
    if rope["rope_type"] == "default":
        plain = RotaryPositionalEmbedding(config.qk_rope_head_dim, rope["rope_theta"])
        return ScaledRope(plain.frequencies(cpu).tolist(), 1.0, 1.0)
    with cpu:  # the model may be under construction on the meta device
        frequencies, magnitude = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    # YaRN's temperature, applied to queries and keys alike.
    stretch = max(1, rope["factor"] or 1)
    temperature = 1 + 0.1 * (rope.get("mscale_all_dim") or 0) * math.log(stretch)
    return ScaledRope(frequencies.tolist(), magnitude, temperature**2)
