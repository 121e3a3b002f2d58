"""Chats as files store them: OpenAI's `role` and `content`, or ShareGPT's `from` and `value`."""

import json
from collections.abc import Mapping
from typing import Any

from ..generate_prompt import read_messages
from .fields import list_names

type Chat = list[dict[str, Any]]

SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant"}
TOOL_ROLES = ("tool", "function", "function_call", "function-call", "tool_call", "observation")


def read_chat(turns: list[Any]) -> Chat:
    """Checked messages. An answer that is only context keeps its `"weight": 0`."""
    renamed = [_rename(turn, number) for number, turn in enumerate(turns, 1)]
    messages: Chat = list(read_messages(renamed))
    for number, (turn, message) in enumerate(zip(renamed, messages, strict=True), 1):
        weight = turn["weight"]
        if message["role"] == "assistant" and weight not in (None, 1, "1"):
            if weight not in (0, "0"):
                raise ValueError(f"message {number} has the weight {weight!r:.40}; use 0 or 1")
            message["weight"] = 0
    return messages


def as_list(value: Any, name: str) -> list[Any]:
    if isinstance(value, str):  # a table's cell holds the list as JSON
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"`{name}` must be a list, and is text that is not JSON") from error
    if not isinstance(value, list):
        raise ValueError(f"`{name}` must be a list, not {type(value).__name__}")
    return value


def _rename(turn: Any, number: int) -> dict[str, Any]:
    expected = (
        f'message {number} must be an object with "role" and "content", or "from" and "value"'
    )
    if not isinstance(turn, Mapping):
        raise ValueError(f"{expected}, not {type(turn).__name__}")
    # Parquet gives every message every key, with null where it has no value.
    given = {str(key).lower(): value for key, value in turn.items() if value is not None}
    role = str(given.get("role", given.get("from", ""))).strip().lower()
    if role in TOOL_ROLES or given.get("tool_calls") or given.get("function_call"):
        raise ValueError(
            f"message {number} is a tool call or a tool's result, and SAI's chats hold only text; "
            "remove the chats that use tools"
        )
    if not role or not given.keys() & {"content", "value"}:
        raise ValueError(f"{expected}; it has values for {list_names(given)}")
    content = given.get("content", given.get("value"))
    return {
        "role": SHAREGPT_ROLES.get(role, role),
        "content": content,
        "weight": given.get("weight"),
    }
