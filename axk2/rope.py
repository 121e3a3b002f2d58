"""Rotary positions that a scheme such as YaRN has stretched, and their two ways of pairing."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..operators import operator
from ..RotaryPositionalEmbedding import Rotation, rotate, rotation_at


class ScaledRope(nn.Module):
    """`magnitude` scales the turned dimensions, and `sharpness` every attention score."""

    def __init__(self, frequencies: Sequence[float], magnitude: float, sharpness: float) -> None:
        super().__init__()
        # No buffer: a change of the model's type would round it, and loading would not fill it.
        self.frequencies = torch.tensor(frequencies, dtype=torch.float32, device="cpu")
        self.magnitude = magnitude
        self.sharpness = sharpness

    def forward(self, positions: Tensor) -> Rotation:
        frequencies = self.frequencies.to(positions.device, non_blocking=True)
        return rotation_at(positions, frequencies, self.magnitude)


def rotate_halves(x: Tensor, rotation: Rotation) -> Tensor:
    """Turn x [batch, length, heads, width]. Dimension i pairs with i + width / 2."""
    return rotate(x.transpose(1, 2), rotation).transpose(1, 2)


def rotate_neighbours(x: Tensor, rotation: Rotation) -> Tensor:
    """Dimension 2i pairs with 2i + 1. They end up in halves, which leaves dot products alone."""
    return rotate_halves(even_then_odd(x), rotation)


@operator
def even_then_odd(x: Tensor) -> Tensor:
    return torch.cat([x[..., 0::2], x[..., 1::2]], dim=-1)
