"""Text in, text out: questions and chats become ids for the search, and its ids become answers."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .checkpoint import check_tokenizer
from .decoder_prompt_cache import PromptCache
from .generate_prompt import Prompt, build_input
from .generate_tokens import decode, numbers_and_bytes, special_ids, stop_detector, stops_as_written
from .protocols import LanguageModel, Tokenizer
from .search import Rules, Search
from .search_beams import Hypothesis
from .search_options import SearchOptions

__all__ = ["Alternative", "Answer", "TextSearch", "build_input", "generate", "stream"]

BATCH_BEAMS = 80  # a wider batch is no faster on a CPU
BATCH_SLOTS = 32_768  # bounds the KV buffer
TAIL_IDS = 8  # more ids than any one character takes


@dataclass(frozen=True)
class Alternative:
    text: str
    token_ids: list[int]  # with the stop token
    score: float
    finish_reason: str  # "stop" for a stop token or string, else "length"


@dataclass(frozen=True)
class Answer(Alternative):
    prompt_tokens: int
    completion_tokens: int
    best: tuple[Alternative, ...]  # one a beam, starting with this answer


def generate(
    model: LanguageModel,
    prompt: Prompt | Sequence[Prompt],
    tokenizer: Tokenizer,
    *values: Any,
    system: str | None = None,
    details: bool = False,
    prompt_cache: PromptCache | None = None,
    continue_text: bool = False,
    **settings: Any,
) -> Any:
    """Answer a question or a chat, or each of a list of them. `settings` are `SearchOptions`."""
    options = SearchOptions.read(*values, **settings).for_model(model.generation_config)
    several = several_prompts(prompt)
    questions: list[Any] = several or [prompt]
    prompts = []
    for number, question in enumerate(questions, 1):
        try:
            prompts.append(fit_prompt(model, question, tokenizer, options, system, continue_text))
        except ValueError as error:
            raise type(error)(f"prompt {number}: {error}" if several else str(error)) from None
    if prompt_cache and len(prompts) > 1:
        raise ValueError("prompt_cache takes one prompt, not a list of them")
    answers = answer_all(model, tokenizer, prompts, options, prompt_cache, trim=not continue_text)
    results = [answer if details else answer.text for answer in answers]
    return results if several else results[0]


def stream(
    model: LanguageModel,
    prompt: Prompt,
    tokenizer: Tokenizer,
    *values: Any,
    system: str | None = None,
    prompt_cache: PromptCache | None = None,
    continue_text: bool = False,
    **settings: Any,
) -> Generator[str]:
    """Pieces of text that join to what `generate` returns. Bad input raises at once."""
    options = SearchOptions.read(*values, **settings).for_model(model.generation_config)
    if several_prompts(prompt):
        raise ValueError("stream takes one prompt; give a list of them to generate")
    ids = fit_prompt(model, prompt, tokenizer, options, system, continue_text)
    search = TextSearch(model, tokenizer, [ids], options, prompt_cache, trim=not continue_text)
    return (piece for _ in search if (piece := search.new_text(0)))


def several_prompts(prompt: Any) -> list[Any]:
    """The prompts of a list, an array or a table's column; none if it is one question or chat."""
    items = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if isinstance(items, str | bytes) or not isinstance(items, Sequence) or not items:
        return []
    return [] if isinstance(items[0], Mapping) else list(items)


def fit_prompt(
    model: LanguageModel,
    prompt: Prompt,
    tokenizer: Tokenizer,
    options: SearchOptions,
    system: str | None = None,
    continue_text: bool = False,
) -> list[int]:
    """A prompt's ids. Old turns make way for the answer, up to half of the context."""
    check_tokenizer(tokenizer, model.config.vocab_size)
    context = model.config.max_position_embeddings
    room = min(options.for_model(model.generation_config).token_limit, context // 2)
    return build_input(prompt, tokenizer, system, context, room, continue_text)


def answer_all(
    model: LanguageModel,
    tokenizer: Tokenizer,
    prompts: Sequence[Sequence[int]],
    options: SearchOptions,
    cache: PromptCache | None = None,
    progress: Callable[[int], object] = lambda _: None,
    trim: bool = True,
) -> list[Answer]:
    """The answers in the order of the prompts. `progress` hears each finished batch's size."""
    options = options.for_model(model.generation_config)
    answers: dict[int, Answer] = {}
    for batch in _batches(prompts, options):
        together = [prompts[index] for index in batch]
        search = TextSearch(model, tokenizer, together, options, cache, trim=trim)
        search.run()
        answers |= {index: search.answer(place) for place, index in enumerate(batch)}
        progress(len(batch))
    return [answers[index] for index in range(len(prompts))]


def _batches(prompts: Sequence[Sequence[int]], options: SearchOptions) -> Iterator[list[int]]:
    """The prompts' indexes, in groups of similar length that are worth decoding together."""
    waiting = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
    start = 0
    while start < len(waiting):
        slots = len(prompts[waiting[start]]) + options.beams * min(options.token_limit, 1024)
        size = max(1, min(BATCH_BEAMS // options.beams, BATCH_SLOTS // slots))
        yield waiting[start : start + size]
        start += size


class TextSearch(Search):
    """A search under the rules for text, whose progress can be read as text.

    Without `trim`, answers keep their outer spaces, as the continuation of a text should.
    """

    def __init__(
        self,
        model: LanguageModel,
        tokenizer: Tokenizer,
        prompts: Sequence[Sequence[int]],
        options: SearchOptions,
        cache: PromptCache | None = None,
        trim: bool = True,
    ) -> None:
        self.tokenizer, self.trim = tokenizer, trim
        self.stops = stops_as_written(tokenizer, options.stop)
        self._sent = [(0, 0)] * len(prompts)  # from which id on, how many characters were sent
        stop_ids, never_ids = special_ids(model, tokenizer)
        allowed = options.allowed_tokens
        rules = Rules(
            stop_ids=stop_ids,
            never_ids=never_ids,
            exempt=numbers_and_bytes(tokenizer),
            allowed=(lambda _, ids: allowed(ids)) if allowed else None,
            completes_stop=stop_detector(tokenizer, self.stops),
        )
        super().__init__(model, prompts, options, rules, cache)

    def answer(self, prompt: int) -> Answer:
        """The answer to a prompt that is in `results`."""
        best = tuple(map(self._alternative, self.results[prompt]))
        return Answer(
            **vars(best[0]),
            prompt_tokens=len(self.prompts[prompt]),
            completion_tokens=len(best[0].token_ids),
            best=best,
        )

    def new_text(self, prompt: int) -> str:
        """The text that has become certain since the last call."""
        ids, (start, sent) = self.settled(prompt), self._sent[prompt]
        text, _ = self._text(ids[start:], done=prompt in self.results)
        self._sent[prompt] = start, max(sent, len(text))
        # Unless something is held back, go on from the last few ids rather than decode them all.
        if len(ids) - start > 4 * TAIL_IDS and text == self._text(ids[start:], done=True)[0]:
            tail, _ = self._text(ids[-TAIL_IDS:], done=True)
            if tail and prompt not in self.results:
                self._sent[prompt] = len(ids) - TAIL_IDS, len(tail)
        return text[sent:]

    def _alternative(self, hypothesis: Hypothesis) -> Alternative:
        text, stopped = self._text(hypothesis.ids, done=True)
        return Alternative(text, hypothesis.ids, hypothesis.score, "stop" if stopped else "length")

    def _text(self, ids: list[int], done: bool) -> tuple[str, bool]:
        """The text before any stop, and whether there was one."""
        stop_token = bool(ids) and ids[-1] in self.rules.stop_ids
        text = decode(self.tokenizer, ids[:-1] if stop_token else ids)
        ends = [text.index(stop) for stop in self.stops if stop in text]
        stopped = stop_token or bool(ends)
        if not done:  # hold back what may yet turn out to start a stop string
            ends += [
                len(text) - size
                for stop in self.stops
                for size in range(1, len(stop))
                if text.endswith(stop[:size])
            ]
        text = text[: min(ends, default=None)]
        return text.strip() if self.trim else text, stopped
