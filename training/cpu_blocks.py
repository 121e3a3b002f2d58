"""Training SAI's blocks on a CPU: short rows trade memory for time, and long rows need less."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from ..DecoderBlock import DecoderBlock
from .recipe import RunOptions

LONGEST_SHORT_ROW = 1024  # beyond it, attention weights cost much memory and save little time
QUERIES_A_BLOCK = 128
# The rest is elementwise, and computing it again takes no longer than storing it.
WORTH_KEEPING = [
    torch.ops.aten.mm.default,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default,
]


def suit_to_cpu(model: nn.Module, row_length: int, options: RunOptions) -> None:
    keep = partial(create_selective_checkpoint_contexts, WORTH_KEEPING)
    for block in (module for module in model.modules() if isinstance(module, DecoderBlock)):
        if row_length <= LONGEST_SHORT_ROW:
            block.gqa.attend = blockwise_attention
        elif not (options.compile or options.activation_checkpointing):  # they recompute already
            forward = partial(checkpoint, block.forward, use_reentrant=False, context_fn=keep)
            block.forward = forward  # type: ignore[method-assign]


def blockwise_attention(
    query: Tensor,  # [batch, heads, length, head_dim]
    key: Tensor,  # [batch, kv_heads, length, head_dim]
    value: Tensor,
    attn_mask: Tensor | None = None,  # [batch, 1, length, length]; it must hide the future
    dropout_p: float = 0.0,
    **_: bool,
) -> Tensor:
    """Stands in for causal `scaled_dot_product_attention` with grouped queries, in half the time.

    That kernel skips no masked score in rows up to 512 tokens, and computes them all again on the
    way back. This keeps the weights of the visible half instead.
    """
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
