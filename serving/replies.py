"""Answers, streams and errors in the shapes of OpenAI's API."""

import json
import logging
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

from fastapi.responses import JSONResponse

from ..generate import Answer
from .fields import Order

# Each search's place in `Order.searches`, with a piece of its text or, last, its answer.
Events = AsyncIterator[tuple[int, Any]]

ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


class DecodingError(Exception):
    """The model failed, through no fault of the request's."""


def error_object(status: int, message: str) -> dict[str, Any]:
    kind = ERROR_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def error_response(status: int, message: str, headers: Any = None) -> JSONResponse:
    return JSONResponse(error_object(status, message), status, headers)


def describe_failure(error: Exception) -> str:
    """Log a failure of the server's own, and say what the client may know of it."""
    logging.getLogger(__name__).error("a request failed", exc_info=error)
    cause = error.__cause__ if isinstance(error, DecodingError) else error
    return f"the server failed with {type(cause).__name__}; its log has the details"


class Reply:
    def __init__(self, order: Order, model_name: str) -> None:
        self.order = order
        self.answers: dict[int, Answer] = {}
        self.head = {
            "id": f"{'chatcmpl' if order.is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": "chat.completion" if order.is_chat else "text_completion",
            "created": int(time.time()),
            "model": model_name,
        }
        if order.is_chat and order.stream:
            self.head["object"] = "chat.completion.chunk"

    async def whole(self, events: Events) -> dict[str, Any]:
        self.answers = {search: answer async for search, answer in events}
        choices = [
            self._choice(index, found.text, found.finish_reason) | extras
            for search in sorted(self.answers)
            for index, found, extras in self._results(search)
        ]
        return self.head | {"choices": choices, "usage": self._usage()}

    async def stream(self, events: Events) -> AsyncIterator[str]:
        """Server-sent events. Only a search's best choice can be sent before the search ends."""
        order = self.order
        if order.is_chat:
            opening = {"delta": {"role": "assistant", "content": ""}}
            for index in range(order.n):
                yield self._chunk(self._choice(index, "") | opening)
        try:
            async for search, event in events:
                first = search * order.choices_per_search
                if isinstance(event, str):
                    yield self._chunk(self._choice(first, event))
                    continue
                self.answers[search] = event
                for index, found, extras in self._results(search):
                    if index != first and found.text:
                        yield self._chunk(self._choice(index, found.text))
                    yield self._chunk(self._choice(index, "", found.finish_reason) | extras)
        except DecodingError as error:
            yield _event(error_object(500, describe_failure(error)))
            return
        if order.stream_usage:
            yield _event(self.head | {"choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    def _results(self, search: int) -> list[tuple[int, Any, dict[str, Any]]]:
        """The index, the hypothesis and any extra fields of each choice that a search gave."""
        count, best = self.order.choices_per_search, self.answers[search].best
        beams = [{"text": b.text, "score": b.score, "finish_reason": b.finish_reason} for b in best]
        return [
            (index, found, {"score": found.score, "best": beams} if self.order.details else {})
            for index, found in enumerate(best[:count], search * count)
        ]

    def _choice(self, index: int, text: str, finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": index, "finish_reason": finish_reason, "logprobs": None}
        if not self.order.is_chat:
            return choice | {"text": text}
        if self.order.stream:
            return choice | {"delta": {"content": text} if text else {}}
        return choice | {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _chunk(self, choice: dict[str, Any]) -> str:
        usage = {"usage": None} if self.order.stream_usage else {}
        return _event(self.head | {"choices": [choice], **usage})

    def _usage(self) -> dict[str, int]:
        read = sum(map(len, self.order.prompts))
        results = (result for search in self.answers for result in self._results(search))
        written = sum(len(found.token_ids) for _, found, _ in results)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _event(data: dict[str, Any]) -> str:
    # ASCII, because some clients end a line at U+2028 or U+0085.
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"
