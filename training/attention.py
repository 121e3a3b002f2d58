"""Attention for training on a CPU with short rows.

PyTorch's CPU kernel skips no masked score in rows up to 512 tokens, and computes them all again
on the way back. This takes half its time, and pays by keeping the weights of the visible half.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

LONGEST_ROW = 1024  # beyond it, the weights cost much memory and save little time
QUERIES_A_BLOCK = 128


def blockwise_attention(
    query: Tensor,  # [batch, heads, length, head_dim]
    key: Tensor,  # [batch, kv_heads, length, head_dim]
    value: Tensor,
    attn_mask: Tensor | None = None,  # [batch, 1, length, length]; it must hide the future
    dropout_p: float = 0.0,
    **_: bool,
) -> Tensor:
    """Stands in for causal `scaled_dot_product_attention` with grouped queries."""
    batch, heads, length, head_dim = query.shape
    if attn_mask is None:
        attn_mask = torch.ones(length, length, dtype=torch.bool, device=query.device).tril()
    bias = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    blocks, end = [], 0
    for block in (query * head_dim**-0.5).split(QUERIES_A_BLOCK, dim=2):
        start, end = end, end + block.shape[2]
        scores = block.reshape(batch, key.shape[1], -1, head_dim) @ key[:, :, :end].mT
        masked = scores.view(batch, heads, -1, end) + bias[..., start:end, :end]
        weights = F.dropout(masked.softmax(-1), dropout_p).view_as(scores)
        blocks.append((weights @ value[:, :, :end]).view(block.shape))
    return torch.cat(blocks, dim=2)
