"""`sai accents`: give text its accents back."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated

from typer import Argument, Option

from ..files.text import read_lines
from ..search_options import MAX_BEAMS
from .arguments import Device, Int8, Model, load_model, slow_imports

WINDOW_CHARACTERS = 50_000  # restored at once


def accents(
    words: Annotated[
        list[str] | None, Argument(metavar="[TEXT]", help="The text. Default: standard input.")
    ] = None,
    input_file: Annotated[
        str | None,
        Option("--input", metavar="FILE", help="Restore each line of this; - is standard input."),
    ] = None,
    beam_size: Annotated[
        int, Option(min=1, max=MAX_BEAMS, help="More beams are slower and more exact.")
    ] = 8,
    model: Model = None,
    device: Device = None,
    int8: Int8 = False,
) -> None:
    """Restore the accents of Vietnamese text that was typed without them."""
    if words and input_file is not None:
        raise ValueError("give a text or --input, not both")
    path = "-" if input_file is None else input_file
    from_file = not words or words == ["-"]
    typing = from_file and path == "-" and sys.stdin.isatty()
    lines: Iterator[str]
    if from_file:
        lines = (line for _, line in read_lines(path, verbatim=True))
    else:
        lines = iter([" ".join(words or ()) + "\n"])
    windows = _windows(lines, 1 if typing else WINDOW_CHARACTERS)
    if not typing:  # report a missing or unreadable file before the model loads
        windows = chain([next(windows, "")], windows)

    with slow_imports():
        from ..accents import Restorer

    restorer = Restorer(*load_model(model, device, int8), beam_size)
    if typing:
        print("Type a line and press Enter. Ctrl-D ends.", file=sys.stderr)
    for window in windows:
        # As bytes, or Windows would rewrite the line endings.
        sys.stdout.buffer.write(restorer.restore([window])[0].encode())
        sys.stdout.buffer.flush()


def _windows(lines: Iterable[str], characters: int) -> Iterator[str]:
    window = ""
    for line in lines:
        window += line
        if len(window) >= characters:
            yield window
            window = ""
    if window:
        yield window
