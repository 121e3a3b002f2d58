"""The interface between the decoder and a back end, and the choice of back end for a model."""

from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import torch
from torch import nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from .decoder_cuda import GraphRunner
from .decoder_kv_buffer import KVBuffer, Placement
from .decoder_safety import uninterrupted
from .decoder_torch import TorchRunner, warn_of_fallback
from .operators import PLAIN_TENSORS
from .protocols import LanguageModel, Network

if TYPE_CHECKING:
    from .cpu_runner import KernelRunner

CHECKPOINTING_HOOK = "make_inputs_require_grads"  # training leaves it on the embedding


class Runner(Protocol):
    """Runs the passes of one decoder. `tokens` are [prompts, tokens], and stay on the host."""

    cache_dtype: torch.dtype  # the type in which it wants the keys and values stored

    def prefill(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> None: ...

    def decode_step(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> np.ndarray:
        """Float32 logits [prompts, beams, vocab], which last until the next call."""

    def close(self) -> None: ...


@uninterrupted
def choose_runner(model: Network, keeps_replays: bool = False) -> Runner:
    parameters = list(model.parameters())
    devices = sorted({str(parameter.device) for parameter in parameters})
    if len(devices) > 1 or devices == ["meta"]:
        raise ValueError(
            f"the model's weights are on {' and '.join(devices)}, and generating needs them all "
            "on one real device; load it without device_map and call .to(device)"
        )
    plain = all(type(each) in PLAIN_TENSORS for each in parameters)
    if not plain or not all(map(_can_replay, model.modules())):
        return TorchRunner(model)
    if parameters[0].is_cuda:
        return GraphRunner(model)
    if devices != ["cpu"] or parameters[0].dtype == torch.float64:
        return TorchRunner(model)
    try:
        from .cpu_codegen import numba

        if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            from .cpu_runner import KernelRunner

            return KernelRunner(model, keeps_replays)
    except Exception as error:  # a published folder may meet a Numba that it does not fit
        warn_of_fallback(model, error)
    return TorchRunner(model)


def describe_operators(model: LanguageModel) -> str:
    """What decoding will run on. To be sure of the CPU kernels, this compiles them."""
    runner = choose_runner(model)
    if isinstance(runner, GraphRunner):
        return "PyTorch with CUDA graphs"
    if isinstance(runner, TorchRunner):
        return "PyTorch"
    kernels = cast("KernelRunner", runner)
    if not kernels.can_decode(model.config.max_position_embeddings):
        return "PyTorch"
    return f"Numba kernels on {kernels.threads} thread{'s' * (kernels.threads > 1)}"


def _can_replay(module: nn.Module) -> bool:
    """A replay would skip hooks, which expect every pass, and compiled code cannot be recorded."""
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    hooks += [*_global_forward_hooks.values(), *_global_forward_pre_hooks.values()]
    harmless = all(getattr(hook, "__name__", None) == CHECKPOINTING_HOOK for hook in hooks)
    return harmless and not module._compiled_call_impl
