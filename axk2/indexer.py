"""The lightning indexer: a cheap score for every key, from which attention takes the best few."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..RotaryPositionalEmbedding import Rotation
from .rope import rotate_halves

POSITION_BITS = 30
UNSEEN = -(2**62)  # the priority of a masked key, which is below all others


class Index(NamedTuple):
    queries: Tensor  # [batch, tokens, heads, width]
    weights: Tensor  # [batch, tokens, heads]
    keys: Tensor  # [batch, keys, width]
    top_k: int


class Indexer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        heads, width = config.index_n_heads, config.index_head_dim
        self.top_k = config.index_topk
        self.widths = [config.qk_rope_head_dim, width - config.qk_rope_head_dim]
        self.wq_b = nn.Linear(config.q_lora_rank, heads * width, bias=False)
        self.wk = nn.Linear(config.hidden_size, width, bias=False)
        self.k_norm = nn.LayerNorm(width, eps=1e-6)
        self.weights_proj = nn.Linear(config.hidden_size, heads, bias=False)

    @torch.no_grad()  # a choice has no gradient
    def new_keys(self, x: Tensor, rotation: Rotation) -> Tensor:
        """[batch, tokens, 1, width]"""
        return self._rotated(self.k_norm(self.wk(x)), rotation)

    @torch.no_grad()
    def forward(self, x: Tensor, query_latent: Tensor, keys: Tensor, rotation: Rotation) -> Index:
        queries = self._rotated(self.wq_b(query_latent), rotation)
        return Index(queries, self.weights_proj(x), keys, self.top_k)

    def _rotated(self, x: Tensor, rotation: Rotation) -> Tensor:
        rope, nope = x.unflatten(-1, (-1, sum(self.widths))).split(self.widths, dim=-1)
        return torch.cat([rotate_halves(rope, rotation), nope], dim=-1)


def choose(index: Index, block: slice, visible: Tensor, positions: Tensor) -> Tensor:
    """The best keys [batch, block, top_k] of some tokens. Masked keys fill any spare places."""
    count = visible.shape[-1]
    queries, weights = index.queries[:, block].float(), index.weights[:, block].float()
    products = torch.einsum("bthw,bkw->bthk", queries, index.keys[:, :count].float()).relu_()
    scores = (weights[:, :, None] @ products)[:, :, 0]  # constant factors would change no choice
    ranked = priorities(scores, positions[:, None, :count]).masked_fill_(~visible, UNSEEN)
    return ranked.topk(index.top_k, sorted=False).indices


def priorities(scores: Tensor, positions: Tensor) -> Tensor:
    """Integers in the order of the scores, where of two equal scores the earlier key wins.

    After a ReLU many scores are exactly 0. Left to `topk`, such ties would fall differently with
    padding, with a cache, and with the slots that a beam happens to hold.
    """
    bits = scores.float().view(torch.int32)
    ordered = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    return (ordered.long() << POSITION_BITS) - positions
