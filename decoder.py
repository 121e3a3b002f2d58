"""Feed a batch of prompts and their beams through a network: token ids in, logits out."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from .decoder_kv_buffer import KVBuffer, round_up_slots
from .decoder_prompt_cache import PromptCache
from .decoder_runner import choose_runner
from .decoder_safety import inference
from .protocols import Network

# Tokens in one pass of prefill. On a CPU they must keep the cores busy and still fit the cache.
CPU_PREFILL_TOKENS, GPU_PREFILL_TOKENS = 320, 4096
SHORTEST_STRETCH = 16  # a pass is not cut shorter than this to save padding
SPARE_SLOTS = 256  # when the buffer grows


class Decoder:
    """One call's decoding state.

    Call `start`, then `step` for each further token, then `close`. The logits, [prompts, beams,
    vocab], may be changed in place and last until the next call. Long prompts should come first.
    The buffer starts with room for `beams` of `new_tokens` each, and grows if that is not enough.
    With no `prompts` there is nothing to start: they join between steps, through `add`.
    """

    def __init__(
        self,
        model: Network,
        prompts: Sequence[Sequence[int]] = (),
        beams: int = 1,
        new_tokens: int = 1,
    ) -> None:
        self.model, self.prompts = model, prompts
        # As prompts come and go, the batch returns to the same few shapes.
        self.runner = choose_runner(model, keeps_replays=not prompts)
        slots = max(map(len, prompts), default=0) + beams * (new_tokens - 1)
        self.buffer = self._new_buffer(len(prompts), slots)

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

    def step(self, tokens: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """Make beam i of each prompt beam `parents[prompt, i]` plus `tokens[prompt, i]`."""
        self._make_room(tokens.shape[1])
        return self.runner.decode_step(self.buffer, tokens, self.buffer.place_beams(parents))

    def branch(
        self, tokens: np.ndarray, pasts: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`step` for a caller that keeps the beams' pasts itself, and so needs no `start`.

        See `KVBuffer.place_branches`. Returns the logits, and the slot that each token took.
        """
        self._make_room(tokens.shape[1])
        placement = self.buffer.place_branches(pasts, held)
        return self.runner.decode_step(self.buffer, tokens, placement), placement.slots

    def add(self, ids: Sequence[int]) -> None:
        """Read `ids` as a new last prompt, which the next step continues from its beam 0."""
        with closing(Decoder(self.model, [ids])) as reader:
            reader._prefill([ids], 0)
        reader.buffer.begin(np.array([len(ids)]))
        prompts, _, in_use = self.buffer.visible.shape
        if prompts == len(self.buffer.parts[0]) or len(ids) > self.buffer.capacity:
            self._grow(2 ** (prompts or 1).bit_length(), max(in_use, len(ids)))
        self.buffer.adopt(reader.buffer)

    def keep(self, wanted: np.ndarray) -> np.ndarray:
        """Drop the prompts where `wanted` is false. Returns the old row of each one left."""
        order = np.arange(wanted.sum())
        order[~wanted[: len(order)]] = len(order) + np.flatnonzero(wanted[len(order) :])
        self.buffer.keep(order)
        return order

    def close(self) -> None:
        self.runner.close()

    @inference
    def _new_buffer(self, prompts: int, slots: int) -> KVBuffer:
        return self.model.init_cache(prompts, round_up_slots(slots), self.runner.cache_dtype)

    def _make_room(self, beams: int) -> None:
        if (slots := self.buffer.visible.shape[2] + beams) > self.buffer.capacity:
            self._grow(len(self.buffer.parts[0]), slots)

    def _grow(self, prompts: int, slots: int) -> None:
        old, self.buffer = self.buffer, self._new_buffer(prompts, slots * 5 // 4 + SPARE_SLOTS)
        self.buffer.adopt(old)

    def _resume(self, cache: PromptCache, ids: Sequence[int]) -> None:
        # Reading the last known token again shows the changes that leave no mark on a weight's
        # version: a fused optimiser's step, or a switch of adapters.
        known = inference(cache.restore)(self.model, ids, self.buffer)
        self._prefill([ids], max(known - 1, 0))
        if known and not cache.agrees(self.buffer, known - 1):
            self._prefill([ids], 0)
        cache.remember(self.model, ids, self.buffer)

    def _prefill(self, prompts: Sequence[Sequence[int]], start: int) -> None:
        lengths = np.array([len(prompt) for prompt in prompts])
        tokens = np.zeros((len(prompts), lengths.max()), np.int64)
        tokens[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(prompts)
        budget = CPU_PREFILL_TOKENS if self.buffer.device.type == "cpu" else GPU_PREFILL_TOKENS
        while len(unread := np.flatnonzero(lengths > start)):
            count = unread[-1] + 1
            useful = max(SHORTEST_STRETCH, lengths[unread].min() - start)  # the rest is padding
            stop = min(start + min(useful, max(5, budget // count)), lengths.max())
            placement = self.buffer.place_prompts(count, start, stop)
            self.runner.prefill(self.buffer, tokens[:count, start:stop], placement)
            start = stop
