"""Decode on an NVIDIA GPU by replaying the step as a CUDA graph.

A small model's step is a few hundred tiny kernels. Launching them one by one from Python takes
several times as long as running them, and a graph launches them all at once.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .decoder_kv_buffer import KVBuffer
from .decoder_torch import TorchRunner
from .protocols import Network

# Capturing costs several plain steps, so it waits until a shape has lasted for a while.
STEPS_BEFORE_CAPTURE = 3
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = ("aten::index.Tensor", "aten::index_put")

_capturing = threading.Lock()  # PyTorch allows one capture at a time in a process

Step = Callable[[Sequence[Tensor]], Tensor]


class GraphRunner(TorchRunner):
    """Keeps a graph of the latest shape of step. A step that needs the host runs plainly."""

    def __init__(self, model: Network) -> None:
        super().__init__(model)
        self.graph: StepGraph | None = None
        self._setting: tuple[KVBuffer, torch.Size] | None = None
        self._steps = 0  # taken in this setting

    def logits(self, buffer: KVBuffer, inputs: Sequence[Tensor]) -> Tensor:
        step = partial(super().logits, buffer)
        setting = buffer, inputs[-1].shape  # the mask is [prompts, beams, slots]
        if setting != self._setting:
            self.graph, self._setting, self._steps = None, setting, 0
        if self._steps == STEPS_BEFORE_CAPTURE:
            self.graph = self._capture(step, inputs)
        self._steps += 1
        return self.graph.replay(inputs) if self.graph else step(inputs)

    def close(self) -> None:
        self.graph = self._setting = None

    def _capture(self, step: Step, inputs: Sequence[Tensor]) -> StepGraph | None:
        device = inputs[0].device
        with _capturing, torch.cuda.device(device):
            stream = _capture_stream(device)
            torch.cuda.current_stream().synchronize()
            # A rehearsal, in which the libraries also set themselves up for this stream.
            # Taking a step twice is harmless: it stores the same keys in the same slots.
            with torch.cuda.stream(stream), HostWatch() as watch:
                step(inputs)
            stream.synchronize()
            return None if watch.needs_host else StepGraph(self.model, step, inputs, stream)


class StepGraph:
    """One captured step. It reads its inputs from the same tensors at every replay."""

    def __init__(
        self, model: Network, step: Step, inputs: Sequence[Tensor], stream: torch.cuda.Stream
    ) -> None:
        self._inputs = inputs
        # The graph holds bare addresses, so the weights must stay even if the model is moved.
        self._weights = [weight.detach() for weight in (*model.parameters(), *model.buffers())]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._logits = step(inputs)

    def replay(self, inputs: Sequence[Tensor]) -> Tensor:
        for captured, new in zip(self._inputs, inputs, strict=True):
            captured.copy_(new)
        self._graph.replay()
        return self._logits


class HostWatch(TorchDispatchMode):
    """Notices an operator that a graph cannot hold, such as counting each expert's tokens."""

    needs_host = False

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = operator(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)]
        if operator.name().startswith(INDEXING):  # only a mask makes the host count its flags
            reads_values = any(tensor.dtype == torch.bool for tensor in tensors[1:])
        else:
            reads_values = not READS_VALUES.isdisjoint(operator.tags)
        self.needs_host |= reads_values or any(tensor.is_cpu for tensor in tensors)
        return result


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)
