"""Line-by-line readers for UTF-8 files, with errors that name the file and the line."""

import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TextIO

MAX_LINE_CHARACTERS = 64_000_000


def read_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str]]:
    """Yield (number from 1, text without its line ending) for every line, blank ones too.

    `path` is a text file, a `.gz` of one, or `-` for standard input.
    """
    name = display_name(path)
    number = 0
    try:
        with _open(os.fspath(path)) as stream:
            while line := stream.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                line = line.removesuffix("\n")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise ValueError(
                        f"{name}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters"
                    )
                if not _is_text(line):
                    raise ValueError(f"{name}, line {number}: not UTF-8 text; save it as UTF-8")
                yield number, line.removeprefix("\ufeff")  # files joined by `cat` keep their BOMs
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name}, line {number + 1}: damaged gzip data ({error})") from error


def read_json_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value) for every line that is not blank."""
    for number, line in read_lines(path):
        if not line or line.isspace():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise ValueError(
                f"{display_name(path)}, line {number}: expected one JSON value a line ({cause})"
            ) from error
        yield number, value


def display_name(path: str | os.PathLike[str]) -> str:
    """What error messages call this input."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


@contextmanager
def _open(path: str) -> Iterator[TextIO]:
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    with nullcontext(sys.stdin.buffer) if path == "-" else opener(path, "rb") as raw:
        # Bad bytes pass as surrogates: a strict decoder would fail a block ahead of their line.
        stream = io.TextIOWrapper(raw, encoding="utf-8", errors="surrogateescape")
        try:
            yield stream
        finally:
            stream.detach()  # standard input stays open


def _is_text(line: str) -> bool:
    try:
        return b"\0" not in line.encode()
    except UnicodeEncodeError:
        return False
