"""One layer: attention, then a feed-forward network, each on a normalised residual branch."""

from torch import Tensor, nn

from .decoder_kv_buffer import LayerCache
from .GroupedQueryAttention import GroupedQueryAttention
from .RotaryPositionalEmbedding import Rotation
from .SwiGLU import SwiGLU


class DecoderBlock(nn.Module):
    def __init__(
        self,
        d_model: int,
        num_heads: int,
        num_kv_heads: int,
        ff_dim: int,
        dropout: float,
        norm_eps: float,
    ) -> None:
        super().__init__()
        self.norm1 = nn.RMSNorm(d_model, eps=norm_eps)
        self.gqa = GroupedQueryAttention(d_model, num_heads, num_kv_heads, dropout)
        self.norm2 = nn.RMSNorm(d_model, eps=norm_eps)
        self.ffn = SwiGLU(d_model, ff_dim)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        rotation: Rotation,
        mask: Tensor | None = None,
        cache: LayerCache | None = None,
    ) -> Tensor:
        x = x + self.dropout(self.gqa(self.norm1(x), rotation, mask, cache))
        return x + self.dropout(self.ffn(self.norm2(x)))
