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
from .decoder_safety import uninterrupted
from .decoder_torch import TorchRunner, warn_of_fallback
from .protocols import Network

# Capturing costs several plain steps, so it waits until a shape has lasted for a while.
STEPS_BEFORE_CAPTURE = 3
MOST_GRAPHS = 8  # alive at once on a device; further decoders run plainly
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = ("aten::index.Tensor", "aten::index_put")

# PyTorch allows one capture at a time in a process. Graphs are freed under this lock too.
_capturing = threading.RLock()

type Step = Callable[[Sequence[Tensor]], Tensor]


class GraphRunner(TorchRunner):
    """Keeps a graph of the latest shape of step. A step that needs the host runs plainly."""

    def __init__(self, model: Network) -> None:
        super().__init__(model)
        self.graph: StepGraph | None = None
        self._stream: torch.cuda.Stream | None = None  # borrowed for as long as the graph lives
        self._setting: tuple[KVBuffer, torch.Size] | None = None
        self._steps = 0  # taken in this setting
        self._failed = False

    def logits(self, buffer: KVBuffer, inputs: Sequence[Tensor]) -> Tensor:
        step = partial(super().logits, buffer)
        setting = buffer, inputs[-1].shape  # the mask is [prompts, beams, slots]
        if setting != self._setting:
            self.close()
            self._setting, self._steps = setting, 0
        if self._steps == STEPS_BEFORE_CAPTURE and not self._failed:
            try:
                self.graph = self._capture(step, inputs)
            except Exception as error:  # if the network itself is at fault, it raises again below
                self._failed = True
                warn_of_fallback(self.model, error, "CUDA graphs")
        self._steps += 1
        return self.graph.replay(inputs) if self.graph else step(inputs)

    @uninterrupted
    def close(self) -> None:
        self._setting = None
        if self._stream is not None:
            with _capturing:
                self.graph = None
                _idle_streams(self._stream.device).append(self._stream)
                self._stream = None

    def _capture(self, step: Step, inputs: Sequence[Tensor]) -> StepGraph | None:
        device = inputs[0].device
        with _capturing, torch.cuda.device(device):
            if not _idle_streams(device):
                return None
            self._stream = stream = _idle_streams(device).pop()
            torch.cuda.current_stream().synchronize()
            with torch.cuda.stream(stream):
                # A rehearsal, in which the libraries also set themselves up for this stream.
                # Taking a step twice is harmless: it stores the same keys in the same slots.
                with HostWatch() as watch:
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
        else:  # `bool(x)` has no tag in inference mode, where operators arrive whole
            reads_values = isinstance(result, bool) or not READS_VALUES.isdisjoint(operator.tags)
        self.needs_host |= reads_values or any(tensor.is_cpu for tensor in tensors)
        return result


@cache
def _idle_streams(device: torch.device) -> list[torch.cuda.Stream]:
    """Each living graph needs a capture stream of its own.

    cuBLAS has one workspace for each stream, and freeing a graph frees its stream's workspace,
    even if another graph still points into it.
    """
    return [torch.cuda.Stream(device) for _ in range(MOST_GRAPHS)]
