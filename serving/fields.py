"""The fields of a request's JSON body: which are known, and how they become search options."""

from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from ..search_options import RANGES, SearchOptions, check_range

MAX_STOP_CHARACTERS = 1000  # of all the stop strings together, since every step looks for them

Fields = dict[str, Any]

OPTIONS = (*RANGES, "early_stop", "stop")
# Other APIs' names for our options.
ALIASES = {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_new_tokens"),
    "repetition_penalty": "penalty",
}
# These cannot change an answer. Tools are among them, because a model may always decline to call
# a tool that it is only offered.
IGNORED = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "storage_routing"),
    *("tools", "functions", "parallel_tool_calls", "max_tool_calls", "truncation"),
}
# These could change it, so they are accepted only with a value that asks for nothing.
NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
    **dict.fromkeys(("audio", "image", "moderation", "web_search_options", "access_programs"), ()),
    **dict.fromkeys(("previous_response_id", "conversation", "prompt", "background_options"), ()),
    **dict.fromkeys(("background", "echo", "logprobs"), (False,)),
    "best_of": (1,),
    "context_management": ([],),
    "include": ([], ["reasoning.encrypted_content"]),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "reasoning": ({}, {"effort": "none"}),
    "reasoning_effort": ("none",),
    **dict.fromkeys(("response_format", "format"), ({"type": "text"},)),
    "suffix": ("",),
    "top_logprobs": (0,),
    "verbosity": ("medium",),
}
HINTS = {
    **dict.fromkeys(("tool_choice", "function_call"), "; the model cannot call tools"),
    **dict.fromkeys(
        ("previous_response_id", "conversation"), "; nothing is stored, so send the whole chat"
    ),
}


def read_fields(body: bytes) -> Fields:
    """The body's fields, without those that are null."""
    try:
        fields = from_json(body.decode("utf-8-sig"), allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise ValueError(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("the body must be a JSON object")
    return without_nulls(fields)


def without_nulls(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def take(fields: Fields, name: str, kind: Callable[[], Any]) -> Any:
    """Remove a field of type bool, str or dict, and return it. A missing one is false or empty."""
    value = fields.pop(name, None)
    if value is not None and type(value) is not kind:
        noun = "true or false" if kind is bool else "a string" if kind is str else "an object"
        raise ValueError(f"{name} must be {noun}")
    return value or kind()


def take_number(fields: Fields, name: str, kind: type, least: float, most: float) -> Any:
    """Remove a number and return it, or None if it is missing."""
    if name in fields:
        check_range(name, fields[name], kind, least, most)
    return fields.pop(name, None)


def take_required(fields: Fields, name: str) -> Any:
    if name not in fields:
        raise ValueError(f"{name} is required")
    return fields.pop(name)


def read_options(fields: Fields) -> SearchOptions:
    """Read the fields that are left once a route has taken its own."""
    settings: Fields = {}
    for name, value in fields.items():
        option = ALIASES.get(name, name)
        if option in OPTIONS:
            if option != name:  # so that the error uses the client's name for it
                check_range(name, value, *RANGES[option])
            if settings.setdefault(option, value) != value:
                given = [other for other in fields if ALIASES.get(other, other) == option]
                raise ValueError(f"give only one of {', '.join(given)}")
        elif name in NEUTRAL:
            if value not in NEUTRAL[name]:
                raise ValueError(f"{name} is not supported{HINTS.get(name, '')}")
        elif name not in IGNORED:
            raise ValueError(f"{name!r:.60} is not a field of this API")
    if type(settings.get("seed")) is int:
        settings["seed"] %= 2**64  # OpenAI's seeds may be negative.

    options = SearchOptions(**settings)
    if sum(map(len, options.stop)) > MAX_STOP_CHARACTERS:
        raise ValueError(f"the stop strings hold over {MAX_STOP_CHARACTERS:,} characters in all")
    return options
