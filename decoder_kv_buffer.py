"""One preallocated store of keys and values, in which a prompt's beams share their past.

Each token takes a slot, and each beam has a row of flags for the slots that it may see. Choosing
beams rearranges those flags and never moves a key. A slot that no beam sees is used again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .decoder_safety import inference
from .operators import operator

FEWEST_SLOTS = 64


@dataclass(frozen=True)
class LayerCache:
    """One layer's share of a window."""

    parts: Sequence[Tensor]  # such as keys and values, each [prompts, heads, slots, width]
    new_slots: Tensor  # [prompts, tokens]

    def append(self, *new: Tensor) -> list[Tensor]:
        """Store each part's new entries [prompts, heads, tokens, width]; return the whole parts."""
        return [store(part, self.new_slots, n) for part, n in zip(self.parts, new, strict=True)]


@dataclass(frozen=True)
class Window:
    """What one pass through the network needs to know about its tokens."""

    positions: Tensor  # [prompts, tokens]
    mask: Tensor  # [prompts, 1, tokens, slots]
    layers: Sequence[LayerCache]


class Placement(NamedTuple):
    """Where a pass's tokens go; kept on the host, so that no step waits for a GPU."""

    positions: np.ndarray  # [prompts, tokens]
    slots: np.ndarray  # [prompts, tokens]
    visible: np.ndarray  # [prompts, tokens, slots in use]


def round_up_slots(slots: int) -> int:
    """One of a few sizes, which lie 64 slots apart at first, and later a quarter apart at most.

    GPU libraries plan each new shape of attention, and that takes longer than many steps.
    """
    spacing = max(FEWEST_SLOTS, 2 ** slots.bit_length() // 8)
    return math.ceil(slots / spacing) * spacing


@operator
def store(part: Tensor, slots: Tensor, new: Tensor) -> Tensor:
    part.scatter_(2, slots[:, None, :, None].expand_as(new), new.to(part.dtype))
    return part.to(new.dtype)


class KVBuffer:
    def __init__(
        self,
        shapes: Sequence[Sequence[tuple[int, int]]],  # for each layer, each part's (heads, width)
        prompts: int,
        slots: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self.layers = [
            [
                torch.empty(prompts, n, slots, width, dtype=dtype, device=device)
                for n, width in parts
            ]
            for parts in shapes
        ]
        self.parts = [part for layer in self.layers for part in layer]
        self.capacity = slots
        self.device = device
        self.visible = np.zeros((0, 1, 0), bool)  # [prompts, beams, slots in use]
        self._written = np.zeros(prompts, np.int64)  # each row's slots from here on are unwritten
        self._cleared = 0  # below this slot, unwritten slots hold zeros

    def place_prompts(self, prompts: int, start: int, stop: int) -> Placement:
        """Place tokens `start` to `stop` of the first `prompts` prompts, each at its position."""
        positions = np.tile(np.arange(start, stop), (prompts, 1))
        self._written[:prompts] = stop
        return Placement(positions, positions, np.arange(stop) <= positions[:, :, None])

    def begin(self, lengths: np.ndarray) -> None:
        """Give each prompt one beam, which sees the first `lengths` slots."""
        self.visible = np.arange(lengths.max()) < lengths[:, None, None]

    def place_beams(self, parents: np.ndarray) -> Placement:
        """Make beam i of each prompt continue beam `parents[prompt, i]` by one token."""
        return self.place_branches(self.visible[np.arange(len(parents))[:, None], parents])

    def place_branches(self, pasts: np.ndarray, held: np.ndarray | bool = False) -> Placement:
        """Add one token to each of `pasts`, [prompts, beams, slots in use].

        The slots in `held`, [prompts, slots in use], are not used again even if no beam sees them.
        """
        prompts, beams, in_use = pasts.shape
        prompt = np.arange(prompts)[:, None]
        visible = np.zeros((prompts, beams, in_use + beams), bool)
        visible[:, :, :in_use] = pasts
        taken = visible.any(axis=1)
        taken[:, :in_use] |= held
        slots = taken.argsort(kind="stable")[:, :beams]  # the first free ones
        visible[prompt, np.arange(beams), slots] = True
        self.visible = visible[:, :, : max(in_use, slots.max() + 1)]
        self._written[:prompts] = np.maximum(self._written[:prompts], slots[:, -1] + 1)
        return Placement(self.visible.sum(axis=2) - 1, slots, self.visible)

    @inference
    def keep(self, order: np.ndarray) -> None:
        """Keep the prompts in `order`. Each stays in its row, or takes that of a dropped one."""
        in_use = self.visible.shape[2]
        for target in np.flatnonzero(order != np.arange(len(order))):
            for part in self.parts:
                part[target, :, :in_use] = part[order[target], :, :in_use]
        self.visible = self.visible[order]
        self._written[: len(order)] = self._written[order]

    @inference
    def adopt(self, other: KVBuffer) -> None:
        """Copy in `other`'s prompts after these. There must be rows and slots to spare."""
        (count, beams, in_use), (more, its_beams, used) = self.visible.shape, other.visible.shape
        for part, source in zip(self.parts, other.parts, strict=True):
            part[count : count + more, :, :used] = source[:more, :, :used]
        visible = np.zeros((count + more, max(beams, its_beams), max(in_use, used)), bool)
        visible[:count, :, :in_use], visible[count:, :, :used] = self.visible, other.visible
        self._written[count : count + more] = other._written[:more]
        self.visible, self._cleared = visible, 0

    def to_device(self, array: np.ndarray) -> Tensor:
        # Only CUDA is sure to have read the array by the time that an unawaited copy returns.
        return torch.from_numpy(array).to(self.device, non_blocking=self.device.type == "cuda")

    def window(self, positions: Tensor, slots: Tensor, visible: Tensor) -> Window:
        prompts, _, in_use = visible.shape
        layers = [
            LayerCache([part[:prompts, :, :in_use] for part in parts], slots)
            for parts in self.layers
        ]
        return Window(positions, visible[:, None], layers)

    def clear_up_to(self, stop: int) -> None:
        """Zero the unwritten slots. In PyTorch's attention, a NaN spreads even if it is masked."""
        if stop <= self._cleared:
            return
        start = self._cleared
        stray = self.to_device(np.arange(start, stop) >= self._written[:, None])[:, None, :, None]
        for part in self.parts:
            part[:, :, start:stop].masked_fill_(stray, 0)
        self._cleared = stop
