"""Feed a batch of prompts and their beams through a network: token ids in, logits out."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .kv_buffer import KVBuffer, Placement, Window
from .operators import PLAIN_TENSORS, PlainDecoding
from .quantize import Int8Matrix

PREFILL_TOKENS = 320  # in one pass: enough to keep the cores busy, few enough to stay in cache
SHORTEST_STRETCH = 16
SPARE_SLOTS = 256  # when the buffer grows
CHECKPOINTING_HOOK = "make_inputs_require_grads"  # training leaves it on the embedding

Pass = Callable[[Tensor, Window], Tensor | None]  # a network's `prefill` or `decode_step`


class PromptCache:
    """Remembers a prompt's keys and values, so that the next turn of a chat starts from them.

    It serves one call at a time.
    """

    def __init__(self) -> None:
        self._ids: Sequence[int] = []
        self._parts: list[Tensor] = []
        self._weights: list[Any] = []

    def restore(self, model: nn.Module, ids: Sequence[int], buffer: KVBuffer) -> int:
        """Copy in the longest remembered start of `ids`, and return its length."""
        if self._weights != _weight_versions(model):
            return 0
        differences = (i for i, (a, b) in enumerate(zip(ids, self._ids, strict=False)) if a != b)
        shared = next(differences, min(len(ids), len(self._ids)))
        for part, remembered in zip(buffer.parts, self._parts, strict=True):
            part[:, :, :shared] = remembered[:, :, :shared]
        return shared

    def agrees(self, buffer: KVBuffer, slot: int) -> bool:
        """Whether a slot that was computed again holds what is remembered, but for rounding."""
        for part, remembered in zip(buffer.parts, self._parts, strict=True):
            if part.is_floating_point():
                new, old = part[0, :, slot].float(), remembered[0, :, slot].float()
                if (new - old).norm() > max(1e-5, 4 * torch.finfo(part.dtype).eps) * old.norm():
                    return False
        return True

    def remember(self, model: nn.Module, ids: Sequence[int], buffer: KVBuffer) -> None:
        self._ids, self._parts, self._weights = ids, buffer.parts, _weight_versions(model)


def _weight_versions(model: nn.Module) -> list[Any]:
    return [
        (p.data_ptr(), p.shape, 0 if p.is_inference() else p._version) for p in model.parameters()
    ]


class Decoder:
    """One call's decoding state. `model` offers `init_cache`, `prefill` and `decode_step`.

    Call `start`, then `step` for each further token, then `close`. The logits, [prompts, beams,
    vocab], may be changed in place and last until the next call. Long prompts should come first.
    The buffer starts with room for `beams` of `new_tokens` each, and grows if that is not enough.
    With no `prompts` there is nothing to start: they join between steps, through `add`.
    """

    def __init__(
        self, model: Any, prompts: Sequence[Sequence[int]] = (), beams: int = 1, new_tokens: int = 1
    ) -> None:
        self.model, self.prompts = model, prompts
        dtype, self._tape_class = _choose_operators(model)
        slots = max(map(len, prompts), default=0) + beams * (new_tokens - 1)
        with torch.inference_mode():
            self.buffer: KVBuffer = model.init_cache(len(prompts), slots, dtype)
        self._threads = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(max(1, self._threads - 1), "sai-kernels")
        self._replay: Replay | None = None
        self._earlier_replays: dict[tuple[int, ...], Replay] = {}

    @torch.inference_mode()
    def start(self, cache: PromptCache | None = None) -> np.ndarray:
        """Read the prompts; return the logits of each one's first new token, as a single beam.

        A `cache` is for a lone prompt.
        """
        # The last token goes through `decode_step`, so prefill never needs the head.
        heads = [prompt[:-1] for prompt in self.prompts]
        if cache:
            self._resume(cache, heads[0])
        else:
            self._prefill(heads, 0)
        self.buffer.begin(np.array([len(head) for head in heads]))
        last = np.array([prompt[-1:] for prompt in self.prompts])
        return self.step(last, np.zeros_like(last))

    def step(
        self, tokens: np.ndarray, parents: np.ndarray, waiting: np.ndarray | None = None
    ) -> np.ndarray:
        """Make beam i of each prompt beam `parents[prompt, i]` plus `tokens[prompt, i]`.

        A beam that is `waiting` takes its parent's past without the token; ignore its logits.
        """
        if (slots := self.buffer.visible.shape[2] + tokens.shape[1]) > self.buffer.capacity:
            self._grow(len(self.buffer.parts[0]), slots)
        placement = self.buffer.place_beams(parents)
        logits = self._run(self.model.decode_step, tokens, placement)
        if waiting is not None:
            self.buffer.visible[(*np.nonzero(waiting), placement.slots[waiting])] = False
        return logits

    @torch.inference_mode()
    def add(self, ids: Sequence[int]) -> None:
        """Read `ids` as a new last prompt, which the next step continues from its beam 0."""
        with closing(Decoder(self.model, [ids])) as reader:
            reader._prefill([ids], 0)
        reader.buffer.begin(np.array([len(ids)]))
        prompts, _, in_use = self.buffer.visible.shape
        if prompts == len(self.buffer.parts[0]) or len(ids) > self.buffer.capacity:
            self._grow(2 ** (prompts or 1).bit_length(), max(in_use, len(ids)))
        self.buffer.adopt(reader.buffer)

    @torch.inference_mode()
    def keep(self, wanted: np.ndarray) -> np.ndarray:
        """Drop the prompts where `wanted` is false. Returns the old row of each one left."""
        order = np.arange(wanted.sum())
        order[~wanted[: len(order)]] = len(order) + np.flatnonzero(wanted[len(order) :])
        self.buffer.keep(order)
        return order

    def close(self) -> None:
        self._drop_replay()
        self._pool.shutdown()

    @torch.inference_mode()
    def _grow(self, prompts: int, slots: int) -> None:
        self._drop_replay()
        self._earlier_replays.clear()  # they point into the old buffer
        old, dtype = self.buffer, self.buffer.parts[0].dtype
        self.buffer = self.model.init_cache(prompts, slots * 5 // 4 + SPARE_SLOTS, dtype)
        self.buffer.adopt(old)

    def _resume(self, cache: PromptCache, ids: Sequence[int]) -> None:
        # Reading the last known token again shows the changes that leave no mark on a weight's
        # version: a fused optimiser's step, or a switch of adapters.
        known = cache.restore(self.model, ids, self.buffer)
        self._prefill([ids], max(known - 1, 0))
        if known and not cache.agrees(self.buffer, known - 1):
            self._prefill([ids], 0)
        cache.remember(self.model, ids, self.buffer)

    def _prefill(self, prompts: Sequence[Sequence[int]], start: int) -> None:
        lengths = np.array([len(prompt) for prompt in prompts])
        tokens = np.zeros((len(prompts), lengths.max()), np.int64)
        tokens[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(prompts)
        while len(unread := np.flatnonzero(lengths > start)):
            count = unread[-1] + 1
            useful = max(SHORTEST_STRETCH, lengths[unread].min() - start)  # the rest is padding
            stop = min(start + min(useful, max(5, PREFILL_TOKENS // count)), lengths.max())
            placement = self.buffer.place_prompts(count, start, stop)
            self._run(self.model.prefill, tokens[:count, start:stop], placement)
            start = stop

    def _run(self, run: Pass, tokens: np.ndarray, placement: Placement) -> Any:
        if self._tape_class and not (self._replay and self._replay.fits(run, tokens)):
            self._record(run, tokens.shape)
        if self._replay:
            return self._replay(tokens, placement, self._pool, self._threads - 1)
        with torch.inference_mode():
            self.buffer.clear_up_to(placement.visible.shape[2])
            ids, *places = map(self.buffer.to_device, (tokens, *placement))
            window = self.buffer.window(*places)
            with PlainDecoding():
                logits = run(ids, window)
            return None if logits is None else logits.float().cpu().numpy()

    def _record(self, run: Pass, shape: tuple[int, ...]) -> None:
        from .cpu_native import Unsupported

        self._drop_replay()
        try:
            self._replay = self._earlier_replays.get(shape) or Replay(
                self._tape_class, run, shape, self.buffer, self._threads
            )
            if not self.prompts:  # as they come and go, the batch keeps to the same few sizes
                self._earlier_replays[shape] = self._replay
        except Unsupported as error:
            logging.getLogger(__name__).info("decoding with torch: no kernel for %s", error)
            self._tape_class = None

    def _drop_replay(self) -> None:
        if self._replay:
            self._replay.program.dismiss()
            self._replay = None


class Replay:
    """One pass over tokens of a fixed shape, recorded as kernel calls."""

    @torch.inference_mode()
    def __init__(
        self, tape_class: Any, run: Pass, shape: tuple[int, ...], buffer: KVBuffer, threads: int
    ) -> None:
        self.run = run
        self.tokens, self.positions, self.slots = (np.zeros(shape, np.int64) for _ in range(3))
        self.visible = np.zeros((*shape, buffer.capacity), bool)
        tokens, *places = map(
            torch.from_numpy, (self.tokens, self.positions, self.slots, self.visible)
        )
        window = buffer.window(*places)
        self.tape = tape_class([tokens, *places, *buffer.parts], threads)
        self.program, logits = self.tape.record(lambda: run(tokens, window))
        self.logits = None if logits is None else logits.numpy()

    def fits(self, run: Pass, tokens: np.ndarray) -> bool:
        return run == self.run and tokens.shape == self.tokens.shape

    def __call__(self, tokens: np.ndarray, placement: Placement, pool: Any, helpers: int) -> Any:
        self.tokens[:], self.positions[:], self.slots[:] = tokens, *placement[:2]
        in_use = placement.visible.shape[2]
        self.visible[:, :, :in_use], self.visible[:, :, in_use:] = placement.visible, False
        self.program.run(pool, helpers)
        return self.logits


def describe_operators(model: nn.Module) -> str:
    if _choose_operators(model)[1] is None:
        return "PyTorch"
    threads = torch.get_num_threads()
    return f"Numba kernels on {threads} thread{'s' * (threads > 1)}"


def _choose_operators(model: nn.Module) -> tuple[torch.dtype, Any]:
    """The type of the keys and values, and the `Tape` class if the CPU kernels can be used."""
    parameters = list(model.parameters())
    devices = sorted({str(parameter.device) for parameter in parameters})
    if len(devices) > 1 or devices == ["meta"]:
        raise ValueError(
            f"the model's weights are on {' and '.join(devices)}, and generating needs them all "
            "on one real device; load it without device_map and call .to(device)"
        )
    dtype = parameters[0].dtype
    plain = dtype != torch.float64 and all(type(each) in PLAIN_TENSORS for each in parameters)
    if devices != ["cpu"] or not plain or not all(map(_can_replay, model.modules())):
        return dtype, None
    try:
        from .cpu_simd import HAS_FLOAT16, numba
        from .cpu_tape import Tape
    except ImportError:
        return dtype, None
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return dtype, None
    quantized = any(isinstance(module, Int8Matrix) for module in model.modules())
    return torch.float16 if quantized and HAS_FLOAT16 else torch.float32, Tape


def _can_replay(module: nn.Module) -> bool:
    """A replay would skip hooks, which expect every pass; and compiled code cannot be recorded."""
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    harmless = all(getattr(hook, "__name__", None) == CHECKPOINTING_HOOK for hook in hooks)
    return harmless and not module._compiled_call_impl
