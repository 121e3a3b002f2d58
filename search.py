"""The beam search, for a batch of prompts. It sees token ids only; one beam is greedy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from transformers import PreTrainedConfig

from .decoder import Decoder
from .decoder_prompt_cache import PromptCache
from .generate_prompt import check_room
from .protocols import LanguageModel
from .search_options import SearchOptions
from .search_rules import (
    draw,
    keep_only,
    largest,
    log_sum_exp,
    penalize,
    penalize_counts,
    repeated_ngrams,
)


@dataclass(frozen=True)
class Rules:
    """What the calling convention decides."""

    stop_ids: Sequence[int] = ()
    never_ids: Sequence[int] = ()
    counts_prompt: bool = False  # for the penalty and the n-gram ban
    exempt: Callable[[np.ndarray], np.ndarray] | None = None  # which ids escape the n-gram ban
    allowed: Callable[[int, list[int]], Iterable[int] | None] | None = None  # prompt's index, ids
    completes_stop: Callable[[list[int], list[int]], list[bool]] | None = None  # history, offers


class Hypothesis(NamedTuple):
    ids: list[int]
    score: float


class Beams(NamedTuple):
    """The best hypotheses of each prompt, best first. An empty place scores -inf."""

    ids: np.ndarray  # [prompts, beams, columns], padded with -1 on both sides
    scores: np.ndarray  # [prompts, beams]

    def best(self, count: int) -> "Beams":
        order = _rank(self.scores, count)
        return Beams(self.ids[order], self.scores[order])


def _rank(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(len(scores))[:, None], np.argsort(-scores, kind="stable")[:, :count]


class Search:
    """Iterate over it to take steps; a prompt's hypotheses appear in `results` when it is done.

    A caller that has a decoder of its own uses `first_step`, and then `advance` until `done`.
    """

    def __init__(
        self,
        model: LanguageModel,
        prompts: Sequence[Sequence[int]],
        options: SearchOptions,
        rules: Rules,
        cache: PromptCache | None = None,
        seeds: Sequence[int | None] | None = None,
    ) -> None:
        check_prompts(prompts, model.config)
        options = options.for_model(model.generation_config)
        self.model, self.prompts, self.options, self.rules = model, prompts, options, rules
        self.cache = cache
        self.results: dict[int, list[Hypothesis]] = {}
        self.length = 0  # of every live hypothesis

        # From here on arrays have a row for each unfinished prompt, the longest first.
        lengths = np.array([len(prompt) for prompt in prompts])
        self.prompt_of_row = np.argsort(-lengths, kind="stable")
        self.room = model.config.max_position_embeddings - lengths[self.prompt_of_row]
        self.most_steps = min(options.token_limit, int(self.room.max()))
        self.first = 1 + (int(lengths.max()) if rules.counts_prompt else 0)  # new token's column
        ids = np.full((len(prompts), 1, self.first + self.most_steps), -1)
        for row, index in enumerate(self.prompt_of_row if rules.counts_prompt else ()):
            ids[row, 0, self.first - lengths[index] : self.first] = prompts[index]
        self.live = Beams(ids, np.zeros((len(prompts), 1)))
        self.sums = self.live.scores  # of the live hypotheses' log-probabilities
        nothing = np.full((len(prompts), options.beams), -np.inf)
        self.finished = Beams(ids.repeat(options.beams, axis=1), nothing)
        self.streak = np.zeros(len(prompts), int)  # steps for which a finished one has led

        self.is_stop = np.zeros(model.config.vocab_size, bool)
        self.is_stop[[token for token in rules.stop_ids if 0 <= token < len(self.is_stop)]] = True
        wanted = (seeds or [options.seed] * len(prompts)) if options.samples else ()
        self.randoms = [np.random.default_rng(_seed(seed)) for seed in wanted]

    def __iter__(self) -> Iterator[None]:
        prompts = [self.prompts[index] for index in self.prompt_of_row]
        with closing(Decoder(self.model, prompts, self.options.beams, self.most_steps)) as decoder:
            logits = decoder.start(self.cache)
            while True:
                tokens, parents = self.advance(logits)
                yield
                if self.done:
                    return
                if len(self.results) + len(self.prompt_of_row) > len(self.prompts):
                    rows = decoder.keep(~np.isin(self.prompt_of_row, list(self.results)))
                    self._keep(rows)
                    tokens, parents = tokens[rows], parents[rows]
                logits = decoder.step(tokens, parents)

    @property
    def done(self) -> bool:
        return len(self.results) == len(self.prompts)

    def first_step(self) -> tuple[np.ndarray, np.ndarray]:
        """The tokens and parents for a decoder that has read all but each prompt's last token."""
        last = np.array([self.prompts[index][-1:] for index in self.prompt_of_row])
        tokens = last.repeat(self.options.beams, axis=1)
        return tokens, np.zeros_like(tokens)

    def advance(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take one step. Returns the decoder's next tokens and parents, each [prompts, beams].

        The search starts with one live beam, and ignores the logits of any others.
        """
        parents = self._advance(*self._offers(logits[:, : self.sums.shape[1]]))
        return self.live.ids[:, :, self.first + self.length - 1], parents

    def run(self) -> list[list[Hypothesis]]:
        for _ in self:
            pass
        return [self.results[index] for index in range(len(self.prompts))]

    def conclude(self, prompt: int, with_leader: bool = False) -> None:
        """End one prompt's search now: its finished hypotheses, then its live ones.

        `with_leader` counts the best live one as finished.
        """
        if prompt not in self.results:
            row = self._row(prompt)
            finished, live = self._read(self.finished, row), self._read(self.live, row)
            if with_leader:
                finished = sorted([*finished, live.pop(0)], key=lambda found: -found.score)
            self.results[prompt] = (finished + live)[: self.options.beams]

    def leader(self, prompt: int) -> list[int]:
        """The ids of the best live hypothesis, or of the answer once there is one."""
        return (self.results.get(prompt) or self._read(self.live, self._row(prompt)))[0].ids

    def settled(self, prompt: int) -> list[int]:
        """The start of the answer that no later step can change."""
        if prompt in self.results:
            return self.results[prompt][0].ids
        row, new = self._row(prompt), slice(self.first, self.first + self.length)
        if self.options.beams == 1:
            return self.live.ids[row, 0, new].tolist()
        rivals = self.live.ids[row, self.live.scores[row] > -np.inf, new]
        if self.finished.scores[row, 0] > -np.inf:
            rivals = np.vstack([rivals, self.finished.ids[row, 0, new]])
        return rivals[0, np.logical_and.accumulate((rivals == rivals[0]).all(axis=0))].tolist()

    def _offers(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each live hypothesis's best next ids and their log-probabilities: [prompts, beams, n]."""
        options, rules = self.options, self.rules
        prompts, beams, vocabulary = logits.shape
        logits = np.ascontiguousarray(logits).reshape(-1, vocabulary)
        history = self.live.ids.reshape(len(logits), -1)[:, : self.first + self.length]
        if options.penalty and options.penalty != 1:
            penalize(logits, history, options.penalty)
        if options.frequency_penalty or options.presence_penalty:
            answers = history[:, self.first :]
            penalize_counts(logits, answers, options.frequency_penalty, options.presence_penalty)
        normalizer = log_sum_exp(logits)

        if rules.never_ids:
            logits[:, rules.never_ids] = -np.inf
        if self.length < options.min_new_tokens:
            logits[:, np.flatnonzero(self.is_stop)] = -np.inf
        if options.no_repeat_ngram:
            logits[repeated_ngrams(history, options.no_repeat_ngram, rules.exempt)] = -np.inf
        if rules.allowed:
            for row, prompt in self._live_rows():
                allowed = rules.allowed(prompt, history[row, self.first :].tolist())
                if allowed is not None:
                    keep_only(logits[row], list(allowed))

        if options.samples:
            ids, offered = self._sample(logits)
        else:
            ids = largest(logits, options.beams)
            offered = logits[np.arange(len(ids))[:, None], ids]
        log_probabilities = offered - normalizer
        return ids.reshape(prompts, beams, -1), log_probabilities.reshape(prompts, beams, -1)

    def _sample(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each prompt draws from a generator of its own, so its batch makes no difference."""
        shape = len(logits), self.options.beams
        ids, offered = np.zeros(shape, int), np.full(shape, -np.inf)
        for row, prompt in self._live_rows():
            drawn = draw(logits[row], shape[1], self.options, self.randoms[prompt])
            ids[row, : len(drawn)], offered[row, : len(drawn)] = drawn, logits[row, drawn]
        return ids, offered

    def _live_rows(self) -> Iterator[tuple[int, int]]:
        """Each live hypothesis's row among the logits, and its prompt."""
        for row in np.flatnonzero(self.sums > -np.inf).tolist():
            yield row, int(self.prompt_of_row[row // self.sums.shape[1]])

    def _advance(self, ids: np.ndarray, log_probabilities: np.ndarray) -> np.ndarray:
        """Finish some candidates, let the best others live, and return the parents of those."""
        options, beams = self.options, self.options.beams
        sums = self.sums[:, :, None] + log_probabilities
        for row in np.flatnonzero(sums.max(axis=(1, 2)) == -np.inf):  # every id was banned
            self.conclude(int(self.prompt_of_row[row]))
        ends = self._ends(ids)
        if ends.any():
            newly, _, _ = self._extend(ids, np.where(ends, sums, -np.inf))
            both = (np.concatenate(pair, axis=1) for pair in zip(self.finished, newly, strict=True))
            self.finished = Beams(*both).best(beams)
            sums[ends] = -np.inf
        self.live, self.sums, parents = self._extend(ids, sums)
        self.length += 1

        best_live, finished = self.live.scores[:, 0], self.finished.scores
        leads = (finished[:, -1] > -np.inf) & (finished[:, 0] >= best_live)
        self.streak = (self.streak + 1) * leads
        done = self.streak >= (1 if options.early_stop else options.patience)
        done |= (best_live == -np.inf) | (self.length == self.most_steps)
        for prompt in self.prompt_of_row[done].tolist():
            self.conclude(prompt)
        return parents

    def _ends(self, ids: np.ndarray) -> np.ndarray:
        ends = self.is_stop[ids] | (self.room == self.length + 1)[:, None, None]
        if self.rules.completes_stop:
            for row, beam in np.argwhere(self.sums > -np.inf):
                history = self.live.ids[row, beam]
                past, offers = history[history >= 0].tolist(), ids[row, beam].tolist()
                ends[row, beam] |= self.rules.completes_stop(past, offers)
        return ends

    def _extend(self, ids: np.ndarray, sums: np.ndarray) -> tuple[Beams, np.ndarray, np.ndarray]:
        """The best candidates as hypotheses, with their sums and their parents."""
        rows, chosen = _rank(sums.reshape(len(sums), -1), self.options.beams)
        parents, offers = np.divmod(chosen, ids.shape[2])
        extended, sums = self.live.ids[rows, parents], sums[rows, parents, offers]
        extended[:, :, self.first + self.length] = ids[rows, parents, offers]
        scores = sums / (self.length + 1) ** float(self.options.length_penalty)
        return Beams(extended, scores), sums, parents

    def _keep(self, rows: np.ndarray) -> None:
        self.live = Beams(self.live.ids[rows], self.live.scores[rows])
        self.finished = Beams(self.finished.ids[rows], self.finished.scores[rows])
        self.prompt_of_row, self.room = self.prompt_of_row[rows], self.room[rows]
        self.sums, self.streak = self.sums[rows], self.streak[rows]

    def _row(self, prompt: int) -> int:
        return int((self.prompt_of_row == prompt).argmax())

    def _read(self, beams: Beams, row: int) -> list[Hypothesis]:
        found = zip(beams.ids[row, :, self.first :], beams.scores[row].tolist(), strict=True)
        return [
            Hypothesis(ids[ids >= 0].tolist(), score) for ids, score in found if score > -np.inf
        ]


def _seed(seed: int | None) -> int:
    """Without a seed, follow torch's, so that `torch.manual_seed` repeats a run."""
    return int(torch.randint(2**62, (), device="cpu")) if seed is None else seed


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
