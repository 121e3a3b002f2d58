"""Line-by-line readers for UTF-8 files, with errors that name the file and the line."""

import gzip
import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

MAX_LINE_BYTES = 64_000_000


def read_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str]]:
    """Yield (number from 1, text without its line ending) for every line, blank ones too.

    `path` is a text file, a `.gz` of one, or `-` for standard input.
    """
    name, number = display_name(path), 1
    opener: Any = gzip.open if name.lower().endswith(".gz") else open
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else opener(path, "rb") as stream:
            while data := stream.readline(MAX_LINE_BYTES + 1):
                if len(data) > MAX_LINE_BYTES:
                    raise ValueError(f"{name}, line {number}: longer than {MAX_LINE_BYTES:,} bytes")
                for line in data.splitlines():  # a lone CR ends a line too
                    yield number, line.decode("utf-8-sig")
                    number += 1
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}, line {number}: not UTF-8 text; save it as UTF-8") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name}, line {number}: damaged gzip data ({error})") from error


def read_json_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value) for every line that is not blank."""
    for number, line in read_lines(path):
        if not line or line.isspace():
            continue
        try:
            value = parse_json_line(line)
        except ValueError as error:
            raise ValueError(f"{display_name(path)}, line {number}: {error}") from error
        yield number, value


def parse_json_line(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise ValueError(f"expected one JSON value a line ({cause})") from error


def display_name(path: str | os.PathLike[str]) -> str:
    """What error messages call this input."""
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)
