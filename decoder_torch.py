"""Run a network's passes on PyTorch's own operators, on any device."""

import warnings
from collections.abc import Sequence
from weakref import WeakSet

import numpy as np
from torch import Tensor

from .decoder_kv_buffer import KVBuffer, Placement, round_up_slots
from .decoder_safety import inference
from .operators import PlainDecoding
from .protocols import Network

_warned: WeakSet[Network] = WeakSet()


class TorchRunner:
    def __init__(self, model: Network) -> None:
        self.model = model
        self.cache_dtype = next(model.parameters()).dtype

    @inference
    def prefill(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> None:
        ids, *places = _inputs(buffer, tokens, placement)
        window = buffer.window(*places)
        with PlainDecoding():
            self.model.prefill(ids, window)

    @inference
    def decode_step(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> np.ndarray:
        return self.logits(buffer, _inputs(buffer, tokens, placement)).cpu().numpy()

    def logits(self, buffer: KVBuffer, inputs: Sequence[Tensor]) -> Tensor:
        """The part of a step that stays on the device. `inputs` are the ids and their placement."""
        ids, *places = inputs
        window = buffer.window(*places)
        with PlainDecoding():
            return self.model.decode_step(ids, window).float()

    def close(self) -> None:
        """This runner holds nothing between passes."""


def warn_of_fallback(model: Network, error: Exception, faster: str = "CPU kernels") -> None:
    """Say, once for each model, why it does not run in the `faster` way."""
    if model not in _warned:
        _warned.add(model)
        cause = str(error).partition("\n")[0] or type(error).__name__
        message = f"SAI decodes with PyTorch, which is slower than its {faster}: {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _inputs(buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> list[Tensor]:
    """A pass's arrays on the device, with the window widened by hidden slots to a round size."""
    *rows, in_use = placement.visible.shape
    slots = min(round_up_slots(in_use), buffer.capacity)
    visible = np.zeros((*rows, slots), bool)
    visible[:, :, :in_use] = placement.visible
    buffer.clear_up_to(slots)
    return [buffer.to_device(array) for array in (tokens, *placement._replace(visible=visible))]
