"""The A.X-K2 network. Its modules have the names that they have in Transformers' version.

`config` is any object with the attributes of `AXK2Config`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..decoder_kv_buffer import LayerCache
from ..RotaryPositionalEmbedding import Rotation
from .attention import LatentAttention
from .cache import LatentBuffer
from .experts import MixtureOfExperts
from .layers import FeedForward, GatedNorm
from .mask import AttentionMask
from .rope import ScaledRope


@dataclass(frozen=True)
class Trace:
    """Each list that is given receives one tensor from every layer that has one."""

    hidden_states: list[Tensor] | None = None
    attentions: list[Tensor] | None = None
    router_logits: list[Tensor] | None = None


NO_TRACE = Trace()


class AXK2Block(nn.Module):
    def __init__(self, config: Any, has_experts: bool, score_factor: float) -> None:
        super().__init__()
        self.has_experts = has_experts
        self.input_layernorm = GatedNorm(config)
        self.self_attn = LatentAttention(config, score_factor)
        self.post_attention_layernorm: nn.Module
        self.mlp: nn.Module
        if has_experts:
            self.post_attention_layernorm = GatedNorm(config)
            self.mlp = MixtureOfExperts(config)
        else:
            self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
            self.mlp = FeedForward(config, config.intermediate_size)

    def forward(
        self,
        x: Tensor,
        rotation: Rotation,
        mask: AttentionMask,
        cache: LayerCache | None,
        trace: Trace,
    ) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotation, mask, cache, trace.attentions)
        normed = self.post_attention_layernorm(x)
        return x + (self.mlp(normed, trace.router_logits) if self.has_experts else self.mlp(normed))


class AXK2Network(nn.Module):
    def __init__(self, config: Any, rope: ScaledRope, /, **other_bases: Any) -> None:
        super().__init__(**other_bases)
        self.gradient_checkpointing = False
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        self.rope = rope
        self.layers = nn.ModuleList(
            AXK2Block(config, kind == "sparse", rope.score_factor)
            for kind in config.mlp_layer_types[: config.num_hidden_layers]
        )
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.cached_widths = (config.kv_lora_rank + config.qk_rope_head_dim, config.index_head_dim)

    def forward_features(
        self,
        inputs: Tensor,  # token ids [batch, length], or their embeddings
        positions: Tensor,  # [batch, length]
        mask: AttentionMask,
        caches: Sequence[LayerCache] | None = None,
        trace: Trace = NO_TRACE,
    ) -> Tensor:
        x = inputs if inputs.is_floating_point() else self.embed_tokens(inputs)
        rotation = self.rope(positions)
        for layer, block in enumerate(self.layers):
            if trace.hidden_states is not None:
                trace.hidden_states.append(x)
            if self.gradient_checkpointing and torch.is_grad_enabled() and not caches:
                x = checkpoint(block, x, rotation, mask, None, trace, use_reentrant=False)
            else:
                x = block(x, rotation, mask, caches[layer] if caches else None, trace)
        return self.norm(x)

    def init_cache(self, prompts: int, slots: int, dtype: torch.dtype) -> LatentBuffer:
        device = self.norm.weight.device
        return LatentBuffer(len(self.layers), self.cached_widths, prompts, slots, dtype, device)
