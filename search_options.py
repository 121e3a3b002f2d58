"""The settings of a search, checked once for every interface."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

DEFAULT_NEW_TOKENS = 200
DEFAULT_BEAMS = 5
DEFAULT_PENALTY = 1.2
DEFAULT_NGRAM = 3
MAX_BEAMS = 64
MAX_STOP_STRINGS = 64
MAX_STOP_CHARACTERS = 1000

# Option: its type, and its least and greatest values.
RANGES: dict[str, tuple[type, float, float]] = {
    "max_new_tokens": (Integral, 1, math.inf),
    "beam_size": (Integral, 1, MAX_BEAMS),
    "penalty": (Real, 0.01, 100),
    "no_repeat_ngram": (Integral, 0, math.inf),
    "patience": (Integral, 1, math.inf),
    "min_new_tokens": (Integral, 0, math.inf),
    "length_penalty": (Real, -10, 10),
    "temperature": (Real, 0, 100),
    "top_k": (Integral, 0, math.inf),
    "top_p": (Real, 0, 1),
    "seed": (Integral, 0, math.inf),
    "frequency_penalty": (Real, -2, 2),
    "presence_penalty": (Real, -2, 2),
}
# Transformers' names for our options.
RENAMED = {
    "num_beams": "beam_size",
    "repetition_penalty": "penalty",
    "no_repeat_ngram_size": "no_repeat_ngram",
    "length_penalty": "length_penalty",
}
# The options that `generation_config.json` may store: Transformers' name for each, and its default.
STORED = {
    "max_new_tokens": ("max_new_tokens", DEFAULT_NEW_TOKENS),
    "penalty": ("repetition_penalty", DEFAULT_PENALTY),
    "no_repeat_ngram": ("no_repeat_ngram_size", DEFAULT_NGRAM),
}
# What to suggest for an option of Transformers that text generation does not take.
NEAREST = RENAMED | {
    "max_length": "max_new_tokens",
    "do_sample": "temperature",
    "stop_strings": "stop",
}


@dataclass(frozen=True)
class SearchOptions:
    max_new_tokens: int | None = None  # the model's; see `for_model`
    beam_size: int | None = None  # 5, or 1 when sampling
    penalty: float | None = None  # the model's; 1 turns it off
    no_repeat_ngram: int | None = None  # the model's; 0 turns the ban off
    early_stop: bool = False
    patience: int = 30
    min_new_tokens: int = 0
    length_penalty: float = 1.0
    temperature: float | None = None  # any of these three turns sampling on; 0 turns it off
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: Sequence[str] = ()
    # From the ids generated so far to those that may follow, or None for any.
    allowed_tokens: Callable[[list[int]], Iterable[int] | None] | None = None
    # As in OpenAI's API, these are taken off the logit of each id that the answer holds.
    frequency_penalty: float = 0.0  # for every time that it occurs
    presence_penalty: float = 0.0  # once

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in RANGES and not (value is None and field.default is None):
                check_range(field.name, value, *RANGES[field.name])
                # NumPy's narrow types would overflow in the arithmetic of sizes.
                plain = int(value) if isinstance(value, Integral) else float(value)
                object.__setattr__(self, field.name, plain)
        if self.max_new_tokens and self.min_new_tokens > self.max_new_tokens:
            raise ValueError(
                f"min_new_tokens ({self.min_new_tokens}) is more than max_new_tokens "
                f"({self.max_new_tokens})"
            )
        if self.early_stop not in (True, False):
            raise ValueError(f"early_stop must be True or False, not {self.early_stop!r:.40}")
        if self.allowed_tokens is not None and not callable(self.allowed_tokens):
            raise ValueError("allowed_tokens must be a function of the ids generated so far")
        object.__setattr__(self, "stop", _read_stop(self.stop))

    @classmethod
    def read(cls, *values: Any, **options: Any) -> SearchOptions:
        """The constructor, with an error for an unknown option that suggests a known one."""
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                guess = [NEAREST[name]] if name in NEAREST else get_close_matches(name, known, n=1)
                hint = f"did you mean {guess[0]}?" if guess else f"use {', '.join(known)}"
                raise ValueError(f"unknown option {name}; {hint}")
        return cls(*values, **options)

    def for_model(self, generation_config: object) -> SearchOptions:
        """These options, with any of `STORED` that is unset filled in from the model's own.

        A model that has learnt answers by heart stores values that leave those answers whole.
        """
        unset = [name for name in STORED if getattr(self, name) is None]
        defaults = {name: _stored(generation_config, name) for name in unset}
        return replace(self, **defaults) if defaults else self

    @property
    def token_limit(self) -> int:
        return self.max_new_tokens or DEFAULT_NEW_TOKENS

    @property
    def samples(self) -> bool:
        asked = (self.temperature, self.top_k, self.top_p) != (None, None, None)
        return asked and self.temperature != 0

    @property
    def beams(self) -> int:
        return self.beam_size or (1 if self.samples else DEFAULT_BEAMS)


def _stored(generation_config: object, name: str) -> Any:
    theirs, default = STORED[name]
    for key in (name, theirs):
        if (value := getattr(generation_config, key, None)) is not None:
            check_range(f"generation_config's {key}", value, *RANGES[name])
            return value
    return default


def check_range(name: str, value: Any, kind: type, least: float, most: float) -> None:
    number: Any = value if isinstance(value, kind) and not isinstance(value, bool) else math.nan
    if not least <= number <= most:
        noun = "a whole number" if kind is Integral else "a number"
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {noun} {span}, not {value!r:.40}")


def _read_stop(stop: Any) -> tuple[str, ...]:
    strings = () if stop is None else tuple(stop) if isinstance(stop, list | tuple) else (stop,)
    fit = all(isinstance(text, str) and 0 < len(text) <= MAX_STOP_CHARACTERS for text in strings)
    if not fit or len(strings) > MAX_STOP_STRINGS:
        raise ValueError(
            f"stop takes up to {MAX_STOP_STRINGS} strings of 1 to {MAX_STOP_CHARACTERS} characters"
        )
    return strings
