"""Multi-head latent attention, with an output gate.

A token's keys and values, for all heads, are linear maps of one short latent. So the key map is
applied to the query instead, and the value map to the result: no latent is ever expanded.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..decoder_kv_buffer import LayerCache
from ..operators import operator
from ..RotaryPositionalEmbedding import Rotation
from .indexer import Indexer
from .layers import sigmoid_gate
from .mask import AttentionMask
from .rope import rotate_neighbours
from .sparse import attention_weights, sparse_attention

LATENT_EPS = 1e-6  # these two norms ignore `rms_norm_eps`


class LatentAttention(nn.Module):
    def __init__(self, config: Any, score_factor: float) -> None:
        super().__init__()
        width, bias, query_rank = config.hidden_size, config.attention_bias, config.q_lora_rank
        self.heads, self.rank = config.num_attention_heads, config.kv_lora_rank
        # Each query and key has a part with no position ("nope") and a rotated part.
        self.nope_dim, self.rope_dim = config.qk_nope_head_dim, config.qk_rope_head_dim
        self.value_dim = config.v_head_dim
        self.scale = score_factor * (self.nope_dim + self.rope_dim) ** -0.5
        self.dropout = config.attention_dropout

        query_and_gate = self.heads * (self.nope_dim + self.rope_dim + self.value_dim)
        key_and_value = self.heads * (self.nope_dim + self.value_dim)
        self.q_a_proj = nn.Linear(width, query_rank, bias=bias)
        self.q_a_layernorm = nn.RMSNorm(query_rank, LATENT_EPS)
        self.q_gate_proj = nn.Linear(2 * query_rank, query_and_gate, bias=False)
        self.kv_a_proj_with_mqa = nn.Linear(width, self.rank + self.rope_dim, bias=bias)
        self.kv_a_layernorm = nn.RMSNorm(self.rank, LATENT_EPS)
        self.kv_b_proj = nn.Linear(self.rank, key_and_value, bias=False)
        self.o_proj = nn.Linear(self.heads * self.value_dim, width, bias=bias)
        self.indexer = Indexer(config)

    def forward(
        self,
        x: Tensor,  # [batch, tokens, hidden]
        rotation: Rotation,
        mask: AttentionMask,
        cache: LayerCache | None = None,
        attentions: list[Tensor] | None = None,
    ) -> Tensor:
        key_map, value_map = self._maps()
        raw = self.q_a_proj(x).type_as(x)  # under autocast, norms stay in full precision
        normed = self.q_a_layernorm(raw)
        heads = self.q_gate_proj(torch.cat([normed, raw], dim=-1)).unflatten(-1, (self.heads, -1))
        nope, rope, gate = heads.split([self.nope_dim, self.rope_dim, self.value_dim], dim=-1)
        query = torch.cat([per_head(nope, key_map), rotate_neighbours(rope, rotation)], dim=-1)

        latents, index_keys = self._append_keys(x, rotation, cache)
        must_choose = latents.shape[1] > self.indexer.top_k
        index = self.indexer(x, normed, index_keys, rotation) if must_choose else None
        searching = mask.visible is not None
        dropout = self.dropout if self.training and not searching else 0.0
        mixed = sparse_attention(query, latents, self.rank, index, mask, self.scale, dropout)
        if attentions is not None:
            attentions.append(attention_weights(query, latents, index, mask, self.scale))
        return self.o_proj(sigmoid_gate(per_head(mixed, value_map.mT), gate).flatten(2))

    def _append_keys(self, x: Tensor, rotation: Rotation, cache: LayerCache | None) -> list[Tensor]:
        """Cache the new tokens. Returns each key's latent and rotated part, and its indexer key."""
        projected = self.kv_a_proj_with_mqa(x).type_as(x)[:, :, None]
        latent, rope = projected.split([self.rank, self.rope_dim], dim=-1)
        latent = torch.cat([self.kv_a_layernorm(latent), rotate_neighbours(rope, rotation)], -1)
        parts = [new.transpose(1, 2) for new in (latent, self.indexer.new_keys(x, rotation))]
        return [part[:, 0] for part in (cache.append(*parts) if cache else parts)]

    def _maps(self) -> tuple[Tensor, ...]:
        """From a latent to each head's key, and to its value: [heads, width, rank] each."""
        if type(self.kv_b_proj) is nn.Linear:
            weight: Tensor = self.kv_b_proj.weight
        else:  # With an adapter or in int8, only the module knows its matrix.
            like = self.kv_a_layernorm.weight
            identity = torch.eye(self.rank, dtype=like.dtype, device=like.device)
            weight = self.kv_b_proj(identity).T.contiguous()
        return weight.unflatten(0, (self.heads, -1)).split([self.nope_dim, self.value_dim], dim=1)


@operator
def per_head(x: Tensor, matrices: Tensor) -> Tensor:
    """[batch, tokens, heads, a] times [heads, a, b]."""
    return torch.einsum("nthi,hio->ntho", x, matrices)
