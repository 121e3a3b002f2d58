"""Choices as the replies of /v1/chat/completions and /v1/completions, whole or streamed."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from .answers import Choice, Events
from .errors import DecodingError, describe_failure, error_object
from .logprobs import ScoredToken, chat_logprobs, text_logprobs
from .request import CompletionRequest

Json = dict[str, Any]


class Reply(ABC):
    """The reply to one request. Each route has a subclass, which gives it that route's shape."""

    def __init__(self, request: CompletionRequest, model_name: str) -> None:
        self.request, self.model_name = request, model_name
        self.id, self.created = uuid.uuid4().hex, int(time.time())
        self.choices: dict[int, Choice] = {}

    async def whole(self, events: Events) -> Json:
        self.choices = {index: each async for index, each in events if isinstance(each, Choice)}
        return self.body()

    async def stream(self, events: Events) -> AsyncIterator[str]:
        """Server-sent events. The text that came in no early piece is sent when its choice ends."""
        sent: Counter[int] = Counter()  # characters of each choice
        if opening := self.opening():
            yield opening
        try:
            async for index, event in events:
                if text := event if isinstance(event, str) else event.text[sent[index] :]:
                    sent[index] += len(text)
                    yield self.piece(index, text)
                if isinstance(event, Choice):
                    self.choices[index] = event
                    yield self.choice_end(index, event)
        except DecodingError as error:
            yield self.failure(describe_failure(error))
        else:
            yield self.closing()

    def details(self, choice: Choice) -> Json:
        return choice.details if self.request.details else {}

    def count_tokens(self) -> tuple[int, int]:
        """The tokens read and written. A prompt counts once, however many choices it has."""
        firsts = (each for index, each in self.choices.items() if index % self.request.n == 0)
        written = sum(each.completion_tokens for each in self.choices.values())
        return sum(each.prompt_tokens for each in firsts), written

    @abstractmethod
    def body(self) -> Json:
        """The reply when it is not streamed. The methods below give the parts of a stream."""

    def opening(self) -> str:
        return ""

    @abstractmethod
    def piece(self, index: int, text: str) -> str: ...

    @abstractmethod
    def choice_end(self, index: int, choice: Choice) -> str: ...

    @abstractmethod
    def closing(self) -> str: ...

    @abstractmethod
    def failure(self, message: str) -> str: ...


class CompletionReply(Reply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def body(self) -> Json:
        choices = [
            self._choice(index, choice.text, choice)
            for index, choice in sorted(self.choices.items())
        ]
        return self._head() | {"choices": choices, "usage": self._usage()}

    def piece(self, index: int, text: str) -> str:
        return self._chunk(self._choice(index, text))

    def choice_end(self, index: int, choice: Choice) -> str:
        return self._chunk(self._choice(index, "", choice))

    def closing(self) -> str:
        usage = data_event(self._head() | {"choices": [], "usage": self._usage()})
        return f"{usage if self.request.stream_usage else ''}data: [DONE]\n\n"

    def failure(self, message: str) -> str:
        return data_event(error_object(500, message))

    def _text(self, text: str) -> Json:
        return {"text": text}

    def _logprobs(self, tokens: list[ScoredToken], text: str) -> Json:
        return text_logprobs(tokens, text)

    def _head(self) -> Json:
        return {
            "id": f"{self.id_prefix}-{self.id}",
            "object": self.chunk_object if self.request.stream else self.whole_object,
            "created": self.created,
            "model": self.model_name,
        }

    def _choice(self, index: int, text: str, ended: Choice | None = None) -> Json:
        fields = {"index": index, "finish_reason": None, "logprobs": None} | self._text(text)
        if ended is None:
            return fields
        if ended.logprobs is not None:
            fields["logprobs"] = self._logprobs(ended.logprobs, ended.text)
        return fields | {"finish_reason": ended.finish_reason} | self.details(ended)

    def _chunk(self, choice: Json) -> str:
        usage = {"usage": None} if self.request.stream_usage else {}
        return data_event(self._head() | {"choices": [choice], **usage})

    def _usage(self) -> dict[str, int]:
        read, written = self.count_tokens()
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


class ChatReply(CompletionReply):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening(self) -> str:
        role = {"delta": {"role": "assistant", "content": ""}}
        return "".join(self._chunk(self._choice(i, "") | role) for i in range(self.request.n))

    def _text(self, text: str) -> Json:
        if self.request.stream:
            return {"delta": {"content": text} if text else {}}
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _logprobs(self, tokens: list[ScoredToken], text: str) -> Json:
        return chat_logprobs(tokens)


def data_event(data: Json) -> str:
    # The JSON is kept to ASCII, because some clients end a line at U+2028 or U+0085.
    return f"data: {json.dumps(data, separators=(',', ':'))}\n\n"
