"""The JSON bodies of requests, read into prompts and search options."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from pydantic_core import from_json

from ..generate import fit_prompt
from ..search_options import RANGES, SearchOptions, check_range
from .engine import MAX_RUNNING_BEAMS, MAX_RUNNING_JOBS

# One request may take half of the engine, so that it never shuts the others out.
MAX_CHOICES = MAX_RUNNING_JOBS // 2
MAX_BEAMS = MAX_RUNNING_BEAMS // 2
MAX_STOP_CHARACTERS = 1000  # of all the stop strings; every step looks for them
MAX_ACCENT_CHARACTERS = 50_000

OPTIONS = (*RANGES, "early_stop", "stop")
LENGTHS = ("max_tokens", "max_completion_tokens", "max_new_tokens")
# These cannot change an answer.
IGNORED = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "parallel_tool_calls"),
}
# These could, so they are accepted only with a value that asks for nothing.
NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "top_logprobs"), (0,)),
    **dict.fromkeys(("logprobs", "echo"), (False,)),
    **dict.fromkeys(("tools", "functions"), ([],)),
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(("audio", "moderation", "web_search_options"), ()),
    "best_of": (1,),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "verbosity": ("medium",),
}


@dataclass(frozen=True)
class Order:
    """What a request asks for: `n` choices for each prompt."""

    prompts: list[list[int]]
    options: SearchOptions
    n: int
    is_chat: bool
    stream: bool
    stream_usage: bool
    details: bool

    @property
    def searches(self) -> list[tuple[list[int], SearchOptions]]:
        """Sampled choices take a search each; otherwise they are the best beams of one."""
        seed, draws = self.options.seed, self.n if self.options.samples else 1
        return [
            (ids, replace(self.options, seed=None if seed is None else seed + draw))
            for ids in self.prompts
            for draw in range(draws)
        ]

    @property
    def choices_per_search(self) -> int:
        return 1 if self.options.samples else self.n


def read_text(body: bytes) -> str:
    """The text whose accents are to be restored."""
    fields = _read_object(body)
    text = fields.pop("text", None)
    if not isinstance(text, str) or len(text) > MAX_ACCENT_CHARACTERS:
        raise ValueError(f"text must be a string of up to {MAX_ACCENT_CHARACTERS:,} characters")
    if fields:
        raise ValueError(f"{min(fields)!r:.60} is not a field of this route, which takes only text")
    return text


def read_order(body: bytes, is_chat: bool, model: Any, tokenizer: Any) -> Order:
    fields = _read_object(body)
    source = "messages" if is_chat else "prompt"
    if source not in fields:
        raise ValueError(f"{source} is required")
    given = fields.pop(source)
    n = fields.pop("n", 1)
    check_range("n", n, Integral, 1, MAX_CHOICES)
    stream, details = _take(fields, "stream", bool), _take(fields, "details", bool)
    stream_usage = _take(_take(fields, "stream_options", dict), "include_usage", bool)
    options = _read_options(fields, n)

    if is_chat:
        prompts = [fit_prompt(model, _read_messages(given), tokenizer, options)]
    else:
        prompts = _read_prompts(given, tokenizer)
    if len(prompts) * n > MAX_CHOICES:
        raise ValueError(f"{len(prompts)} prompts × n = {n} is over the limit of {MAX_CHOICES}")
    order = Order(prompts, options, n, is_chat, stream, stream_usage, details)
    if (beams := len(order.searches) * options.beams) > MAX_BEAMS:
        raise ValueError(
            f"the request needs {beams} beams in all, and the limit is {MAX_BEAMS}; "
            "lower beam_size, n or the number of prompts"
        )
    return order


def _read_object(body: bytes) -> dict[str, Any]:
    """The body's fields, without those that are null."""
    try:
        fields = from_json(body.decode("utf-8-sig"), allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise ValueError(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("the body must be a JSON object")
    return {name: value for name, value in fields.items() if value is not None}


def _take(fields: dict[str, Any], name: str, kind: Callable[[], Any]) -> Any:
    value = fields.pop(name, None)
    if value is not None and type(value) is not kind:
        raise ValueError(f"{name} must be {'true or false' if kind is bool else 'an object'}")
    return value or kind()


def _read_options(fields: dict[str, Any], n: int) -> SearchOptions:
    for name, value in fields.items():
        # To a raw completion, logprobs = 0 means those of the chosen tokens.
        if name in NEUTRAL and (value not in NEUTRAL[name] or _is_count_of_logprobs(name, value)):
            hint = "; use penalty or no_repeat_ngram" if name.endswith("_penalty") else ""
            raise ValueError(f"{name} is not supported{hint}")
        if name not in {*OPTIONS, *LENGTHS, *IGNORED, *NEUTRAL}:
            raise ValueError(f"{name!r:.60} is not a field of this API")
    settings = {name: fields[name] for name in OPTIONS if name in fields}
    for name in (name for name in LENGTHS if name in fields):
        check_range(name, fields[name], *RANGES["max_new_tokens"])
        if settings.setdefault("max_new_tokens", fields[name]) != fields[name]:
            raise ValueError(f"give only one of {', '.join(LENGTHS)}")
    if type(settings.get("seed")) is int:
        settings["seed"] %= 2**64  # OpenAI's may be negative

    options = SearchOptions(**settings)
    if sum(map(len, options.stop)) > MAX_STOP_CHARACTERS:
        raise ValueError(f"the stop strings hold over {MAX_STOP_CHARACTERS:,} characters in all")
    if options.samples or n <= options.beams:
        return options
    if options.beam_size:
        raise ValueError(f"n = {n} needs a temperature, or a beam_size of at least {n}")
    return replace(options, beam_size=n)


def _is_count_of_logprobs(name: str, value: Any) -> bool:
    return name == "logprobs" and value is not False


def _read_messages(messages: Any) -> list[dict[str, Any]]:
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise ValueError('messages must be a list of objects with "role" and "content"')
    return [_read_message(message, number) for number, message in enumerate(messages, 1)]


def _read_message(message: dict[str, Any], number: int) -> dict[str, Any]:
    for name in ("tool_calls", "function_call", "audio"):
        if message.get(name):
            raise ValueError(f"{name}, in message {number}, is not supported")
    role, content = message.get("role"), message.get("content")
    if isinstance(content, list):
        texts: list[Any] = [part.get("text") for part in content if isinstance(part, dict)]
        if len(texts) < len(content) or not all(isinstance(text, str) for text in texts):
            raise ValueError(f"message {number} has a part that is not text")
        content = "\n".join(texts)
    return {"role": "system" if role == "developer" else role, "content": content}


def _read_prompts(given: Any, tokenizer: Any) -> list[list[int]]:
    prompts = given if isinstance(given, list) and not _is_ids(given) else [given]
    if len(prompts) > MAX_CHOICES:
        raise ValueError(f"there are {len(prompts):,} prompts; the limit is {MAX_CHOICES}")
    if not all(isinstance(prompt, str) or _is_ids(prompt) for prompt in prompts):
        raise ValueError("prompt must be a string, a list of token ids, or a list of either")
    if not all(prompts):
        raise ValueError("the prompt is empty")
    return [each if _is_ids(each) else _encode(each, tokenizer) for each in prompts]


def _is_ids(value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is int for item in value)


def _encode(text: str, tokenizer: Any) -> list[int]:
    return tokenizer.encode(text, split_special_tokens=True, verbose=False)
