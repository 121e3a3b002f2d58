"""Attention over only the chosen latents, in blocks of tokens.

Queries are [batch, tokens, heads, width] and latents [batch, keys, width]. A latent is the key of
every head, and its first `rank` numbers are their value. With no index, every key is chosen.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from ..operators import operator
from .indexer import Index, choose
from .mask import AttentionMask

# Numbers in a block's largest tensor: what a CPU's cache holds, and enough to keep a GPU busy.
CPU_BLOCK_ITEMS = 2**21
ACCELERATOR_BLOCK_ITEMS = 2**26
MOST_BLOCK_TOKENS = 256


@operator
def sparse_attention(
    query: Tensor,
    latents: Tensor,
    rank: int,
    index: Index | None,
    mask: AttentionMask,
    scale: float,
    dropout: float,
) -> Tensor:
    """Each head's mix of values, [batch, tokens, heads, rank]."""
    if index is None and mask.is_causal(query.shape[1]):
        return _to_all(query, latents, None, scale, dropout)[..., :rank]
    # Gathering again in the backward pass is cheaper than keeping tokens x top_k latents.
    learning = torch.is_grad_enabled()
    to_chosen = partial(checkpoint, _to_chosen, use_reentrant=False) if learning else _to_chosen
    mixes = []
    for block, visible, chosen in _blocks(query, index, mask):
        if chosen is None:
            mixed = _to_all(
                query[:, block], latents[:, : visible.shape[2]], visible, scale, dropout
            )
        else:
            seen = visible.gather(2, chosen)
            mixed = to_chosen(query[:, block], latents, chosen, seen, scale, dropout)
        mixes.append(mixed[..., :rank])
    mixed = torch.cat(mixes, dim=1)
    return mixed if mask.real is None else mixed * mask.real[:, :, None, None]


def attention_weights(
    query: Tensor, latents: Tensor, index: Index | None, mask: AttentionMask, scale: float
) -> Tensor:
    """For inspection: the weights that `sparse_attention` uses, [batch, heads, tokens, keys]."""
    allowed = query.new_zeros(*query.shape[:2], latents.shape[1], dtype=torch.bool)
    for block, visible, chosen in _blocks(query, index, mask):
        if chosen is not None:
            visible = visible & torch.zeros_like(visible).scatter_(2, chosen, True)
        allowed[:, block, : visible.shape[2]] = visible
    scores = torch.einsum("bthw,bkw->bhtk", query, latents) * scale
    weights = scores.masked_fill(~allowed[:, None], -torch.inf).softmax(dim=-1)
    return weights if mask.real is None else weights * mask.real[:, None, :, None]


def _blocks(
    query: Tensor, index: Index | None, mask: AttentionMask
) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
    """Each block of tokens, its mask, and its chosen keys if there are more than `top_k`."""
    batch, tokens, _, width = query.shape
    items = mask.positions.shape[1]  # for one token
    if index is not None:
        items = max(items * index.queries.shape[2], index.top_k * width)
    budget = CPU_BLOCK_ITEMS if query.is_cpu else ACCELERATOR_BLOCK_ITEMS
    size = min(max(4, budget // (batch * items)), MOST_BLOCK_TOKENS)
    for start in range(0, tokens, size):
        block = slice(start, start + size)
        visible = mask.for_block(block, tokens)
        if index is None or visible.shape[2] <= index.top_k:
            yield block, visible, None
        else:
            yield block, visible, choose(index, block, visible, mask.positions)


def _to_all(
    query: Tensor, latents: Tensor, visible: Tensor | None, scale: float, dropout: float
) -> Tensor:
    # The whole latent serves as the value: fused attention wants keys and values of one width.
    shared = latents[:, None].expand(-1, query.shape[2], -1, -1)
    mask = None if visible is None else visible[:, None]
    mixed = F.scaled_dot_product_attention(
        query.transpose(1, 2), shared, shared, mask, dropout, is_causal=mask is None, scale=scale
    )
    return mixed.transpose(1, 2)


def _to_chosen(
    query: Tensor, latents: Tensor, chosen: Tensor, seen: Tensor, scale: float, dropout: float
) -> Tensor:
    """Each token has its own keys, so the axes of tokens and of heads swap roles in this call."""
    rows = torch.arange(len(latents), device=latents.device)[:, None, None]
    if latents.is_contiguous():  # copying whole rows is several times quicker than indexing
        own = F.embedding(rows * latents.shape[1] + chosen, latents.flatten(0, 1))
    else:
        own = latents[rows, chosen]  # [batch, tokens, top_k, width]
    return F.scaled_dot_product_attention(query, own, own, seen[:, :, None], dropout, scale=scale)
