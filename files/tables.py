"""CSV and TSV files as spreadsheets save them. Every cell stays the text that it is."""

import csv
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from .fields import find_fields, plain_name
from .text import MAX_LINE_BYTES, file_kind, read_lines

HEADER_SEARCH_LINES = 50
NO_SEPARATOR = "\x1f"

HeaderTest = Callable[[list[str]], bool]


def read_table(
    path: str | Path, is_header: HeaderTest, expected: str
) -> Iterator[tuple[int, dict[str, str | None]]]:
    """Yield (line number, cells by column) for every row under the header that is not blank."""
    csv.field_size_limit(MAX_LINE_BYTES)
    header_line, separator, names = _find_header(path, is_header, expected)
    if len(set(map(plain_name, _filled(names)))) < len(_filled(names)):
        raise ValueError(f"{path}, line {header_line}: two columns have the same name")
    lines = (line + "\n" for number, line in read_lines(path) if number > header_line)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width = max(index for index, name in enumerate(names, 1) if name.strip())
    line = header_line + 1
    try:
        for row in rows:
            if _filled(row[width:]):
                raise ValueError(
                    f"{path}, line {line}: more cells than the header's {width}; "
                    f"quote a cell that holds {separator!r}"
                )
            if _filled(row) and row != names:  # joined files repeat the header
                yield line, dict(itertools.zip_longest(names[:width], row[:width]))
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: a cell starts with a quote and does not end with one within "
            f'{MAX_LINE_BYTES:,} characters; inside a quoted cell, write a quote as ""'
        ) from error


def _find_header(
    path: str | Path, is_header: HeaderTest, expected: str
) -> tuple[int, str, list[str]]:
    """The first line that names known columns, under the separator that makes it do so."""
    widest = dict.fromkeys("\t,;|" if file_kind(path) == ".tsv" else ",;\t|", 0)
    for number, line in itertools.islice(read_lines(path), HEADER_SEARCH_LINES):
        for separator in widest:
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            # One known word, under a row as wide, is only a cell of a table with other columns.
            is_cell = len(find_fields(names)) == 1 < len(_filled(names)) <= widest[separator]
            if is_header(names) and not is_cell:
                # A single column does not show its separator, so its commas may be unquoted.
                return number, separator if len(names) > 1 else NO_SEPARATOR, names
            widest[separator] = max(widest[separator], len(_filled(names)))
    raise ValueError(f"{path}: no header row names the columns; {expected}")


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]
