"""Stopping a run whose numbers are no longer finite, before it replaces a good checkpoint."""

import math
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback


class StopOnDivergence(TrainerCallback):
    """Reading a loss waits for the GPU, so it is read only once the next step's rows are built."""

    def __init__(self) -> None:
        self.last_loss: Tensor | None = None

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._check_loss(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not (control.should_save or control.should_training_stop):
            return
        self._check_loss(state.global_step)
        weights = [weight.detach() for weight in kwargs["model"].parameters()]
        size: Any = torch.nn.utils.get_total_norm(weights)
        if not (size.full_tensor() if hasattr(size, "full_tensor") else size).isfinite():
            raise _diverged(state.global_step, "the weights are not finite")

    def _check_loss(self, step: int) -> None:
        if self.last_loss is not None and not math.isfinite(self.last_loss):
            raise _diverged(step, f"the loss is {self.last_loss.item()}")


def _diverged(step: int, what: str) -> ValueError:
    return ValueError(
        f"at step {step} {what}, so the run stopped; its last good checkpoint, if it had one, is "
        "kept. Lower the learning rate or set precision to fp32"
    )
