"""Tables in CSV, TSV and Excel files. Every cell is read as the text that it shows."""

import csv
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .fields import find_fields, is_blank, list_names, plain_name
from .text import MAX_LINE_BYTES, WORKBOOKS, display_name, file_kind, read_lines
from .workbooks import Cell, SheetRow, read_sheets

TABLES = (".csv", ".tsv", *WORKBOOKS)
HEADER_SEARCH_ROWS = 50
NO_SEPARATOR = "\x1f"

type HeaderTest = Callable[[list[str]], bool]
type Place = dict[str, Any]  # a row's number as "line", and in a workbook its "sheet"
type Row = dict[str, Cell]

logger = logging.getLogger(__name__)


def read_table(
    path: str | Path, is_header: HeaderTest, expected: str
) -> Iterator[tuple[Place, Row]]:
    """Yield (place, cells by column) for every row under the header that is not blank."""
    read = _read_workbook if file_kind(path) in WORKBOOKS else _read_csv
    return read(path, is_header, expected)


def describe_place(path: str | Path, place: Mapping[str, Any]) -> str:
    if "sheet" in place:
        return f"{path}, sheet {place['sheet']}, row {place['line']}"
    return f"{display_name(path)}, line {place['line']}"


def find_header(
    path: str | Path, is_header: HeaderTest, expected: str
) -> tuple[int, str, list[str]]:
    """The line number, the separator and the names of the header of a CSV or TSV file."""
    csv.field_size_limit(MAX_LINE_BYTES)
    rows = (
        (
            number,
            separator,
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), []),
        )
        for number, line in itertools.islice(read_lines(path), HEADER_SEARCH_ROWS)
        for separator in ("\t,;|" if file_kind(path) == ".tsv" else ",;\t|")
    )
    passed: list[list[str]] = []
    if not (header := _first_header(rows, is_header, passed)):
        raise _no_header(path, passed, expected)
    number, separator, names = header
    _check_names(path, {"line": number}, names)
    # A single column does not show its separator, so its commas may be unquoted.
    return number, separator if len(names) > 1 else NO_SEPARATOR, names


def find_sheet_headers(
    path: str | Path, is_header: HeaderTest, expected: str
) -> list[tuple[str, int, list[str]]]:
    """The name, the header's row number and the columns' names of each sheet that has a header."""
    return [header for header, _ in _sheet_tables(path, is_header, expected)]


def _read_csv(
    path: str | Path, is_header: HeaderTest, expected: str
) -> Iterator[tuple[Place, Row]]:
    header_line, separator, names = find_header(path, is_header, expected)
    lines = (line + "\n" for number, line in read_lines(path) if number > header_line)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width = max(index for index, name in enumerate(names, 1) if not is_blank(name))
    line = header_line + 1
    try:
        for row in rows:
            if _filled(row[width:]):
                raise ValueError(
                    f"{path}, line {line}: more cells than the header's {width}; "
                    f"quote a cell that holds {separator!r}"
                )
            if record := _record(names, row):
                yield {"line": line}, record
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line}: a cell starts with a quote and does not end with one within "
            f'{MAX_LINE_BYTES:,} characters; inside a quoted cell, write a quote as ""'
        ) from error


def _read_workbook(
    path: str | Path, is_header: HeaderTest, expected: str
) -> Iterator[tuple[Place, Row]]:
    for (sheet, header_row, names), rows in _sheet_tables(path, is_header, expected):
        for row in rows:
            cells = list(row.cells)
            for column, first_row in row.merged_from.items():
                if first_row <= header_row:  # the lower half of a tall header
                    cells[column] = ""
            for columns in row.merged_across:
                covered = _filled(names[columns.start : columns.stop])
                if len(covered) > 1 and is_header(covered):
                    cells = []  # a heading across the table
            if record := _record(names, cells):
                yield {"sheet": sheet, "line": row.number}, record


def _sheet_tables(
    path: str | Path, is_header: HeaderTest, expected: str
) -> Iterator[tuple[tuple[str, int, list[str]], Iterator[SheetRow]]]:
    """Yield the header of each sheet that has one, and the rows under it."""
    others: dict[str, list[list[str]]] = {}
    found = False
    for sheet, rows in read_sheets(path):
        top = (
            (row.number, sheet, [cell if isinstance(cell, str) else "" for cell in row.cells])
            for row in itertools.islice(rows, HEADER_SEARCH_ROWS)
        )
        passed: list[list[str]] = []
        if header := _first_header(top, is_header, passed):
            number, _, names = header
            _check_names(path, {"sheet": sheet, "line": number}, names)
            found = True
            yield (sheet, number, names), rows
        elif passed:
            others[sheet] = passed
    if not found:
        raise _no_header(path, list(itertools.chain(*others.values())), expected)
    for sheet, passed in others.items():
        message = "%s: the sheet %s is left out, since its columns are %s"
        logger.warning(message, path, sheet, _likeliest_header(passed))


def _first_header(
    rows: Iterable[tuple[int, str, list[str]]], is_header: HeaderTest, passed: list[list[str]]
) -> tuple[int, str, list[str]] | None:
    """The first of (number, separator or sheet, cells) that is a header. `passed` gets the rest."""
    widest: dict[str, int] = {}
    for number, source, names in rows:
        width = len(_filled(names))
        # A row such as `1,text,a` under `id,type,body` is data that happens to hold a known name.
        is_one_word = len(find_fields(names)) == 1 and any(is_header([name]) for name in names)
        if is_header(names) and not (is_one_word and 1 < width <= widest.get(source, 0)):
            return number, source, names
        widest[source] = max(widest.get(source, 0), width)
        passed.append(names)
    return None


def _no_header(path: str | Path, rows: list[list[str]], expected: str) -> ValueError:
    return ValueError(f"{path}: the columns found are {_likeliest_header(rows)}; {expected}")


def _likeliest_header(rows: list[list[str]]) -> str:
    """The row that was probably meant as the header: it has several cells, and a known name."""

    def likeness(names: list[str]) -> tuple[int, bool]:
        return min(2, len(_filled(names))), bool(find_fields(names))

    return list_names(_filled(max(rows, key=likeness, default=[])))


def _check_names(path: str | Path, place: Place, names: list[str]) -> None:
    plain = [plain_name(name) for name in _filled(names)]
    if len(set(plain)) < len(plain):
        twice = max(plain, key=plain.count)
        raise ValueError(
            f"{describe_place(path, place)}: two columns have the same name, `{twice}`"
        )


def _record(names: list[str], cells: Sequence[Cell]) -> Row:
    """The cells under the named columns; none if they are blank, or repeat the header."""
    record = {
        name: cell
        for name, cell in itertools.zip_longest(names, cells, fillvalue="")
        if not is_blank(name)
    }
    is_repeat = all(name == cell for name, cell in record.items())  # as in files that were joined
    return {} if is_repeat or not _filled(record.values()) else record


def _filled(cells: Iterable[Any]) -> list[Any]:
    return [cell for cell in cells if not is_blank(cell)]
