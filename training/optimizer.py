"""Muon for the blocks' matrices and AdamW for the rest, as one optimiser; and the schedule.

`torch.optim.Muon` does not serve: it takes no stack of experts, and it always orthogonalises
in bf16, which many processors only emulate.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from transformers import PreTrainedModel

from .recipe import Stage

MOMENTUM = 0.95
ADAM_BETAS = (0.9, 0.99)
# Keller Jordan's quintic, which drives every singular value to about 1 in five rounds.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ROUNDS = 5
TINY = 1e-12
# Weights in one batch of matrices: about what a CPU's cache holds, and enough to keep a GPU busy.
CPU_BATCH_WEIGHTS = 2**20
ACCELERATOR_BATCH_WEIGHTS = 2**24


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Nearly the closest semi-orthogonal matrix to each of [..., rows, columns]."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = (matrices.mT if tall else matrices).reshape(-1, *sorted(matrices.shape[-2:]))
    x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=TINY)).to(dtype)
    a, b, c = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).reshape(matrices.shape).contiguous().to(matrices.dtype)


def batches_of_one_shape(weights: list[Tensor]) -> Iterator[list[Tensor]]:
    """The weights in batches that can be stacked, and whose stack takes bounded memory."""
    by_shape: dict[torch.Size, list[Tensor]] = {}
    for weight in weights:
        by_shape.setdefault(weight.shape, []).append(weight)
    for alike in by_shape.values():
        limit = CPU_BATCH_WEIGHTS if alike[0].is_cpu else ACCELERATOR_BATCH_WEIGHTS
        size = max(1, limit // alike[0].numel())
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


class MuonWithAdamW(torch.optim.Optimizer):
    """A group whose `muon` is true gets Muon; any other gets AdamW."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype = torch.float32) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0, "muon": False})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if group["muon"]:
                for batch in batches_of_one_shape(weights):
                    self._muon(batch, group["lr"], group["weight_decay"])
            elif weights:
                self._adamw(weights, group["lr"], group["weight_decay"])

    def _muon(self, weights: list[Any], lr: float, decay: float) -> None:
        """One step for weights of one shape. Each moves as it would alone."""
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["momentum"] = torch.zeros_like(weight)
                state["row_squares"] = torch.zeros_like(weight.sum(-1, keepdim=True))
        gradients = [weight.grad for weight in weights]
        momenta = [state["momentum"] for state in states]
        row_squares = [state["row_squares"] for state in states]

        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        nesterov = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM))
        updates = self._orthogonal(nesterov)
        # NorMuon: even out the steps of the output neurons, keeping the size of the whole.
        squares = updates.square().mean(-1, keepdim=True)
        torch._foreach_lerp_(row_squares, squares.unbind(), 1 - MOMENTUM)
        scale = torch.stack(row_squares).clamp(min=TINY).rsqrt()
        before, after = (part.sum(-2, keepdim=True) for part in (squares, squares * scale**2))
        updates *= scale * (before / after.clamp(min=TINY)).sqrt()

        rows, columns = updates.shape[-2:]
        torch._foreach_mul_(weights, 1 - lr * decay)
        torch._foreach_add_(weights, updates.unbind(), alpha=-lr * max(1, rows / columns) ** 0.5)

    def _orthogonal(self, direction: Any) -> Tensor:
        if not hasattr(direction, "full_tensor"):
            return orthogonalize(direction, self.dtype)
        from torch.distributed.tensor import distribute_tensor

        # FSDP holds a slice of each matrix, and this needs all of it.
        whole = orthogonalize(direction.full_tensor(), self.dtype)
        mesh, placements = direction.device_mesh, direction.placements
        return distribute_tensor(whole, mesh, placements, src_data_rank=None)

    def _adamw(self, weights: list[Any], lr: float, decay: float) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["step"] = torch.zeros(())
                state["exp_avg"] = torch.zeros_like(weight)
                state["exp_avg_sq"] = torch.zeros_like(weight)
        adamw(
            weights,
            [weight.grad for weight in weights],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=lr,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def build_optimizer(model: PreTrainedModel, stage: Stage, dtype: torch.dtype) -> MuonWithAdamW:
    tables = {id(model.get_input_embeddings().weight), id(model.get_output_embeddings().weight)}
    trained: list[nn.Parameter] = [weight for weight in model.parameters() if weight.requires_grad]
    muon = stage.optimizer == "muon"
    adamw_rate = stage.learning_rate * (stage.adamw_scale if muon else 1)
    groups: list[dict[str, Any]] = [
        {
            "params": [w for w in trained if w.ndim > 1 and id(w) not in tables],
            "lr": stage.learning_rate,
            "weight_decay": stage.weight_decay,
            "muon": muon,
        },
        {
            "params": [w for w in trained if id(w) in tables],
            "lr": adamw_rate,
            "weight_decay": stage.weight_decay,
        },
        {"params": [w for w in trained if w.ndim <= 1], "lr": adamw_rate},
    ]
    return MuonWithAdamW([group for group in groups if group["params"]], dtype)


def rate_factor(stage: Stage, steps: int, step: int) -> float:
    """The share of the learning rate at `step`: up in a line, level, then down in a line."""
    floor = stage.final_learning_rate / stage.learning_rate
    left = min(1.0, (steps - step) / max(1.0, stage.decay_share * steps))
    return min(1.0, (step + 1) / (stage.warmup_steps + 1)) * (floor + (1 - floor) * left)
