"""Choose each token's experts, and keep their loads even without an auxiliary loss."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from ..operators import operator


class Routing(NamedTuple):
    experts: int  # for each token
    groups: int | None
    kept_groups: int | None
    normalize: bool
    factor: float


class Router(nn.Module):
    e_score_correction_bias: Tensor

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.routing = Routing(
            config.num_experts_per_tok,
            config.n_group,
            config.topk_group,
            config.norm_topk_prob,
            config.routed_scaling_factor,
        )
        count = config.n_routed_experts
        self.weight = nn.Parameter(torch.zeros(count, config.hidden_size, dtype=torch.float32))
        self.register_buffer("e_score_correction_bias", torch.zeros(count, dtype=torch.float32))
        # This is not a buffer, because DDP would overwrite every rank's buffer with rank 0's.
        self.loads: Tensor | None = None

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For x [tokens, hidden]: the logits, the chosen experts and their shares."""
        with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
            logits = F.linear(x.float(), self.weight.float())
        chosen, shares = route(logits, self.e_score_correction_bias, self.routing)
        if self.training and self.weight.requires_grad and shares.requires_grad:
            self._count_in_backward(chosen, shares)
        return logits, chosen, shares

    @torch.compiler.disable
    def _count_in_backward(self, chosen: Tensor, shares: Tensor) -> None:
        """Count only tokens with a gradient, since padding all goes to the same few experts."""

        def count(gradient: Tensor) -> None:
            loads = chosen.new_zeros(len(self.weight)) if self.loads is None else self.loads
            self.loads = loads.index_add(0, chosen.flatten(), (gradient != 0).flatten().long())

        shares.register_hook(count)

    def rebalance(self, step: float) -> None:
        """Lower the bias of each expert that had more than the mean load, and raise the rest."""
        if self.loads is None:
            return
        loads, self.loads = self.loads, None
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(loads)
        direction = (loads.sum() - loads * len(loads)).sign().float()
        self.e_score_correction_bias += step * (direction - direction.mean())


@operator
def route(logits: Tensor, bias: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
    """The chosen experts and their shares. The bias affects the choice, but not the shares."""
    scores = logits.sigmoid()
    biased_scores = scores.detach() + bias
    if routing.groups and routing.kept_groups:
        grouped = biased_scores.unflatten(1, (routing.groups, -1))
        group_scores = grouped.topk(2).values.sum(dim=-1)
        best = group_scores.topk(routing.kept_groups, sorted=False).indices
        kept = torch.zeros_like(group_scores).scatter_(1, best, 1)
        biased_scores = (grouped * kept[:, :, None]).flatten(1)
    chosen = biased_scores.topk(routing.experts, sorted=False).indices
    shares = scores.gather(1, chosen)
    if routing.normalize:
        shares = shares / (shares.sum(dim=1, keepdim=True) + 1e-20)
    return chosen, shares * routing.factor
