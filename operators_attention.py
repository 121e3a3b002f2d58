"""Grouped-query attention, arranged so that each device runs it on its fast kernel."""

import torch
from torch import Tensor
from torch.nn import functional as F

QUERIES_A_BLOCK = 128
LONGEST_BLOCKWISE_ROW = 1024  # Beyond it, attention weights cost much memory and save little time.


def attend(
    query: Tensor,  # [batch, heads, length, head_dim]
    key: Tensor,  # [batch, kv_heads, keys, head_dim]
    value: Tensor,
    mask: Tensor | None,  # [batch, 1, length, keys], true where a query may look; causal if absent
    dropout: float,
    training: bool,
) -> Tensor:
    """`softmax(query @ key.mT / sqrt(head_dim)) @ value`, in the shape of `query`."""
    dropout = dropout if training else 0.0
    if mask is not None and not query.is_cpu:
        return attend_with_equal_heads(query, key, value, mask, dropout)
    if training and _suits_blocks(query, key, mask):
        return attend_blockwise(query, key, value, mask, dropout)
    return F.scaled_dot_product_attention(
        query,
        key,
        value,
        attn_mask=mask,
        dropout_p=dropout,
        is_causal=mask is None,
        enable_gqa=True,
    )


def attend_with_equal_heads(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float
) -> Tensor:
    """Gives PyTorch as many key heads as query heads, copying the mask or the keys if smaller.

    Before PyTorch 2.14, CUDA's fused kernels do not take a mask together with `enable_gqa`, and
    the fallback stores every attention weight.
    """
    batch, heads, length, head_dim = query.shape
    group = heads // key.shape[1]
    if length <= head_dim:  # as in decoding: a group's heads become further queries of one head
        query, mask = query.reshape(batch, -1, group * length, head_dim), mask.tile(group, 1)
    else:
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    attended = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, dropout_p=dropout)
    return attended.reshape(batch, heads, length, head_dim)


def attend_blockwise(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float
) -> Tensor:
    """Causal attention for training on a CPU, in half the time of PyTorch's kernel.

    That kernel skips no masked score in rows of up to 512 tokens, and computes them all again in
    the backward pass. This computes only the visible half, and keeps its weights.
    """
    batch, heads, length, head_dim = query.shape
    if mask is None:
        mask = torch.ones(length, length, dtype=torch.bool, device=query.device).tril()
    bias = torch.where(mask, 0.0, -torch.inf).to(query.dtype)
    blocks, end = [], 0
    for block in (query * head_dim**-0.5).split(QUERIES_A_BLOCK, dim=2):
        start, end = end, end + block.shape[2]
        scores = block.reshape(batch, key.shape[1], -1, head_dim) @ key[:, :, :end].mT
        masked = scores.view(batch, heads, -1, end) + bias[..., start:end, :end]
        weights = F.dropout(masked.softmax(-1), dropout).view_as(scores)
        blocks.append((weights @ value[:, :, :end]).view(block.shape))
    return torch.cat(blocks, dim=2)


def _suits_blocks(query: Tensor, key: Tensor, mask: Tensor | None) -> bool:
    is_short = query.shape[2] == key.shape[2] <= LONGEST_BLOCKWISE_ROW
    if not (query.is_cpu and query.requires_grad and is_short):
        return False
    # Reading the mask's values would cut a compiled block's graph in two.
    return mask is None or (not torch.compiler.is_compiling() and _is_causal(mask))


def _is_causal(mask: Tensor) -> bool:
    """Whether every token sees itself, and none sees a later one."""
    if mask.dtype != torch.bool or mask.shape[-2] != mask.shape[-1]:
        return False
    return bool(mask.diagonal(dim1=-2, dim2=-1).all() & ~mask.triu(1).any())
