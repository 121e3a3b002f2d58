"""The keys and values of a chat so far, kept from one call to the next."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .decoder_kv_buffer import KVBuffer
from .protocols import Network

type WeightVersion = tuple[int, torch.Size, int]  # address, shape, and count of in-place changes


class PromptCache:
    """Remembers a prompt's keys and values, so that the next turn of a chat starts from them.

    It serves one call at a time.
    """

    def __init__(self) -> None:
        self._ids: Sequence[int] = []
        self._parts: list[Tensor] = []
        self._weights: list[WeightVersion] = []

    def restore(self, model: Network, ids: Sequence[int], buffer: KVBuffer) -> int:
        """Copy in the longest remembered start of `ids`, and return its length."""
        if self._weights != _weight_versions(model):
            return 0
        differences = (i for i, (a, b) in enumerate(zip(ids, self._ids, strict=False)) if a != b)
        shared = next(differences, min(len(ids), len(self._ids)))
        for part, remembered in zip(buffer.parts, self._parts, strict=True):
            part[:, :, :shared] = remembered[:, :, :shared]
        return shared

    def agrees(self, buffer: KVBuffer, slot: int) -> bool:
        """Whether a slot that was computed again holds what is remembered, but for rounding."""
        for part, remembered in zip(buffer.parts, self._parts, strict=True):
            if part.is_floating_point():
                new, old = part[0, :, slot].float(), remembered[0, :, slot].float()
                if (new - old).norm() > max(1e-5, 4 * torch.finfo(part.dtype).eps) * old.norm():
                    return False
        return True

    def remember(self, model: Network, ids: Sequence[int], buffer: KVBuffer) -> None:
        self._ids, self._parts, self._weights = ids, buffer.parts, _weight_versions(model)


def _weight_versions(model: Network) -> list[WeightVersion]:
    return [
        (p.data_ptr(), p.shape, 0 if p.is_inference() else p._version) for p in model.parameters()
    ]
