"""Rotary positions: turn queries and keys, so that their product depends on their distance."""

import torch
from torch import Tensor, nn

from .operators import operator

type Rotation = tuple[Tensor, Tensor]  # cosines and sines, each [batch, 1, length, head_dim / 2]


class RotaryPositionalEmbedding(nn.Module):
    """Holds no table, so a long context costs nothing and loading has no buffer to restore."""

    def __init__(self, head_dim: int, theta: float) -> None:
        super().__init__()
        self.head_dim = head_dim
        self.theta = theta

    def frequencies(self, device: torch.device) -> Tensor:
        """The angle that each pair of dimensions turns from one position to the next."""
        pairs = torch.arange(0, self.head_dim, 2, dtype=torch.float32, device=device)
        return 1.0 / self.theta ** (pairs / self.head_dim)

    def forward(self, positions: Tensor) -> Rotation:
        return rotation_at(positions, self.frequencies(positions.device))


@operator
def rotation_at(positions: Tensor, frequencies: Tensor, magnitude: float = 1.0) -> Rotation:
    angles = positions[:, None, :, None] * frequencies
    return magnitude * angles.cos(), magnitude * angles.sin()


@operator
def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    """Turn x [batch, heads, length, head_dim]. Dimension i pairs with i + head_dim / 2."""
    cos, sin = (part.to(x.dtype) for part in rotation)
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
