"""Options that several commands share."""

import gc
from typing import Annotated, Any

from typer import Option

from .. import load

Model = Annotated[
    str | None, Option(help="A model folder or Hub id. Default: the bundled starter.")
]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1 or mps. Default: a GPU if there is one.")
]
Int8 = Annotated[bool, Option("--int8", help="Use 8-bit weights: faster, and slightly less exact.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]


def load_model(model: str | None, device: str | None, int8: bool = False) -> tuple[Any, Any]:
    # The imports make a million objects that all stay; collecting among them takes seconds.
    gc.disable()
    try:
        hide_progress_bars()
        network, tokenizer = load(model, device)
    finally:
        gc.freeze()
        gc.enable()
    return network.quantize("int8") if int8 else network, tokenizer


def hide_progress_bars() -> None:
    """Those of Transformers only: the Hub's own show how a download or an upload is going."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda _, args, kwargs: logging.EmptyTqdm(*args, **kwargs))
