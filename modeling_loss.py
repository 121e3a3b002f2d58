"""Next-token cross-entropy that never holds all the logits.

`torch.nn.functional.linear_cross_entropy` does not serve here, because on a CPU it keeps the
largest product out of bf16.
"""

from typing import Any

import torch
from torch import Tensor

IGNORE = -100
# Logits a chunk: what a CPU's cache holds, and enough to keep a GPU busy.
CPU_CHUNK_LOGITS = 2**22
ACCELERATOR_CHUNK_LOGITS = 2**26


def causal_lm_loss(
    hidden: Tensor, head_weight: Tensor, targets: Tensor, num_items: Tensor | int | None = None
) -> Tensor:
    """The cross-entropy of `hidden @ head_weight.T`, summed and divided by `num_items`.

    `hidden` is (..., d_model) and `targets` is (...), already shifted, with -100 where nothing
    is learned. `num_items` defaults to the number of targets; with none, the loss is 0.
    """
    if hidden.shape[:-1] != targets.shape:
        raise ValueError(
            f"labels of shape {tuple(targets.shape)} do not match inputs of shape "
            f"{tuple(hidden.shape[:-1])}"
        )
    targets = targets.to(hidden.device).flatten()
    kept = (targets != IGNORE).nonzero().squeeze(1)
    rows = hidden.flatten(0, -2).index_select(0, kept)  # prompts and padding never reach the head
    total = _SummedCrossEntropy.apply(rows, head_weight, targets[kept], torch.is_grad_enabled())
    count = torch.as_tensor(len(kept) if num_items is None else num_items, device=total.device)
    return total / count.clamp(min=1)


class _SummedCrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so none is kept or recomputed."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, targets: Tensor, training: bool) -> Tensor:
        device = rows.device.type
        mixed = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if mixed else weight.dtype
        exact = torch.promote_types(dtype, torch.float32)
        wants_rows, wants_weight = (training and need for need in ctx.needs_input_grad[:2])
        rows_grad = torch.empty_like(rows) if wants_rows else None
        weight_grad = torch.zeros_like(weight, dtype=exact) if wants_weight else None
        total = rows.new_zeros((), dtype=exact)

        head = weight.to(dtype)
        logits_a_chunk = CPU_CHUNK_LOGITS if device == "cpu" else ACCELERATOR_CHUNK_LOGITS
        size = max(64, logits_a_chunk // len(head) // 64 * 64)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size].to(dtype)
            wanted = targets[start : start + size, None]
            logits = chunk @ head.T  # (size, vocab)
            # It sums in fp32 inside. Naming the type keeps CUDA's autocast from an fp32 copy.
            probs = logits.softmax(-1, dtype=logits.dtype)
            # The target's probability may round to 0; the likeliest token's cannot.
            top_logit, top_prob = (x.amax(-1).to(exact) for x in (logits, probs))
            total += (top_logit - logits.gather(1, wanted)[:, 0] - top_prob.log()).sum()
            if not (wants_rows or wants_weight):
                continue
            # The logits' gradient is the probabilities, less 1 at the target. There it is taken
            # as minus the sum of the others, which keeps its digits when the model is sure.
            errors = probs.scatter_(1, wanted, 0)
            errors.scatter_(1, wanted, -errors.sum(-1, keepdim=True).to(errors.dtype))
            if rows_grad is not None:
                rows_grad[start : start + size] = errors @ head
            if weight_grad is not None:
                weight_grad += errors.T @ chunk
        ctx.save_for_backward(rows_grad, weight_grad)
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if grad is None else grad * scale for grad in ctx.saved_tensors), None, None
