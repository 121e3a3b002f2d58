"""Which keys each token may see. It is built for a few tokens at a time, and never as a square."""

from typing import NamedTuple

import torch
from torch import Tensor


class AttentionMask(NamedTuple):
    """The search gives `visible`. In `forward`, each token sees the past of its own document."""

    positions: Tensor  # of the keys, [batch, keys]
    visible: Tensor | None = None  # [batch, tokens, keys]
    documents: Tensor | None = None  # [batch, keys]; absent if each row is one document
    real: Tensor | None = None  # [batch, tokens], false on padding, which attends to nothing

    def is_causal(self, tokens: int) -> bool:
        """Whether this is the plain causal mask, with no cache, padding or packing."""
        unmarked = self.visible is None and self.documents is None and self.real is None
        return unmarked and tokens == self.positions.shape[1]

    def for_block(self, block: slice, tokens: int) -> Tensor:
        """The mask [batch, block, keys] of some tokens. It may omit the keys that follow them."""
        if self.visible is not None:
            return self.visible[:, block]
        batch, keys = self.positions.shape  # the tokens are the last of the keys
        start, stop, _ = (keys - tokens + edge for edge in block.indices(tokens))
        slots = torch.arange(stop, device=self.positions.device)
        earlier = slots <= slots[start:, None]
        if self.documents is None:
            return earlier.expand(batch, -1, -1)
        return earlier & (self.documents[:, start:stop, None] == self.documents[:, None, :stop])
