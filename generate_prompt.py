"""From a question or a chat to the token ids that a model answers."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from .tokenization_text import BLANKS

if TYPE_CHECKING:  # the command line checks prompts before it imports torch
    from .protocols import Tokenizer
    from .tokenization_sai import SAITokenizer

Message = dict[str, str]
Prompt = str | Sequence[Mapping[str, Any]]

MAX_PROMPT_CHARACTERS = 1_000_000
MAX_MESSAGES = 10_000
CUT = "\ufdd0"  # Unicode keeps this code point for a program's own use, so it can mark a place.

# SAI calls its own turns "model"; every other chat template expects "assistant".
ROLES = {"system": "system", "user": "user", "assistant": "assistant", "model": "assistant"}
ROLE_ALIASES = {"developer": "system"}  # OpenAI's newer name


class PromptTooLong(ValueError):
    """A prompt that does not fit the model's context."""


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
    if system and system.strip(BLANKS):
        if messages[0]["role"] == "system":
            raise ValueError("the system text is given twice: as `system` and as a message")
        messages.insert(0, {"role": "system", "content": system})

    check_texts([message["content"] for message in messages], "the prompt")
    return messages


def read_question(prompt: Prompt, system: str | None = None) -> list[Message]:
    """`read_messages` for a chat that awaits an answer: it ends with some text from the user."""
    messages = read_messages(prompt, system)
    last = messages[-1]
    if last["role"] != "user":
        raise ValueError(f"a chat must end with a message of role user, not {last['role']}")
    if not last["content"].strip(BLANKS):
        raise ValueError("the prompt is empty")
    return messages


def read_beginning(prompt: Prompt, system: str | None = None) -> str | list[Message]:
    """Check what is to be continued: plain text, or a chat whose last answer is unfinished."""
    if not isinstance(prompt, str):
        messages = read_messages(prompt, system)
        if (role := messages[-1]["role"]) != "assistant":
            raise ValueError(f"a chat to continue must end with the assistant, not the {role}")
        return messages
    if system:
        raise ValueError("plain text is continued as it is, so it takes no system text")
    if not prompt:
        raise ValueError("the prompt is empty")
    check_texts([prompt], "the prompt")
    return prompt


def build_input(
    prompt: Prompt,
    tokenizer: Tokenizer,
    system: str | None = None,
    context: int | None = None,
    room: int = 0,
    continue_text: bool = False,
) -> list[int]:
    """The ids of a question or a chat, up to where the model starts to write.

    With `continue_text`, a string is plain text, and a chat ends with an unfinished answer.
    Given a `context`, the oldest whole turns are dropped until `room` tokens of it are free.
    System messages, the last question and plain text are never dropped or cut.
    """
    checked = read_beginning(prompt, system) if continue_text else read_question(prompt, system)
    if isinstance(checked, str):
        ids = tokenizer.encode(checked, split_special_tokens=True, verbose=False)
    else:
        ids = _encode(checked, tokenizer)
        if context is not None and len(ids) > (budget := context - max(room, 1)):
            ids = _latest_turns(checked, tokenizer, budget)
    if context is not None:
        check_room(ids, context)
    return ids


def check_room(ids: Sequence[int], context: int) -> None:
    if len(ids) >= context:
        raise PromptTooLong(
            f"the prompt takes {len(ids):,} tokens, which leaves no room for an answer in the "
            f"model's context of {context:,}; shorten it"
        )


def encode_plain(text: str, tokenizer: Tokenizer) -> list[int]:
    """The ids of `text` alone. The spelling of a special token stays text."""
    if is_sai(tokenizer):
        return tokenizer.encode_text(text)
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    return tokenizer.encode(text, **options)


def encode_by_template(messages: list[Message], tokenizer: Tokenizer, **options: bool) -> list[int]:
    """The ids of a chat in another tokenizer's format. `options` go to its chat template."""
    if not tokenizer.chat_template:
        raise ValueError(
            "this model's tokenizer has no chat template, so it can only continue plain text; "
            "pass continue_text=True or --continue"
        )
    # A special token that a message spells is cut in two, and the halves are encoded apart.
    special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    spelled = re.compile(f"(?={'|'.join(map(re.escape, special)) or '(?!)'})(.)", re.DOTALL)
    cut = [each | {"content": spelled.sub(rf"\1{CUT}", each["content"])} for each in messages]
    parts = tokenizer.apply_chat_template(cut, tokenize=False, **options).split(CUT)
    encoded = (tokenizer.encode(part, add_special_tokens=False, verbose=False) for part in parts)
    return [token for ids in encoded for token in ids]


def check_texts(texts: Sequence[str], name: str) -> None:
    """Refuse texts that are too long together, or were decoded wrongly."""
    if (size := sum(map(len, texts))) > MAX_PROMPT_CHARACTERS:
        raise ValueError(f"{name} has {size:,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}")
    for text in texts:
        check_encoding(text)


def check_encoding(text: str) -> None:
    """Refuse a text that was decoded wrongly."""
    to_utf8(text)
    if "\0" in text:
        raise ValueError(
            "the text holds a NUL character, as UTF-16 does when read as UTF-8; check its encoding"
        )


def to_utf8(text: str) -> bytes:
    """Encode `text`, or say which character is not one."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"the text holds a lone surrogate (U+{ord(text[error.start]):04X}), "
            "so it is not valid Unicode; check its encoding"
        ) from None


def is_sai(tokenizer: object) -> TypeGuard[SAITokenizer]:
    """Whether this is SAI's own tokenizer.

    `isinstance` would fail, as remote code loads the model and the tokenizer as separate packages.
    """
    return hasattr(tokenizer, "encode_chat")


def _read_message(message: object, number: int) -> Message:
    if not isinstance(message, Mapping) or "role" not in message or "content" not in message:
        raise ValueError(f'message {number} must be an object with "role" and "content"')
    role, content = message["role"], message["content"]
    name = str(role).strip().lower()
    known = ROLES.get(name) or ROLE_ALIASES.get(name)
    if known is None:
        raise ValueError(f"message {number} has the role {role!r:.40}; use {', '.join(ROLES)}")
    if isinstance(content, list | tuple):
        content = "\n".join(_read_part(part, number) for part in content)
    if not isinstance(content, str):
        raise ValueError(
            f"the content of message {number} must be a string or a list of text parts, "
            f"not {type(content).__name__}"
        )
    return {"role": known, "content": content}


def _read_part(part: object, number: int) -> str:
    if isinstance(part, Mapping) and isinstance(part.get("text"), str):
        return part["text"]
    kind = part.get("type") if isinstance(part, Mapping) else type(part).__name__
    raise ValueError(
        f"message {number} has a part that is not text ({kind!s:.40}); "
        'a part must be like {"type": "text", "text": "..."}'
    )


def _latest_turns(messages: list[Message], tokenizer: Tokenizer, budget: int) -> list[int]:
    """The ids of the system messages and of as many turns as fit, or else of the last turn."""

    def encode_from(start: int) -> list[int]:
        kept = [message for message in messages[:start] if message["role"] == "system"]
        return _encode(kept + messages[start:], tokenizer)

    turns = [index for index, message in enumerate(messages) if message["role"] == "user"] or [0]
    first = bisect_left(turns[:-1], True, key=lambda start: len(encode_from(start)) <= budget)
    return encode_from(turns[first])


def _encode(messages: list[Message], tokenizer: Tokenizer) -> list[int]:
    """A last message from the assistant is left open, for the model to continue."""
    *earlier, last = messages
    if last["role"] == "assistant" and last["content"].strip(BLANKS):
        if is_sai(tokenizer):
            return tokenizer.encode_chat(messages)[0][:-1]  # without its <|im_end|>
        return encode_by_template(messages, tokenizer, continue_final_message=True)
    asked = earlier if last["role"] == "assistant" else messages
    if is_sai(tokenizer):
        return tokenizer.encode_chat(asked, add_generation_prompt=True)[0]
    return encode_by_template(asked, tokenizer, add_generation_prompt=True)
