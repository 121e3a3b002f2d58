"""A mixture of experts: each token runs through the few chosen for it, and the shared one."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..operators import few_row_linear, operator
from ..operators_int8 import int8_linear, quantize_rows
from .layers import ACTIVATIONS, Activation, FeedForward
from .router import Router


class Stack(NamedTuple):
    """One matrix an expert."""

    weights: Tensor  # [experts, out, in]
    scales: Tensor | None  # [experts, out], if the weights are int8


class MixtureOfExperts(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        shared_dim = config.moe_intermediate_size * config.n_shared_experts
        self.gate = Router(config)
        self.experts = Experts(config)
        self.shared_experts = FeedForward(config, shared_dim)

    def forward(self, x: Tensor, router_logits: list[Tensor] | None = None) -> Tensor:
        tokens = x.flatten(0, 1)
        logits, chosen, shares = self.gate(tokens)
        if router_logits is not None:
            router_logits.append(logits)
        return self.experts(tokens, chosen, shares).view(x.shape) + self.shared_experts(x)


class Experts(nn.Module):
    gate_up_proj_scales: Tensor | None
    down_proj_scales: Tensor | None

    def __init__(self, config: Any) -> None:
        super().__init__()
        count, width, ff_dim = (
            config.n_routed_experts,
            config.hidden_size,
            config.moe_intermediate_size,
        )
        self.activation = ACTIVATIONS[config.hidden_act]
        self.gate_up_proj = nn.Parameter(torch.empty(count, 2 * ff_dim, width))
        self.down_proj = nn.Parameter(torch.empty(count, width, ff_dim))
        self.register_buffer("gate_up_proj_scales", None)
        self.register_buffer("down_proj_scales", None)

    def forward(self, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        gate_up = Stack(self.gate_up_proj, self.gate_up_proj_scales)
        down = Stack(self.down_proj, self.down_proj_scales)
        return run_experts(x, chosen, shares, gate_up, down, self.activation)

    @torch.no_grad()
    def quantize_weights(self) -> None:
        """Switch to int8, as `quantize` does for linear layers."""
        for name in list(self._parameters):
            stack = getattr(self, name)
            weights, scales = quantize_rows(stack.flatten(0, 1))
            delattr(self, name)
            self.register_buffer(name, weights.view(stack.shape))
            self.register_buffer(f"{name}_scales", scales.view(stack.shape[:2]))


@operator
def run_experts(
    x: Tensor,  # [tokens, hidden]
    chosen: Tensor,  # [tokens, experts a token]
    shares: Tensor,
    gate_up: Stack,
    down: Stack,
    activation: Activation,
) -> Tensor:
    experts, order = chosen.flatten().sort(stable=True)  # each expert's rows come together
    few_on_accelerator = not x.is_cpu and len(experts) <= len(down.weights)
    project = project_each_row if few_on_accelerator else project_each_expert
    gate, up = project(x.index_select(0, order // chosen.shape[1]), experts, gate_up).chunk(2, -1)
    outputs = project(activation(gate, up), experts, down).index_select(0, order.argsort())
    return (outputs.unflatten(0, chosen.shape) * shares[:, :, None]).sum(dim=1).to(x.dtype)


@torch.compiler.disable  # its shapes differ at every step
def project_each_expert(rows: Tensor, experts: Tensor, stack: Stack) -> Tensor:
    used, counts = (part.tolist() for part in experts.unique_consecutive(return_counts=True))
    weights = stack.weights.unbind()  # indexing would make a whole gradient for each expert
    outputs = [
        few_row_linear(own, weights[expert])
        if stack.scales is None
        else int8_linear(own, weights[expert], stack.scales[expert])
        for expert, own in zip(used, rows.split(counts), strict=True)
    ]
    return torch.cat(outputs)


def project_each_row(rows: Tensor, experts: Tensor, stack: Stack) -> Tensor:
    """Copies each row's matrix, so that the host need not wait to learn which it is."""
    outputs = (stack.weights[experts].to(rows.dtype) @ rows[:, :, None])[:, :, 0]
    return outputs if stack.scales is None else outputs * stack.scales[experts]
