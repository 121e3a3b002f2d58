"""A choice as the reply of /v1/responses: one message with one part of text."""

from itertools import count

from .answers import Choice
from .replies import Json, Reply, data_event
from .request import CompletionRequest


class ResponseReply(Reply):
    def __init__(self, request: CompletionRequest, model_name: str) -> None:
        super().__init__(request, model_name)
        self._sequence = count()
        self._place = {"item_id": f"msg_{self.id}", "output_index": 0, "content_index": 0}

    def body(self) -> Json:
        choice, (read, written) = self.choices[0], self.count_tokens()
        usage = {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        }
        cut = {"reason": "max_output_tokens"} if choice.finish_reason == "length" else None
        fields = {"output": [self._message(choice)], "usage": usage, "incomplete_details": cut}
        return self._response(_status(choice)) | fields | self.details(choice)

    def opening(self) -> str:
        response = self._response("in_progress")
        return (
            self._event("created", response=response)
            + self._event("in_progress", response=response)
            + self._event("output_item.added", output_index=0, item=self._message(None))
            + self._event("content_part.added", **self._place, part=_part(""))
        )

    def piece(self, index: int, text: str) -> str:
        return self._event("output_text.delta", **self._place, delta=text, logprobs=[])

    def choice_end(self, index: int, choice: Choice) -> str:
        return (
            self._event("output_text.done", **self._place, text=choice.text, logprobs=[])
            + self._event("content_part.done", **self._place, part=_part(choice.text))
            + self._event("output_item.done", output_index=0, item=self._message(choice))
        )

    def closing(self) -> str:
        return self._event(_status(self.choices[0]), response=self.body())

    def failure(self, message: str) -> str:
        error = {"code": "server_error", "message": message}
        # OpenAI's clients raise only on an event that has an `error` of its own.
        return self._event(
            "failed", response=self._response("failed") | {"error": error}, error=error
        )

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.model_name,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "tools": [],
            "tool_choice": "none",
            "parallel_tool_calls": False,
            "store": False,
        }

    def _message(self, choice: Choice | None) -> Json:
        return {
            "id": self._place["item_id"],
            "type": "message",
            "role": "assistant",
            "status": _status(choice) if choice else "in_progress",
            "content": [_part(choice.text)] if choice else [],
        }

    def _event(self, name: str, **fields: object) -> str:
        head = {"type": f"response.{name}", "sequence_number": next(self._sequence)}
        return f"event: {head['type']}\n{data_event(head | fields)}"


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _status(choice: Choice) -> str:
    return "incomplete" if choice.finish_reason == "length" else "completed"
