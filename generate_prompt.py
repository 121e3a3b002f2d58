"""From a question or a chat to the token ids that a model answers."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

Message = dict[str, str]
Prompt = str | Sequence[Mapping[str, Any]]

MAX_PROMPT_CHARACTERS = 1_000_000
MAX_MESSAGES = 10_000
CUT = "\ufdd0"  # a noncharacter

# SAI calls its own turns "model"; every other chat template expects "assistant".
ROLES = {"system": "system", "user": "user", "assistant": "assistant", "model": "assistant"}


def read_messages(prompt: Prompt, system: str | None = None) -> list[Message]:
    """Check a question or a chat, and return it as system, user and assistant messages."""
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list | tuple):
        raise ValueError(f"a prompt is a string or a list of messages, not {type(prompt).__name__}")
    if not prompt:
        raise ValueError("the prompt is empty: the chat has no messages")
    if len(prompt) > MAX_MESSAGES:
        raise ValueError(f"the chat has {len(prompt):,} messages; the limit is {MAX_MESSAGES:,}")
    messages = [_read_message(message, number) for number, message in enumerate(prompt, 1)]

    if system is not None and not isinstance(system, str):
        raise ValueError(f"system must be a string, not {type(system).__name__}")
    if system and not system.isspace():
        if messages[0]["role"] == "system":
            raise ValueError("the system text is given twice: as `system` and as a message")
        messages.insert(0, {"role": "system", "content": system})

    size = sum(len(message["content"]) for message in messages)
    if size > MAX_PROMPT_CHARACTERS:
        raise ValueError(
            f"the prompt has {size:,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}"
        )
    for message in messages:
        to_utf8(message["content"])
    return messages


def read_question(prompt: Prompt, system: str | None = None) -> list[Message]:
    """`read_messages` for a chat that awaits an answer: it ends with some text from the user."""
    messages = read_messages(prompt, system)
    last = messages[-1]
    if last["role"] != "user":
        raise ValueError(f"a chat must end with a message of role user, not {last['role']}")
    if not last["content"].strip():
        raise ValueError("the prompt is empty")
    return messages


def build_input(
    prompt: Prompt,
    tokenizer: Any,
    system: str | None = None,
    context: int | None = None,
    room: int = 0,
) -> list[int]:
    """The ids of a question or a chat, up to where the answer begins.

    Given a `context`, the oldest whole turns are dropped until `room` tokens of it are free.
    System messages and the last question are never dropped or cut.
    """
    messages = read_question(prompt, system)
    ids = _encode(messages, tokenizer)
    if context is None:
        return ids
    budget = context - max(room, 1)
    if len(ids) <= budget:
        return ids

    def encode_from(start: int) -> list[int]:
        kept = [message for message in messages[:start] if message["role"] == "system"]
        return _encode(kept + messages[start:], tokenizer)

    turns = [index for index, message in enumerate(messages) if message["role"] == "user"]
    first = bisect_left(turns[:-1], True, key=lambda start: len(encode_from(start)) <= budget)
    ids = encode_from(turns[first])
    if len(ids) >= context:
        raise ValueError(
            f"the prompt takes {len(ids):,} tokens, which leaves no room for an answer in the "
            f"model's context of {context:,}; shorten the question or the system text"
        )
    return ids


def to_utf8(text: str) -> bytes:
    """Encode `text`, or say which character is not one."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"the text holds a lone surrogate (U+{ord(text[error.start]):04X}), "
            "so it is not valid Unicode; check its encoding"
        ) from None


def is_sai(tokenizer: Any) -> bool:
    """Not `isinstance`: remote code loads the model and the tokenizer as separate packages."""
    return hasattr(tokenizer, "encode_chat")


def _read_message(message: Any, number: int) -> Message:
    if not isinstance(message, Mapping) or "role" not in message or "content" not in message:
        raise ValueError(f'message {number} must be an object with "role" and "content"')
    role, content = message["role"], message["content"]
    known = ROLES.get(str(role).strip().lower())
    if known is None:
        raise ValueError(f"message {number} has the role {role!r:.40}; use {', '.join(ROLES)}")
    if not isinstance(content, str):
        raise ValueError(
            f"the content of message {number} must be a string, not {type(content).__name__}"
        )
    return {"role": known, "content": content}


def _encode(messages: list[Message], tokenizer: Any) -> list[int]:
    if is_sai(tokenizer):
        return tokenizer.encode_chat(messages, add_generation_prompt=True)[0]
    # A special token that a message spells is cut in two, and the halves are encoded apart.
    special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    spelled = re.compile(f"(?={'|'.join(map(re.escape, special)) or '(?!)'})(.)", re.DOTALL)
    cut = [each | {"content": spelled.sub(rf"\1{CUT}", each["content"])} for each in messages]
    text = tokenizer.apply_chat_template(cut, add_generation_prompt=True, tokenize=False)
    parts = tokenizer(text.split(CUT), add_special_tokens=False).input_ids
    return [token for part in parts for token in part]
