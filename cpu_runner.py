"""Run a network's passes on the CPU kernels: record each shape of pass once, then replay it."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .cpu_codegen import HAS_FLOAT16
from .cpu_forms import FORMS
from .cpu_pool import POOL, Program, usable_threads
from .cpu_tape import Forms, Tape
from .decoder_kv_buffer import KVBuffer, Placement, Window
from .decoder_safety import inference
from .decoder_torch import TorchRunner, warn_of_fallback
from .operators_int8 import Int8Matrix
from .protocols import Network

type Pass = Callable[[Tensor, Window], Tensor | None]  # a network's `prefill` or `decode_step`

logger = logging.getLogger(f"{__package__}.decoder")


class KernelRunner:
    """If a pass cannot be recorded or compiled, it and all later ones run on PyTorch.

    With `keeps_replays`, a shape that comes back is not recorded again.
    """

    def __init__(self, model: Network, keeps_replays: bool) -> None:
        self.model, self._keeps_replays = model, keeps_replays
        quantized = any(isinstance(module, Int8Matrix) for module in model.modules())
        self.cache_dtype = torch.float16 if quantized and HAS_FLOAT16 else torch.float32
        self.threads = usable_threads()
        self.fell_back = False
        # A family with operators of its own has a method `cpu_forms` that returns their forms.
        self._forms: Forms = {**FORMS, **getattr(model, "cpu_forms", dict)()}
        self._buffer: KVBuffer | None = None
        self._replays: dict[tuple[Pass, tuple[int, ...]], Replay] = {}

    def prefill(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> None:
        if replay := self._replay_for(self.model.prefill, buffer, tokens.shape):
            replay.run(tokens, placement)
        else:
            TorchRunner(self.model).prefill(buffer, tokens, placement)

    def decode_step(self, buffer: KVBuffer, tokens: np.ndarray, placement: Placement) -> np.ndarray:
        if replay := self._replay_for(self.model.decode_step, buffer, tokens.shape):
            replay.run(tokens, placement)
            return replay.logits
        return TorchRunner(self.model).decode_step(buffer, tokens, placement)

    def close(self) -> None:
        self._replays.clear()
        POOL.rest()

    def can_decode(self, slots: int) -> bool:
        """Record and compile a step, without running it. A step has every operator of prefill."""
        buffer = inference(self.model.init_cache)(1, slots, self.cache_dtype)
        return self._replay_for(self.model.decode_step, buffer, (1, 2)) is not None

    def _replay_for(self, run: Pass, buffer: KVBuffer, shape: tuple[int, ...]) -> Replay | None:
        if buffer is not self._buffer:  # the recordings point into the old one
            self._replays.clear()
            self._buffer = buffer
        replay = self._replays.get((run, shape))
        if self.fell_back or (replay and replay.program.is_valid()):
            return replay
        if not self._keeps_replays:
            self._replays.clear()
        try:
            self._replays[run, shape] = Replay(run, shape, buffer, self._forms, self.threads)
        except Exception as error:  # if the network itself is at fault, PyTorch raises it again
            self._replays.clear()
            self.fell_back = True
            warn_of_fallback(self.model, error)
        return self._replays.get((run, shape))


class Replay:
    """One pass over tokens of a fixed shape, recorded as kernel calls."""

    def __init__(
        self, run: Pass, shape: tuple[int, ...], buffer: KVBuffer, forms: Forms, threads: int
    ) -> None:
        self._tokens, self._positions, self._slots = (np.zeros(shape, np.int64) for _ in range(3))
        self._visible = np.zeros((*shape, buffer.capacity), bool)
        arrays = self._tokens, self._positions, self._slots, self._visible
        tokens, *places = map(torch.from_numpy, arrays)
        window = buffer.window(*places)
        tape = Tape(forms, [tokens, *places, *buffer.parts], threads)
        calls, logits = tape.record(lambda: run(tokens, window))
        self.logits = np.empty(0) if logits is None else logits.numpy()
        self.program = Program(calls, threads)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("recorded %s:\n%s", list(shape), "\n".join(map(str, calls)))

    def run(self, tokens: np.ndarray, placement: Placement) -> None:
        self._tokens[:], self._positions[:], self._slots[:] = tokens, *placement[:2]
        in_use = placement.visible.shape[2]
        self._visible[:, :, :in_use], self._visible[:, :, in_use:] = placement.visible, False
        self.program.run()
