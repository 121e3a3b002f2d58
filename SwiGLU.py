"""The feed-forward network: one projection gates another."""

from torch import Tensor, nn
from torch.nn import functional as F

from .operators import operator


class SwiGLU(nn.Module):
    def __init__(self, d_model: int, ff_dim: int) -> None:
        super().__init__()
        self.gate_up = nn.Linear(d_model, 2 * ff_dim, bias=False)
        self.down = nn.Linear(ff_dim, d_model, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down(swiglu(gate, up))


@operator
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up
