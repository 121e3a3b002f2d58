"""The small parts of a block: the gated norm and the feed-forward network."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from ..operators import operator
from ..SwiGLU import swiglu

type Activation = Callable[[Tensor, Tensor], Tensor]  # of the gate and the up projection


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.gelu(gate) * up


def reglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.relu(gate) * up


ACTIVATIONS: dict[str, Activation] = {"silu": swiglu, "swish": swiglu, "gelu": geglu, "relu": reglu}


class GatedNorm(nn.Module):
    """RMSNorm, after which a low-rank network decides how much of each dimension passes."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, rank = config.hidden_size, config.gated_norm_rank
        self.norm = nn.RMSNorm(width, config.rms_norm_eps)
        self.mlp = nn.Sequential(
            OrderedDict(
                fc1=nn.Linear(width, rank, bias=False),
                silu=nn.SiLU(),
                fc2=nn.Linear(rank, width, bias=False),
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        return sigmoid_gate(normed, self.mlp(normed))


class FeedForward(nn.Module):
    def __init__(self, config: Any, ff_dim: int) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.hidden_act]
        self.gate_proj = nn.Linear(config.hidden_size, ff_dim, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, ff_dim, bias=False)
        self.down_proj = nn.Linear(ff_dim, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.activation(self.gate_proj(x), self.up_proj(x)))


@operator
def sigmoid_gate(x: Tensor, logits: Tensor) -> Tensor:
    return (x * logits.float().sigmoid()).to(x.dtype)
