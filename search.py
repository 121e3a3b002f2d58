"""The beam search, for a batch of prompts. It sees token ids only; one beam is greedy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from transformers import PreTrainedConfig

from .decoder import Decoder
from .decoder_prompt_cache import PromptCache
from .generate_prompt import check_room
from .protocols import LanguageModel
from .search_beams import Beams, Hypothesis
from .search_options import SearchOptions
from .search_rules import (
    draw,
    keep_only,
    log_sum_exp,
    penalize,
    penalize_counts,
    repeated_ngrams,
    take_largest,
)


@dataclass(frozen=True)
class Rules:
    """The rules in which generating from text differs from generating from tensors."""

    stop_ids: Sequence[int] = ()
    never_ids: Sequence[int] = ()
    counts_prompt: bool = False  # for the penalty and the n-gram ban
    exempt: Callable[[np.ndarray], np.ndarray] | None = None  # which ids escape the n-gram ban
    allowed: Callable[[int, list[int]], Iterable[int] | None] | None = None  # prompt's index, ids
    completes_stop: Callable[[list[int], list[int]], list[bool]] | None = None  # history, offers


class Search:
    """Iterate over it to take steps; a prompt's hypotheses appear in `results` when it is done.

    A caller with its own decoder takes one prompt, `first_step`, and then `advance` until `done`.
    """

    def __init__(
        self,
        model: LanguageModel,
        prompts: Sequence[Sequence[int]],
        options: SearchOptions,
        rules: Rules,
        cache: PromptCache | None = None,
    ) -> None:
        check_prompts(prompts, model.config)
        options = options.for_model(model.generation_config)
        self.model, self.prompts, self.options, self.rules = model, prompts, options, rules
        self.cache = cache
        self.results: dict[int, list[Hypothesis]] = {}
        self._length = 0  # of every live hypothesis
        self._beams = [Beams(options) for _ in prompts]
        self._room = [model.config.max_position_embeddings - len(prompt) for prompt in prompts]
        self._most_steps = min(options.token_limit, max(self._room))
        # The unfinished prompts, in the order of the decoder's rows: at first, the longest first.
        self._open = sorted(range(len(prompts)), key=self._room.__getitem__)

        # The ids that the penalty and the ban look at, padded with -1: [prompts, beams, columns].
        counted = [prompts[index] if rules.counts_prompt else () for index in self._open]
        self._first = 1 + len(counted[0])  # the column of the first new token
        self._history = np.full((len(prompts), 1, self._first + self._most_steps), -1)
        for row, ids in enumerate(counted):
            self._history[row, 0, self._first - len(ids) : self._first] = ids

        self._is_stop = np.isin(np.arange(model.config.vocab_size), rules.stop_ids)
        self._never = np.array(rules.never_ids, np.int64)
        self._not_yet = np.append(self._never, np.flatnonzero(self._is_stop))
        self._randoms = [_generator(options.seed) for _ in prompts if options.samples]

    def __iter__(self) -> Iterator[None]:
        prompts = [self.prompts[index] for index in self._open]
        with closing(Decoder(self.model, prompts, self.options.beams, self._most_steps)) as decoder:
            logits = decoder.start(self.cache)
            while True:
                tokens, parents = self.advance(logits)
                yield
                if self.done:
                    return
                if len(self.results) + len(self._open) > len(self.prompts):
                    rows = decoder.keep(np.array([each not in self.results for each in self._open]))
                    self._open = [self._open[row] for row in rows]
                    self._history = self._history[rows]
                    tokens, parents = tokens[rows], parents[rows]
                logits = decoder.step(tokens, parents)

    def run(self) -> list[list[Hypothesis]]:
        for _ in self:
            pass
        return [self.results[index] for index in range(len(self.prompts))]

    @property
    def done(self) -> bool:
        return len(self.results) == len(self.prompts)

    def first_step(self) -> tuple[np.ndarray, np.ndarray]:
        """The tokens and parents for a decoder that has read all but the prompt's last token."""
        [prompt] = self.prompts
        tokens = np.full((1, self.options.beams), prompt[-1])
        return tokens, np.zeros_like(tokens)

    def advance(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take one step. Returns the decoder's next tokens and parents, each [prompts, beams].

        The search starts with one live beam, and ignores the logits of any others.
        """
        width, new_width = self._history.shape[1], self.options.beams
        rows = np.ascontiguousarray(logits[:, :width]).reshape(-1, logits.shape[2])
        ids, log_probabilities = self._offers(rows)
        tokens, parents, sources = [], [], []
        for row, prompt in enumerate(self._open):
            beams = self._beams[prompt]
            live = slice(row * width, row * width + len(beams.live))
            offers = ids[live]
            chosen = beams.advance(offers, log_probabilities[live], self._ends(prompt, offers))
            if beams.done:
                self.conclude(prompt)
            # A place with no hypothesis takes id 0 after the first beam, and its logits go unread.
            empty = [0] * (new_width - len(chosen))
            tokens += [each.ids[-1] for each in beams.live[: len(chosen)]] + empty
            parents += chosen + empty
            sources += [row * width + parent for parent in chosen + empty]  # rows of the history
        step = np.array([tokens, parents, sources]).reshape(3, -1, new_width)
        if new_width > 1:
            self._history = self._history.reshape(-1, self._history.shape[2]).take(step[2], axis=0)
        self._history[:, :, self._first + self._length] = step[0]
        self._length += 1
        return step[0], step[1]

    def conclude(self, prompt: int, with_leader: bool = False) -> None:
        """End one prompt's search now; `with_leader` counts its best live one as finished."""
        if prompt not in self.results:
            self.results[prompt] = self._beams[prompt].best(with_leader)

    def leader(self, prompt: int) -> list[int]:
        """The ids of the best live hypothesis, or of the answer once there is one."""
        return self.results.get(prompt, self._beams[prompt].live)[0].ids

    def settled(self, prompt: int) -> list[int]:
        """The start of the answer that no later step can change."""
        return self.leader(prompt) if prompt in self.results else self._beams[prompt].settled()

    def _offers(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of the logits, the ids that it offers and their log-probabilities."""
        options, rules = self.options, self.rules
        history = self._history.reshape(len(logits), -1)[:, : self._first + self._length]
        if options.penalty and options.penalty != 1:
            penalize(logits, history, options.penalty)
        if options.frequency_penalty or options.presence_penalty:
            answers = history[:, self._first :]
            penalize_counts(logits, answers, options.frequency_penalty, options.presence_penalty)
        normalizer = log_sum_exp(logits)

        if len(banned := self._not_yet if self._length < options.min_new_tokens else self._never):
            logits[:, banned] = -np.inf
        if options.no_repeat_ngram:
            rows, banned = repeated_ngrams(history, options.no_repeat_ngram, rules.exempt)
            if len(rows):
                logits[rows, banned] = -np.inf
        if rules.allowed:
            for row, prompt in self._live_rows():
                allowed = rules.allowed(prompt, history[row, self._first :].tolist())
                if allowed is not None:
                    keep_only(logits[row], list(allowed))

        ids, offered = (
            self._sample(logits) if options.samples else take_largest(logits, options.beams)
        )
        return ids, offered - normalizer

    def _sample(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each prompt draws from a generator of its own, so its batch makes no difference."""
        count = self.options.beams
        ids = [[0] * count for _ in range(len(logits))]
        offered = [[-np.inf] * count for _ in range(len(logits))]
        for row, prompt in self._live_rows():
            for place, token in enumerate(
                draw(logits[row], count, self.options, self._randoms[prompt])
            ):
                ids[row][place], offered[row][place] = token, logits.item(row, token)
        return np.array(ids), np.array(offered, np.float32)

    def _live_rows(self) -> Iterator[tuple[int, int]]:
        """Each live hypothesis's row among the logits, and its prompt."""
        for place, prompt in enumerate(self._open):
            for beam in range(len(self._beams[prompt].live)):
                yield place * self._history.shape[1] + beam, prompt

    def _ends(self, prompt: int, offers: np.ndarray) -> np.ndarray:
        """Which of a prompt's offers would finish their hypothesis."""
        if self._length + 1 == self._room[prompt]:
            return np.ones(offers.shape, bool)
        ends = self._is_stop[offers]
        if self.rules.completes_stop:
            before = self.prompts[prompt] if self.rules.counts_prompt else ()
            for beam, each in enumerate(self._beams[prompt].live):
                ends[beam] |= self.rules.completes_stop([*before, *each.ids], offers[beam].tolist())
        return ends


def _generator(seed: int | None) -> np.random.Generator:
    """Without a seed, follow torch's, so that `torch.manual_seed` repeats a run."""
    if seed is None:
        seed = int(torch.randint(2**62, (), device="cpu"))
    return np.random.default_rng(seed)


def check_prompts(prompts: Sequence[Sequence[int]], config: PreTrainedConfig) -> None:
    for prompt in prompts:
        if not prompt:
            raise ValueError("the prompt is empty")
        check_room(prompt, config.max_position_embeddings)
        if min(prompt) < 0 or max(prompt) >= config.vocab_size:
            raise ValueError(
                f"the prompt has an id outside the model's vocabulary of {config.vocab_size:,}; "
                "use the checkpoint's own tokenizer"
            )
