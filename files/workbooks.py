"""The sheets of an Excel workbook, as the text that their cells show."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from .cell_formats import format_cell
from .fields import Unreadable, is_blank

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_ROWS = 2**20  # Excel's own limit
NOT_CALCULATED = (
    "holds a formula with no stored result; open the file in a spreadsheet program and save it"
)

type Cell = str | Unreadable

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SheetRow:
    number: int
    cells: list[Cell]  # a merged cell's value is repeated down its first column
    merged_across: list[range]  # the columns of each merged cell, counted from 0
    merged_from: dict[int, int]  # for a column, the earlier row whose value it repeats


def read_sheets(path: str | Path) -> Iterator[tuple[str, Iterator[SheetRow]]]:
    """Yield the name of each visible sheet, and those of its rows that hold anything."""
    from openpyxl import load_workbook

    with ExitStack() as stack:
        file = stack.enter_context(Path(path).open("rb"))
        with _explain_errors(path):
            if sum(part.file_size for part in ZipFile(file).infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes")
            workbook = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                yield sheet.title, _read_rows(path, sheet)
            else:
                logger.warning("%s: the hidden sheet %s is left out", path, sheet.title)


def _read_rows(path: str | Path, sheet: Any) -> Iterator[SheetRow]:
    with _explain_errors(path):
        merges, not_calculated = _scan(sheet)
        sheet.reset_dimensions()  # some programs store a wrong size, which would cut rows off
        rows = enumerate(sheet.iter_rows(), 1)
    repeated: dict[int, tuple[Cell, int, int]] = {}  # column: (value, first row, last row)
    while True:
        with _explain_errors(path):
            number, row = next(rows, (0, ()))
            if number > MAX_ROWS:  # openpyxl yields every empty row before one with a huge number
                raise ValueError(f"the sheet {sheet.title} has over {MAX_ROWS:,} rows")
            cells = [_read_cell(cell, not_calculated) for cell in row]
        if not number:
            return
        if all(map(is_blank, cells)):
            continue
        repeated = {column: merge for column, merge in repeated.items() if merge[2] >= number}
        for columns, last_row in merges[number]:
            if columns.start < len(cells):
                repeated[columns.start] = (cells[columns.start], number, last_row)
        for column, (value, _, _) in repeated.items():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = value
        merged_from = {
            column: first for column, (_, first, _) in repeated.items() if first < number
        }
        yield SheetRow(number, cells, [columns for columns, _ in merges[number]], merged_from)


def _read_cell(cell: Any, not_calculated: set[str]) -> Cell:
    from openpyxl.utils.escape import unescape

    if cell.value is None:
        is_formula = getattr(cell, "coordinate", None) in not_calculated
        return Unreadable(NOT_CALCULATED) if is_formula else ""
    if cell.data_type == "e":
        return Unreadable(f"holds the error {cell.value}")
    if isinstance(cell.value, str):
        return re.sub(r"\r\n?", "\n", unescape(cell.value))
    return format_cell(cell.value, cell.number_format)


def _scan(sheet: Any) -> tuple[dict[int, list[tuple[range, int]]], set[str]]:
    """What openpyxl does not report while it streams a sheet's values.

    These are the merged cells, as first row: [(columns, last row)], and the cells whose formula has
    no stored result, as in a file that a program wrote and no spreadsheet has opened.
    """
    from openpyxl.worksheet.cell_range import CellRange
    from openpyxl.xml.functions import iterparse

    merges, not_calculated = defaultdict(list), set()
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "mergeCell":
                area = CellRange(element.get("ref"))
                merges[area.min_row].append((range(area.min_col - 1, area.max_col), area.max_row))
            elif tag == "c" and element.find("{*}f") is not None:
                if not element.findtext("{*}v") and element.get("t") != "str":
                    not_calculated.add(element.get("r"))
            elif tag == "row":
                element.clear()
    return merges, not_calculated


@contextmanager
def _explain_errors(path: str | Path) -> Iterator[None]:
    try:
        # openpyxl warns of each feature that it would lose on saving, and nothing is saved here.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:  # the zip and XML readers raise many unrelated types
        raise ValueError(
            f"{path} is not a readable Excel workbook ({error}); save it as .xlsx with no "
            "password, or as CSV"
        ) from error
