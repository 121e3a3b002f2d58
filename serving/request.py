"""Each route's body, read into what it asks for. Nothing here depends on the model."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, TypeGuard

from ..generate_prompt import Message, read_messages
from ..search_options import SearchOptions
from .engine import MAX_RUNNING_BEAMS
from .errors import TextTooLong
from .fields import (
    Fields,
    read_fields,
    read_options,
    take,
    take_number,
    take_required,
    without_nulls,
)

MAX_BEAMS = MAX_RUNNING_BEAMS // 2  # A request may take half of the engine, and never all of it.
MAX_N = 128
MAX_CHOICES = 1024  # over all the prompts of a request
MAX_TOP_LOGPROBS = 20
MAX_ACCENT_CHARACTERS = 50_000

Prompt = list[Message] | str | list[int]  # a chat, a text to continue, or token ids


@dataclass(frozen=True)
class CompletionRequest:
    """It asks for `n` choices for each prompt."""

    prompts: list[Prompt]
    options: SearchOptions
    n: int
    stream: bool
    stream_usage: bool
    details: bool
    threshold: float | None  # for a taught bot
    continues: bool = False  # The answer goes on from the prompt's last text.
    logprobs: int | None = None  # the number of alternatives to list for each token
    echo: bool = False
    generates: bool = True  # With `echo`, a request may ask for no new tokens.


def read_chat_completion(body: bytes) -> CompletionRequest:
    fields = read_fields(body)
    messages = _read_chat(take_required(fields, "messages"), "messages")
    continues = messages[-1]["role"] == "assistant"
    # These are vLLM's fields. Here the last message decides, so they may only agree with it.
    implied = {"continue_final_message": continues, "add_generation_prompt": not continues}
    for name, value in implied.items():
        if fields.pop(name, value) != value:
            raise ValueError(f"leave out {name}: the last message is continued if it is an answer")
    wanted = take(fields, "logprobs", bool)
    top = take_number(fields, "top_logprobs", Integral, 0, MAX_TOP_LOGPROBS)
    if top and not wanted:
        raise ValueError("top_logprobs needs logprobs to be true")
    request = _read_shared_fields(fields, [messages])
    return replace(request, continues=continues, logprobs=(top or 0) if wanted else None)


def read_completion(body: bytes) -> CompletionRequest:
    fields = read_fields(body)
    prompts = _read_prompts(take_required(fields, "prompt"))
    if fields.get("logprobs") is False:
        del fields["logprobs"]
    logprobs = take_number(fields, "logprobs", Integral, 0, MAX_TOP_LOGPROBS)
    echo = take(fields, "echo", bool)
    generates = not (echo and fields.get("max_tokens") == 0)
    if not generates:
        del fields["max_tokens"]
    request = _read_shared_fields(fields, prompts)
    return replace(request, continues=True, logprobs=logprobs, echo=echo, generates=generates)


def read_response(body: bytes) -> CompletionRequest:
    fields = read_fields(body)
    items = take_required(fields, "input")
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    messages = _read_chat(items, "input")
    if instructions := take(fields, "instructions", str):
        messages.insert(0, {"role": "system", "content": instructions})
    if "n" in fields:
        raise ValueError("n is not a field of this route, which gives one answer")
    fields |= without_nulls(take(fields, "text", dict))  # its `format` and `verbosity`
    request = _read_shared_fields(fields, [messages])
    return replace(request, continues=messages[-1]["role"] == "assistant")


def read_accent_text(body: bytes) -> str:
    """The text whose accents are to be restored."""
    fields = read_fields(body)
    text = fields.pop("text", None)
    if not isinstance(text, str):
        raise ValueError("text must be a string")
    if len(text) > MAX_ACCENT_CHARACTERS:
        raise TextTooLong(f"text may have up to {MAX_ACCENT_CHARACTERS:,} characters")
    if fields:
        raise ValueError(f"{min(fields)!r:.60} is not a field of this route, which takes only text")
    return text


def _read_shared_fields(fields: Fields, prompts: list[Prompt]) -> CompletionRequest:
    n = take_number(fields, "n", Integral, 1, MAX_N) or 1
    if len(prompts) * n > MAX_CHOICES:
        raise ValueError(f"{len(prompts):,} prompts × n = {n} is over the limit of {MAX_CHOICES:,}")
    stream, details = take(fields, "stream", bool), take(fields, "details", bool)
    stream_usage = take(take(fields, "stream_options", dict), "include_usage", bool)
    threshold = take_number(fields, "threshold", Real, 0, 1)

    options = read_options(fields)
    if not options.samples and n > options.beams:  # The choices will be the n best beams.
        if options.beam_size or n > MAX_BEAMS:
            raise ValueError(
                f"n = {n} needs a temperature, or a beam_size of at least {n} (the limit is "
                f"{MAX_BEAMS})"
            )
        options = replace(options, beam_size=n)
    if options.beams > MAX_BEAMS:
        raise ValueError(f"beam_size = {options.beams} is over the server's limit of {MAX_BEAMS}")
    return CompletionRequest(prompts, options, n, stream, stream_usage, details, threshold)


def _read_chat(messages: Any, name: str) -> list[Message]:
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise ValueError(f'{name} must be a list of objects with "role" and "content"')
    for number, message in enumerate(messages, 1):
        if message.get("type") not in (None, "message"):
            raise ValueError(f"item {number}, of type {message['type']!r:.40}, is not supported")
        for key in ("tool_calls", "function_call", "audio"):
            if message.get(key):
                raise ValueError(f"{key}, in message {number}, is not supported")
    return read_messages(messages)


def _read_prompts(given: Any) -> list[Prompt]:
    prompts = given if isinstance(given, list) and not is_ids(given) else [given]
    if not all(isinstance(prompt, str) or is_ids(prompt) for prompt in prompts):
        raise ValueError("prompt must be a string, a list of token ids, or a list of either")
    if not all(prompts):
        raise ValueError("the prompt is empty")
    return prompts


def is_ids(value: object) -> TypeGuard[list[int]]:
    return isinstance(value, list) and all(type(item) is int for item in value)
