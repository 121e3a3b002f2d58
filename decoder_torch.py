"""Run a network's passes on PyTorch's own operators, on any device."""

import numpy as np
import torch
from torch import Tensor

from .decoder_kv_buffer import KVBuffer, Placement, Window
from .operators import PlainDecoding
from .protocols import Network


class TorchRunner:
    def __init__(self, model: Network) -> None:
        self.model = model
        self.cache_dtype = next(model.parameters()).dtype

    @torch.inference_mode()
    def prefill(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> None:
        inputs = _inputs(buffer, tokens, placement)
        with PlainDecoding():
            self.model.prefill(*inputs)

    @torch.inference_mode()
    def decode_step(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> np.ndarray:
        inputs = _inputs(buffer, tokens, placement)
        with PlainDecoding():
            logits = self.model.decode_step(*inputs)
        return logits.float().cpu().numpy()

    def close(self) -> None:
        """It holds nothing."""


def _inputs(buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> tuple[Tensor, Window]:
    buffer.clear_up_to(placement.visible.shape[2])
    ids, *places = map(buffer.to_device, (tokens, *placement))
    return ids, buffer.window(*places)
