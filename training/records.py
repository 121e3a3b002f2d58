"""What a record means: a document, or a chat in one of the layouts that people use."""

import json
import math
from collections.abc import Iterable, Set
from typing import Any

from ..files.fields import find_fields
from ..generate_prompt import read_messages, to_utf8

Chat = list[dict[str, Any]]

SIDES = {"user": "question", "assistant": "answer"}
EXPECTED = (
    "expected `text`, `messages`, `question` and `answer` (or `prompt` and `response`, or "
    "`câu hỏi` and `trả lời`), `instruction` and `output`, or `history`"
)


def is_header(names: Iterable[str]) -> bool:
    """Whether a table with these column names holds documents or chats."""
    roles = find_fields(names).keys()
    return bool(roles & {"text", "messages", "history"}) or _is_exchange(roles)


def _is_exchange(roles: Set[str]) -> bool:
    return "response" in roles and bool(roles & {"prompt", "instruction", "input"})


def parse_record(record: Any) -> str | Chat:
    """A document's text, or a chat's checked messages."""
    content = _content(record)
    if isinstance(content, str):
        to_utf8(content)
        return content
    messages = read_messages(content)
    for message in messages:
        if message["role"] in SIDES and not message["content"].strip():
            raise ValueError(f"the {SIDES[message['role']]} is empty")
    if not any(message["role"] == "assistant" for message in messages):
        raise ValueError("the chat has no answer to learn from")
    return messages


def _content(record: Any) -> str | Chat:
    """A chat wins over a `text` field beside it."""
    if isinstance(record, str):
        return record
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with fields, not {type(record).__name__}")
    if not is_header(record):
        raise ValueError(f"{EXPECTED}; found {', '.join(record) or 'no fields':.200}")
    fields = {role: _or_none(record[name]) for role, name in find_fields(record).items()}
    if fields.get("messages"):
        return _opening(fields, "system") + _list_of(fields["messages"], "messages")
    if _is_exchange(fields.keys()):
        return _opening(fields, "system") + _last_turn(fields)
    if fields.get("history"):  # the layout of SAI's author, whose instruction is the system text
        return _opening(fields, "instruction")
    if "text" not in fields:
        raise ValueError("the chat has no messages")
    return _text(fields, "text")


def _or_none(value: Any) -> Any:
    """pandas writes an empty cell as NaN, which must not become the word "nan"."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _opening(fields: dict[str, Any], system_field: str) -> Chat:
    """The system text and the earlier turns."""
    system = _text(fields, system_field)
    messages = [{"role": "system", "content": system}] if system.strip() else []
    for turn in _list_of(fields.get("history") or [], "history"):
        if isinstance(turn, list) and len(turn) == 2:
            turn = dict(zip(("user", "model"), turn, strict=True))
        if not isinstance(turn, dict):
            raise ValueError("each turn of `history` must hold `user` and `model`")
        messages += _exchange(_text(turn, "user"), _text(turn, "model"))
    return messages


def _last_turn(fields: dict[str, Any]) -> Chat:
    if isinstance(fields.get("prompt"), list):  # both sides are already messages
        return fields["prompt"] + _list_of(fields["response"], "response")
    parts = (_text(fields, name).strip() for name in ("instruction", "prompt", "input"))
    return _exchange("\n".join(filter(None, parts)), _text(fields, "response"))


def _exchange(question: str, answer: str) -> Chat:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise ValueError(f"`{name}` must be text, not {type(value).__name__}")
    return "" if value is None else str(value)


def _list_of(value: Any, name: str) -> list[Any]:
    if isinstance(value, str):  # a table's cell holds the list as JSON
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"`{name}` must be a list, and is text that is not JSON") from error
    if not isinstance(value, list):
        raise ValueError(f"`{name}` must be a list, not {type(value).__name__}")
    return value
