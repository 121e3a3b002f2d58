"""What `sai generate` and `sai chat` share: the decoding options, and printing an answer."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from ..faq import check_threshold, is_bot
from ..search_options import SearchOptions

System = Annotated[str | None, Option(help="System text: an instruction before the question.")]
Threshold = Annotated[
    float | None,
    Option(help="For a taught bot: the least confidence at which it answers, from 0 to 1."),
]

# A field of SearchOptions, which holds the defaults and the checks: its type and its help.
OPTIONS: dict[str, tuple[Any, str]] = {
    "max_new_tokens": (int | None, "The longest answer, in tokens. Default: the model's, or 200."),
    "min_new_tokens": (int, "The shortest answer, in tokens."),
    "beam_size": (int | None, "Beams; 1 is greedy. Default: 5, or 1 when sampling."),
    "penalty": (float | None, "Repetition penalty; 1 turns it off. Default: the model's, or 1.2."),
    "frequency_penalty": (float, "Lower a token's logit by this for each time that it was used."),
    "presence_penalty": (float, "Lower a token's logit by this once it has been used."),
    "no_repeat_ngram": (
        int | None,
        "Never repeat this many tokens; 0 is off. Default: the model's, or 3.",
    ),
    "length_penalty": (float, "Higher values favour longer answers."),
    "early_stop": (bool, "Stop once no live beam scores above the best finished one."),
    "patience": (int, "Without --early-stop, stop after this many such steps in a row."),
    "temperature": (float | None, "Sample at this temperature."),
    "top_k": (int | None, "Sample among this many likeliest tokens."),
    "top_p": (float | None, "Sample among the likeliest tokens that add up to this probability."),
    "seed": (int | None, "Make sampling repeatable."),
    "stop": (list[str] | None, "End the answer before this text. May be repeated."),
}
# A model can write any byte, so these control characters are kept from the terminal.
_CONTROLS = dict.fromkeys({*range(0x20), *range(0x7F, 0xA0)} - {ord("\t"), ord("\n")})


def with_decoding_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `OPTIONS` to a command, which gets them, checked, as the dictionary `settings`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        settings = {name: arguments.pop(name) for name in OPTIONS}
        SearchOptions(**settings)  # refuse a bad value before the model loads
        command(**arguments, settings=settings)

    parameters = dict(inspect.signature(command).parameters)
    del parameters["settings"]
    for name, (kind, text) in OPTIONS.items():
        default = getattr(SearchOptions, name)
        metavar = "TEXT" if name == "stop" else None
        parameters[name] = inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None if default == () else default,
            annotation=Annotated[
                kind, Option("--" + name.replace("_", "-"), help=text, metavar=metavar)
            ],
        )
    run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return run


def threshold_for(network: object, threshold: float | None) -> dict[str, float]:
    """`--threshold` as an option of `generate`, which only a taught bot takes."""
    if threshold is None:
        return {}
    if not is_bot(network):
        raise ValueError("--threshold is for a bot made by `sai teach`, and this model is not one")
    check_threshold(threshold)
    return {"threshold": threshold}


def show(text: str) -> None:
    """Write to standard output at once."""
    print(text.translate(_CONTROLS) if sys.stdout.isatty() else text, end="", flush=True)
