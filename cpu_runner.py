"""Run a network's passes on the CPU kernels: record each shape of pass once, then replay it."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .cpu_native import Unsupported
from .cpu_simd import HAS_FLOAT16
from .cpu_tape import Tape
from .decoder_kv_buffer import KVBuffer, Placement, Window
from .decoder_torch import TorchRunner
from .operators_int8 import Int8Matrix
from .protocols import Network

Pass = Callable[[Tensor, Window], Tensor | None]  # a network's `prefill` or `decode_step`


class KernelRunner:
    """With `keeps_replays`, a shape that comes back is not recorded again."""

    def __init__(self, model: Network, keeps_replays: bool) -> None:
        self.model, self._keeps_replays = model, keeps_replays
        getattr(model, "cpu_forms", dict)()
        quantized = any(isinstance(module, Int8Matrix) for module in model.modules())
        self.cache_dtype = torch.float16 if quantized and HAS_FLOAT16 else torch.float32
        self._threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(max(1, self._threads - 1), "sai-kernels")
        self._buffer: KVBuffer | None = None
        self._replay: Replay | None = None
        self._earlier_replays: dict[tuple[Pass, tuple[int, ...]], Replay] = {}
        self._fallback: TorchRunner | None = None

    def prefill(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> None:
        if replay := self._replay_for(self.model.prefill, buffer, tokens):
            replay(tokens, placement, self._pool, self._threads - 1)
        elif self._fallback:
            self._fallback.prefill(buffer, tokens, placement)

    def decode_step(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> np.ndarray:
        if replay := self._replay_for(self.model.decode_step, buffer, tokens):
            return replay(tokens, placement, self._pool, self._threads - 1)
        assert self._fallback
        return self._fallback.decode_step(buffer, tokens, placement)

    def close(self) -> None:
        self._drop_replay()
        self._pool.shutdown()

    def _replay_for(self, run: Pass, buffer: KVBuffer, tokens: np.ndarray) -> "Replay | None":
        if buffer is not self._buffer:  # the recordings point into the old one
            self._drop_replay()
            self._earlier_replays.clear()
            self._buffer = buffer
        if self._fallback or (self._replay and self._replay.fits(run, tokens)):
            return self._replay
        self._drop_replay()
        key = run, tokens.shape
        try:
            self._replay = self._earlier_replays.get(key) or Replay(*key, buffer, self._threads)
            if self._keeps_replays:
                self._earlier_replays[key] = self._replay
        except Unsupported as error:
            logger = logging.getLogger(f"{__package__}.decoder")
            logger.info("decoding with torch: no kernel for %s", error)
            self._fallback = TorchRunner(self.model)
        return self._replay

    def _drop_replay(self) -> None:
        if self._replay:
            self._replay.program.dismiss()
            self._replay = None


class Replay:
    """One pass over tokens of a fixed shape, recorded as kernel calls."""

    @torch.inference_mode()
    def __init__(self, run: Pass, shape: tuple[int, ...], buffer: KVBuffer, threads: int) -> None:
        self.run = run
        self.tokens, self.positions, self.slots = (np.zeros(shape, np.int64) for _ in range(3))
        self.visible = np.zeros((*shape, buffer.capacity), bool)
        tokens, *places = map(
            torch.from_numpy, (self.tokens, self.positions, self.slots, self.visible)
        )
        window = buffer.window(*places)
        self.tape = Tape([tokens, *places, *buffer.parts], threads)
        self.program, logits = self.tape.record(lambda: run(tokens, window))
        self.logits = None if logits is None else logits.numpy()

    def fits(self, run: Pass, tokens: np.ndarray) -> bool:
        return run == self.run and tokens.shape == self.tokens.shape

    def __call__(
        self, tokens: np.ndarray, placement: Placement, pool: Executor, helpers: int
    ) -> Any:
        self.tokens[:], self.positions[:], self.slots[:] = tokens, *placement[:2]
        in_use = placement.visible.shape[2]
        self.visible[:, :, :in_use], self.visible[:, :, in_use:] = placement.visible, False
        self.program.run(pool, helpers)
        return self.logits
