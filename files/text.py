"""Readers for UTF-8 files that hold a line or a record at a time, and name the line of an error."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

MAX_LINE_BYTES = 64_000_000
BLOCK_CHARACTERS = 1_000_000
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
NOT_UTF8 = "not UTF-8 text; save it as UTF-8"
HOLDS_NUL = "holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text"

_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def read_lines(path: str | Path, verbatim: bool = False) -> Iterator[tuple[int, str]]:
    """Yield (number from 1, text) for every line, blank ones too.

    `path` is a text file, a `.gz` of one, or `-` for standard input. Only `verbatim` keeps a
    line's ending and a byte order mark.
    """
    name, number = display_name(path), 1
    with _open(path) as stream:
        while data := stream.readline(MAX_LINE_BYTES + 1):
            if len(data) > MAX_LINE_BYTES:
                raise ValueError(f"{name}, line {number}: longer than {MAX_LINE_BYTES:,} bytes")
            for line in data.splitlines(verbatim):  # a lone CR ends a line too
                if b"\0" in line:
                    raise ValueError(f"{name}, line {number}: {HOLDS_NUL}")
                try:
                    text = line.decode()
                except UnicodeDecodeError as error:
                    raise ValueError(f"{name}, line {number}: {NOT_UTF8}") from error
                yield number, text if verbatim else text.removeprefix("\ufeff")
                number += 1


def read_json_lines(path: str | Path) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value) for every line that is not blank."""
    for number, line in read_lines(path):
        if line and not line.isspace():
            yield number, parse_json_line(line, path, number)


def parse_json_line(line: str, path: str | Path, number: int) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise ValueError(
            f"{display_name(path)}, line {number}: expected one JSON value a line ({cause})"
        ) from error


def read_json_items(path: str | Path) -> Iterator[tuple[int, Any]]:
    """Yield (line number, value) for an array's items, or for values one after another.

    The file is read in blocks, since `json.dump` writes an array of any size as one line.
    """
    decoder = json.JSONDecoder()
    text, start, line, in_array = "", 0, 1, False
    with _open(path) as data, io.TextIOWrapper(data, "utf-8-sig") as stream:
        while True:
            end = _BETWEEN_ITEMS.match(text, start).end()  # type: ignore[union-attr]
            if text.startswith("]" if in_array else "[", end):
                end, in_array = end + 1, not in_array
            if end == start:
                try:
                    value, end = decoder.raw_decode(text, start)
                except (ValueError, RecursionError) as error:  # perhaps only the block's end
                    held = len(text) - start
                    more = stream.read(max(BLOCK_CHARACTERS, held))
                    if "\0" in more:
                        raise ValueError(f"{path}: {HOLDS_NUL}") from None
                    if not more and not held:
                        break
                    if not more or held > MAX_LINE_BYTES:
                        line += text.count("\n", start, getattr(error, "pos", start))
                        cause = f"not valid JSON ({getattr(error, 'msg', error)})"
                        limit = f", or a record of over {MAX_LINE_BYTES:,} characters"
                        message = f"{path}, line {line}: {cause}{limit if more else ''}"
                        raise ValueError(message) from error
                    text, start = text[start:] + more, 0
                    continue
                yield line, value
            line, start = line + text.count("\n", start, end), end
    if in_array:
        raise ValueError(f"{path}: the JSON array has no closing bracket; is the file cut short?")


def file_kind(path: str | Path) -> str:
    """The suffix in lower case, under any `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def display_name(path: str | Path) -> str:
    """What error messages call this input."""
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def _open(path: str | Path) -> Iterator[Any]:
    if file_kind(path) in WORKBOOKS:
        raise ValueError(f"{path} is a table, and plain text is expected here")
    if file_kind(path) in OTHER_SPREADSHEETS:
        raise ValueError(
            f"{path} is a kind of spreadsheet that SAI does not read; save it as .xlsx"
        )
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else opener(path, "rb") as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: {NOT_UTF8}") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: damaged gzip data ({error})") from error
