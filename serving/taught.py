"""The choices of a taught bot, which picks a stored reply and so needs no search."""

import threading
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from ..faq import check_threshold
from ..generate_prompt import read_question
from ..protocols import Tokenizer
from .answers import Choice, Events, prompt_text
from .engine import Engine
from .jobs import CallJob
from .request import CompletionRequest

if TYPE_CHECKING:
    from ..modeling_faq import SAIForFAQ

EXAMPLES = 3  # taught questions that the page offers in an empty chat


class TaughtAnswerer:
    """No decoding option reaches the bot, so none can change or cut its reply."""

    def __init__(
        self, engine: Engine, bot: SAIForFAQ, tokenizer: Tokenizer, threshold: float | None
    ) -> None:
        if threshold is not None:
            check_threshold(threshold)
        self.engine, self.bot, self.tokenizer, self.threshold = engine, bot, tokenizer, threshold
        examples = [row.questions[0] for row in bot.faq.rows[:EXAMPLES]]
        self.card: dict[str, Any] = {"taught": True, "examples": examples}

    async def answer(self, request: CompletionRequest, abandoned: threading.Event) -> Events:
        if not request.generates:
            raise ValueError("a taught bot cannot score a text")
        texts = [prompt_text(prompt, self.tokenizer) for prompt in request.prompts]
        chats = list(map(read_question, texts))
        threshold = self.threshold if request.threshold is None else request.threshold
        jobs = (partial(CallJob, call=partial(self.bot.reply, chat, threshold)) for chat in chats)

        async def events() -> Events:
            async for place, reply in self.engine.run(jobs, abandoned):
                details = {
                    "score": reply.score,
                    "kind": reply.kind,
                    "suggestions": reply.suggestions,
                    "candidates": list(map(asdict, reply.candidates)),
                }
                text = texts[place] + reply.text if request.echo else reply.text
                counts = reply.prompt_tokens, reply.completion_tokens
                for index in range(place * request.n, (place + 1) * request.n):
                    yield index, Choice(text, reply.finish_reason, *counts, details)

        return events()
