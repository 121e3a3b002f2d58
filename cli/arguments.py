"""Options that several commands share."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
lazy from transformers.utils import logging

from .. import load

if TYPE_CHECKING:
    from .. import LoadedModel, LoadedTokenizer

Model = Annotated[
    str | None,
    Option(
        help="A model folder, or a Hub id such as owner/name or owner/name@revision. "
        "Default: the bundled starter."
    ),
]
Device = Annotated[
    str | None,
    Option(help="cpu, cuda, cuda:1 or mps. Default: a GPU if there is one, but the CPU on a Mac."),
]
Int8 = Annotated[
    bool,
    Option(
        "--int8",
        help="Use 8-bit weights: smaller and slightly less exact. They are faster with the CPU "
        "kernels, and slower without them.",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]


def input_option(row: str) -> Any:
    text = f"A {row} a line, or JSON Lines, CSV or Excel; - is standard input."
    return Option("--input", metavar="FILE", help=text)


def load_model(
    model: str | None, device: str | None, int8: bool = False
) -> tuple[LoadedModel, LoadedTokenizer]:
    with slow_imports():
        network, tokenizer = load(model, device)
    return network.quantize("int8") if int8 else network, tokenizer


@contextmanager
def slow_imports() -> Iterator[None]:
    """Torch and Transformers make a million objects that all stay; sweeping them takes seconds."""
    gc.disable()
    try:
        # Hide Transformers' bars only: the Hub's show how a download or an upload is going.
        logging.set_tqdm_hook(lambda _, args, kwargs: logging.EmptyTqdm(*args, **kwargs))
        yield
    finally:
        gc.freeze()
        gc.enable()
