"""Rotary positions that a scheme such as YaRN has stretched, and their two ways of pairing."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..operators import operator
from ..RotaryPositionalEmbedding import Rotation, rotate, rotation_at


class ScaledRope(nn.Module):
    """`magnitude` scales the rotated dimensions, and `score_factor` every attention score."""

    def __init__(self, frequencies: Sequence[float], magnitude: float, score_factor: float) -> None:
        super().__init__()
        # As a buffer, these would be rounded by `model.half()` and left empty by loading.
        self.frequencies = frequencies
        self._on_device: dict[torch.device, Tensor] = {}  # a CUDA graph cannot copy from the host
        self.magnitude = magnitude
        self.score_factor = score_factor

    def forward(self, positions: Tensor) -> Rotation:
        device = positions.device
        if device not in self._on_device:
            copy = torch.tensor(self.frequencies, dtype=torch.float32, device=device)
            self._on_device.setdefault(device, copy)
        return rotation_at(positions, self._on_device[device], self.magnitude)


def rotate_halves(x: Tensor, rotation: Rotation) -> Tensor:
    """Rotate x [batch, length, heads, width]. Dimension i pairs with i + width / 2."""
    return rotate(x.transpose(1, 2), rotation).transpose(1, 2)


def rotate_neighbours(x: Tensor, rotation: Rotation) -> Tensor:
    """Dimension 2i pairs with 2i + 1. The result is reordered, which no dot product notices."""
    return rotate_halves(even_then_odd(x), rotation)


@operator
def even_then_odd(x: Tensor) -> Tensor:
    return torch.cat([x[..., 0::2], x[..., 1::2]], dim=-1)
