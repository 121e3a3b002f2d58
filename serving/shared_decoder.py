"""A decoder whose prompts come and go."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from ..decoder import Decoder, Pass, Replay

SPARE_SLOTS = 256


class SharedDecoder(Decoder):
    """It starts with no prompt, and its buffer grows with what is really in use."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, [[0]], beams=1, new_tokens=1)
        # Under load the batch keeps returning to the same few sizes.
        self._replays: dict[tuple[int, ...], Replay | None] = {}

    @torch.inference_mode()
    def add(self, ids: Sequence[int]) -> None:
        """Read `ids` into a new last row, which the next step continues as one beam."""
        with closing(Decoder(self.model, [[*ids, 0]], beams=1, new_tokens=1)) as reader:
            reader._prefill([ids], 0)
        reader.buffer.begin(np.array([len(ids)]))
        count, _, in_use = self.buffer.visible.shape
        self._reserve(count + 1, max(in_use, len(ids)))
        self.buffer.adopt(reader.buffer)

    def step(self, tokens: np.ndarray, parents: np.ndarray) -> np.ndarray:
        self._reserve(len(tokens), self.buffer.visible.shape[2] + tokens.shape[1])
        return super().step(tokens, parents)

    def _reserve(self, prompts: int, slots: int) -> None:
        old, part = self.buffer, self.buffer.parts[0]
        if prompts <= len(part) and slots <= old.capacity:
            return
        self._drop_replay()
        self._replays.clear()
        with torch.inference_mode():
            capacity = slots * 5 // 4 + SPARE_SLOTS
            self.buffer = self.model.init_cache(2 * prompts, capacity, part.dtype)
            self.buffer.adopt(old)

    def _record(self, run: Pass, shape: tuple[int, ...]) -> None:
        if shape in self._replays:
            self._drop_replay()
        else:
            super()._record(run, shape)
        self._replay = self._replays.setdefault(shape, self._replay)
