"""Which keys each token may see, told a few tokens at a time, so that no square mask exists."""

from typing import NamedTuple

import torch
from torch import Tensor


class Sight(NamedTuple):
    """Without a `mask`, the tokens are the last of the keys, and see their own document's past."""

    positions: Tensor  # of the keys, [batch, keys]
    mask: Tensor | None = None  # from the search, [batch, tokens, keys]
    documents: Tensor | None = None  # [batch, keys]; absent if each row is one document
    real: Tensor | None = None  # [batch, tokens], false on padding, which attends to nothing

    def is_plain(self, tokens: int) -> bool:
        """Whether a causal mask says it all."""
        unmarked = self.mask is None and self.documents is None and self.real is None
        return unmarked and tokens == self.positions.shape[1]

    def of(self, block: slice, tokens: int) -> Tensor:
        """What a block of the tokens sees, [batch, block, keys up to the last that it might]."""
        if self.mask is not None:
            return self.mask[:, block]
        batch, keys = self.positions.shape
        start, stop, _ = (keys - tokens + edge for edge in block.indices(tokens))
        slots = torch.arange(stop, device=self.positions.device)
        earlier = slots <= slots[start:, None]
        if self.documents is None:
            return earlier.expand(batch, -1, -1)
        return earlier & (self.documents[:, start:stop, None] == self.documents[:, None, :stop])
