"""`sai accents`: give text its accents back."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..files.output import new_file
from ..files.tables import TABLES, read_table
from ..files.text import WORKBOOKS, file_kind, read_lines
from ..search_options import MAX_BEAMS
from .arguments import Device, Int8, Model, Overwrite, load_model, slow_imports

if TYPE_CHECKING:
    from ..accents import Restorer

WINDOW_CHARACTERS = 100_000  # restored at once


def accents(
    words: Annotated[
        list[str] | None, Argument(metavar="[TEXT]", help="The text. Default: standard input.")
    ] = None,
    input_file: Annotated[
        str | None,
        Option("--input", metavar="FILE", help="Text, subtitles or a table; - is standard input."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="NAME", help="A column of the table to restore. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write to this. Default: standard output.")
    ] = None,
    overwrite: Overwrite = False,
    beam_size: Annotated[
        int, Option(min=1, max=MAX_BEAMS, help="The most spellings to keep in mind at once.")
    ] = 8,
    model: Model = None,
    device: Device = None,
    int8: Int8 = False,
) -> None:
    """Restore the accents of Vietnamese text that was typed without them."""
    if words and input_file is not None:
        raise ValueError("give a text or --input, not both")
    if words and Path(words[0]).suffix and Path(words[0]).is_file():
        raise ValueError(f"{words[0]} is a file; to restore its text, put --input before it")
    path = "-" if input_file is None else input_file
    _check_kinds(path, bool(columns), out)

    def load() -> Restorer:
        with slow_imports():
            from ..accents import Restorer

        return Restorer(*load_model(model, device, int8), beam_size)

    with new_file(out, overwrite) if out else nullcontext() as draft:
        if columns or file_kind(path) in TABLES:
            _restore_table(Path(path), columns or [], draft, load)
        elif words and words != ["-"]:
            _write(load().restore([" ".join(words) + "\n"]), draft)
        else:
            _write(_restore_lines(path, load), draft)


def _check_kinds(path: str, has_columns: bool, out: Path | None) -> None:
    if has_columns and path == "-":
        raise ValueError("--column needs a file as --input: a CSV, TSV or Excel table")
    if out is None and file_kind(path) in WORKBOOKS:
        raise ValueError(f"a workbook cannot be printed; add --out restored{file_kind(path)}")
    # Our output bears no mark, so only its suffix keeps --overwrite from another kind of file.
    kind = ".txt" if path == "-" else file_kind(path)
    if out is not None and out.suffix.lower() != kind:
        ending = f"end in {kind}" if kind else "have no suffix"
        raise ValueError(
            f"the output is the same kind of file as the input, so --out must {ending}"
        )


def _restore_table(
    path: Path, columns: Sequence[str], out: Path | None, load: Callable[[], Restorer]
) -> None:
    with slow_imports():
        from ..accents.tables import header_with, restore_csv
        from ..accents.workbooks import restore_workbook

    if out and file_kind(path) in WORKBOOKS:
        restore_workbook(path, out, columns, load().restore)
    else:
        deque(read_table(path, *header_with(columns)), maxlen=0)  # a bad row stops it before output
        _write(restore_csv(path, columns, load().restore), out)


def _restore_lines(path: str, load: Callable[[], Restorer]) -> Iterator[str]:
    typing = path == "-" and sys.stdin.isatty()
    lines = (line for _, line in read_lines(path, verbatim=True))
    windows = _windows(lines, 1 if typing else WINDOW_CHARACTERS)
    if not typing:  # report a missing or unreadable file before the model loads
        windows = chain([next(windows, "")], windows)
    restorer = load()
    if typing:
        print("Type a line and press Enter. Ctrl-D ends.", file=sys.stderr)
    return restorer.restore_in_parts(windows)


def _windows(lines: Iterable[str], characters: int) -> Iterator[str]:
    window = ""
    for line in lines:
        window += line
        if len(window) >= characters:
            yield window
            window = ""
    if window:
        yield window


def _write(parts: Iterable[str], out: Path | None) -> None:
    # As bytes, or Windows would rewrite the line endings.
    with out.open("wb") if out else nullcontext(sys.stdout.buffer) as stream:
        for part in parts:
            stream.write(part.encode())
            stream.flush()
