"""From a request to its choices, by running a search for each prompt."""

import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from fastapi.concurrency import run_in_threadpool

from ..generate import Alternative, TextSearch, fit_prompt
from ..generate_tokens import decode
from ..protocols import LanguageModel, Tokenizer
from ..search import check_prompts
from .engine import Engine
from .jobs import CallJob, Job, SearchJob
from .logprobs import ScoredToken, Scorer
from .request import MAX_BEAMS, CompletionRequest, Prompt, is_ids

MAX_LOGPROBS = 1_000_000  # values in one reply


@dataclass(frozen=True)
class Choice:
    text: str
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int
    details: dict[str, Any]
    logprobs: list[ScoredToken] | None = None


# A choice's index, with each early piece of its text and last with the whole choice.
Events = AsyncIterator[tuple[int, str | Choice]]


class Answerer(Protocol):
    card: dict[str, Any]  # what /v1/models adds about this kind of model

    async def answer(self, request: CompletionRequest, abandoned: threading.Event) -> Events:
        """A bad request raises here, before any event, so that it can still get a 400."""


class SearchAnswerer:
    def __init__(self, engine: Engine, model: LanguageModel, tokenizer: Tokenizer) -> None:
        self.engine, self.model, self.tokenizer = engine, model, tokenizer
        self.card: dict[str, Any] = {"taught": False}
        self.scorer = Scorer(model, tokenizer)
        # A Rust tokenizer stores each call's `split_special_tokens`, where other threads see it.
        self._tokenizing = threading.Lock()

    async def answer(self, request: CompletionRequest, abandoned: threading.Event) -> Events:
        refuse_threshold(request.threshold)
        return self._events(request, await run_in_threadpool(self._encode, request), abandoned)

    def _encode(self, request: CompletionRequest) -> list[list[int]]:
        def encode(prompt: Any) -> list[int]:
            if is_ids(prompt):
                return prompt
            return fit_prompt(
                self.model, prompt, self.tokenizer, request.options, continue_text=request.continues
            )

        with self._tokenizing:
            prompts = list(map(encode, request.prompts))
        check_prompts(prompts, self.model.config)
        if request.logprobs is not None:
            _check_logprob_count(request, prompts, self.model)
        return prompts

    async def _events(
        self, request: CompletionRequest, prompts: list[list[int]], abandoned: threading.Event
    ) -> Events:
        n = request.n
        echoes = [
            prompt_text(each, self.tokenizer) if request.echo else "" for each in request.prompts
        ]
        if request.echo:
            for index in range(len(prompts) * n):
                yield index, echoes[index // n]
        async for index, found, best in self._search(request, prompts, abandoned):
            if isinstance(found, str):
                yield index, found
                continue
            ids, logprobs = prompts[index // n], None
            if request.logprobs is not None:
                start = 0 if request.echo else len(ids)
                score = partial(self.scorer.score, ids + found.token_ids, start, request.logprobs)
                logprobs = await self.engine.result(partial(CallJob, call=score), abandoned)
            text, counts = echoes[index // n] + found.text, (len(ids), len(found.token_ids))
            details = {"score": found.score, "best": list(map(_describe_beam, best))}
            yield index, Choice(text, found.finish_reason, *counts, details, logprobs)

    async def _search(
        self, request: CompletionRequest, prompts: list[list[int]], abandoned: threading.Event
    ) -> AsyncIterator[tuple[int, str | Alternative, tuple[Alternative, ...]]]:
        """Each choice's index with its pieces, and then with its hypothesis and all the beams."""
        n, options = request.n, request.options
        if not request.generates:
            for index in range(len(prompts) * n):
                yield index, Alternative("", [], 0.0, "length"), ()
            return

        def create_job(index: int, **shared: Any) -> Job:
            ids, seed = prompts[index // n], options.seed
            own = replace(options, seed=None if seed is None else seed + index % n)
            search = TextSearch(self.model, self.tokenizer, [ids], own, trim=not request.continues)
            return SearchJob(
                prompt=ids, search=search, streams=request.stream, beams=options.beams, **shared
            )

        # Sampled choices take a search each. Otherwise they are the best beams of one search.
        per_search = 1 if options.samples else n
        jobs = (partial(create_job, index) for index in range(0, len(prompts) * n, per_search))
        at_once = min(SearchJob.most_running // 2, MAX_BEAMS // options.beams)
        async for place, event in self.engine.run(jobs, abandoned, at_once):
            if isinstance(event, str):
                yield place * per_search, event, ()
                continue
            for index, found in enumerate(event.best[:per_search], place * per_search):
                yield index, found, event.best


def refuse_threshold(threshold: float | None) -> None:
    if threshold is not None:
        raise ValueError("threshold is for a bot made by `sai teach`, which this model is not")


def prompt_text(prompt: Prompt, tokenizer: Tokenizer) -> Any:
    """Token ids become text. A text or a chat stays as it is."""
    return decode(tokenizer, prompt) if is_ids(prompt) else prompt


def _describe_beam(beam: Alternative) -> dict[str, Any]:
    return {"text": beam.text, "score": beam.score, "finish_reason": beam.finish_reason}


def _check_logprob_count(
    request: CompletionRequest, prompts: list[list[int]], model: LanguageModel
) -> None:
    limit = request.options.for_model(model.generation_config).token_limit
    new = min(limit, model.config.max_position_embeddings) if request.generates else 0
    tokens = request.n * sum(new + len(ids) * request.echo for ids in prompts)
    if (count := tokens * (1 + (request.logprobs or 0))) > MAX_LOGPROBS:
        raise ValueError(
            f"the reply could hold {count:,} log-probabilities, and the limit is "
            f"{MAX_LOGPROBS:,}; send fewer prompts at once"
        )
