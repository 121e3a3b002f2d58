"""8-bit weights: each row of a matrix becomes integers and one scale."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .operators import few_row_linear, gather_weights, operator

ROWS_AT_ONCE = 1024  # PyTorch multiplies by a float copy, which this keeps small


class Int8Matrix(nn.Module):
    weight: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("scales", scales)

    def dequantized(self) -> Tensor:
        return self.weight * self.scales[:, None]

    def _save_to_state_dict(self, *_: object, **__: object) -> None:
        raise ValueError("a quantized model cannot be saved or exported; use the original one")


class Int8Linear(Int8Matrix):
    def forward(self, x: Tensor) -> Tensor:
        return int8_linear(x, self.weight, self.scales)


class Int8Embedding(Int8Matrix):
    def forward(self, ids: Tensor) -> Tensor:
        return int8_embedding(ids, self.weight, self.scales)


@operator
def int8_linear(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    blocks = [few_row_linear(x, block.to(x.dtype)) for block in weight.split(ROWS_AT_ONCE)]
    return torch.cat(blocks, dim=-1) * scales


@operator
def int8_embedding(ids: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return F.embedding(ids, weight) * scales[ids, None]


@torch.no_grad()
def quantize_int8(model: nn.Module) -> None:
    """Replace the model's matrices one by one, so that each float copy is freed as we go."""
    if any(name.endswith("lora_A") for name, _ in model.named_modules()):
        raise ValueError("merge the LoRA adapter (merge_and_unload) before quantizing")
    replacements: dict[type, type] = {nn.Linear: Int8Linear, nn.Embedding: Int8Embedding}
    users: dict[int, list[str]] = {}  # a tied matrix has several
    for name, module in model.named_modules():
        if type(module) in replacements and getattr(module, "bias", None) is None:
            users.setdefault(id(module.weight), []).append(name)
    for names in users.values():
        rounded = quantize_rows(model.get_parameter(f"{names[0]}.weight"))
        for name in names:
            model.set_submodule(name, replacements[type(model.get_submodule(name))](*rounded))
    for module in model.modules():
        # A module that holds matrices outside those layers quantizes them itself.
        if quantize_own := getattr(module, "quantize_weights", None):
            quantize_own()
    gather_weights(model.float().eval())


def quantize_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Integers, and a scale for each row. A row with a NaN gets a NaN as its scale."""
    scales = weight.abs().amax(dim=1).float().clamp(min=1e-30) / 127
    return (weight / scales[:, None]).round_().to(torch.int8), scales
