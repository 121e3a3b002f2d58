"""Self-attention in which each group of query heads shares one key and value head."""

from torch import Tensor, nn

from .decoder_kv_buffer import LayerCache
from .operators_attention import attend
from .RotaryPositionalEmbedding import Rotation, rotate


class GroupedQueryAttention(nn.Module):
    def __init__(self, d_model: int, num_heads: int, num_kv_heads: int, dropout: float) -> None:
        super().__init__()
        self.head_dim = d_model // num_heads
        self.head_counts = [num_heads, num_kv_heads, num_kv_heads]
        self.dropout = dropout
        self.wqkv = nn.Linear(d_model, sum(self.head_counts) * self.head_dim, bias=False)
        self.wo = nn.Linear(d_model, d_model, bias=False)

    def forward(
        self,
        x: Tensor,  # [batch, length, d_model]
        rotation: Rotation,
        mask: Tensor | None = None,  # [batch, 1, length, keys], true where a query may look
        cache: LayerCache | None = None,
    ) -> Tensor:
        heads = self.wqkv(x).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
        query, key, value = heads.split(self.head_counts, dim=1)  # [batch, heads, length, head_dim]
        query, key = rotate(query, rotation), rotate(key, rotation)
        if cache is not None:
            key, value = cache.append(key, value)
        attended = attend(query, key, value, mask, self.dropout, self.training)
        return self.wo(attended.transpose(1, 2).flatten(2))
