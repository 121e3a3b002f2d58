"""The KV buffer as A.X-K2 fills it: a latent and an indexer key for each token and layer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..decoder_kv_buffer import KVBuffer, LayerCache
from ..operators import operator


class LatentBuffer(KVBuffer):
    """One more layer, the last, holds each slot's position: the indexer breaks ties by it."""

    def __init__(
        self,
        layers: int,
        widths: Sequence[int],
        prompts: int,
        slots: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        super().__init__([[(1, width) for width in widths]] * layers, prompts, slots, dtype, device)
        positions = torch.zeros(prompts, 1, slots, 1, dtype=torch.int64, device=device)
        self.layers.append([positions])
        self.parts.append(positions)
        self.rows = prompts
        self.length = 0  # the tokens that `forward` has put in each row

    def get_seq_length(self) -> int:
        return self.length

    def extend(self, tokens: int) -> list[LayerCache]:
        """Make room for `forward`'s tokens at the end of each row. The caller updates `length`."""
        start, stop = self.length, self.length + tokens
        if stop > self.capacity:
            self._move_to(max(stop, 2 * self.capacity))
        elif start and not all(map(_may_overwrite, self.parts)):
            self._move_to(self.capacity)
        slots = torch.arange(start, stop, device=self.device).expand(self.rows, -1)
        return [LayerCache([part[:, :, :stop] for part in parts], slots) for parts in self.layers]

    def _move_to(self, capacity: int) -> None:
        used = self.length
        for parts in self.layers:
            for place, part in enumerate(parts):
                spare = part.new_empty(len(part), 1, capacity - used, part.shape[3])
                parts[place] = torch.cat([part[:, :, :used], spare], dim=2)
        self.parts = [part for parts in self.layers for part in parts]
        self.capacity = capacity


def _may_overwrite(part: Tensor) -> bool:
    """A backward pass may still need it, and only inference mode may change what it made."""
    stranded = part.is_inference() and not torch.is_inference_mode_enabled()
    return not (stranded or part.requires_grad or torch.is_grad_enabled())


def key_positions(caches: Sequence[LayerCache], positions: Tensor) -> Tensor:
    """Note the new tokens' positions [batch, tokens]; return those of all slots [batch, slots]."""
    return store_positions(caches[-1].parts[0][:, 0, :, 0], caches[-1].new_slots, positions)


@operator
def store_positions(stored: Tensor, slots: Tensor, positions: Tensor) -> Tensor:
    return stored.scatter_(1, slots, positions)
