"""Grouped-query attention, arranged so that each device runs it on its fast kernel."""

from torch import Tensor
from torch.nn import functional as F


def attend(
    query: Tensor,  # [batch, heads, length, head_dim]
    key: Tensor,  # [batch, kv_heads, keys, head_dim]
    value: Tensor,
    mask: Tensor | None,  # [batch, 1, length, keys], true where a query may look; causal if absent
    dropout: float,
) -> Tensor:
    """`softmax(query @ key.mT / sqrt(head_dim)) @ value`, in the shape of `query`."""
    if mask is not None and not query.is_cpu:
        return attend_with_equal_heads(query, key, value, mask, dropout)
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
