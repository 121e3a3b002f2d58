"""Restore some columns of a table, each cell on its own, and keep the rest of the file as it is."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path

from ..files.fields import list_names, plain_name
from ..files.tables import HeaderTest, find_header, read_table
from ..files.text import read_lines
from .edits import Edit, apply_edits

ROWS_AT_ONCE = 5_000

_FORMULA = re.compile(r"=(?![)>])")  # a message may start with "=))" or "=>"

type Restore = Callable[[Sequence[str]], list[str]]


def header_with(columns: Sequence[str]) -> tuple[HeaderTest, str]:
    """How the table readers recognise a header with these columns, and their hint if none does."""
    wanted = set(map(plain_name, columns))
    hint = f"--column asks for {list_names(columns)}"
    return (
        lambda names: bool(wanted) and wanted <= set(map(plain_name, names)),
        hint if wanted else "choose those to restore with --column",
    )


def column_indices(names: Sequence[str], columns: Sequence[str]) -> list[int]:
    wanted = set(map(plain_name, columns))
    return [index for index, name in enumerate(names) if plain_name(name) in wanted]


def restore_cells(cells: Iterable[str], restore: Restore) -> dict[str, str]:
    """What each of the cells becomes. A repeated cell is restored once, and a formula never."""
    texts = [cell for cell in dict.fromkeys(cells) if not _FORMULA.match(cell)]
    return dict(zip(texts, restore(texts), strict=True))


def restore_csv(path: str | Path, columns: Sequence[str], restore: Restore) -> Iterator[str]:
    """Yield the whole file in parts. Its quoting, separators and line endings stay."""
    _, separator, names = find_header(path, *header_with(columns))
    indices = column_indices(names, columns)
    # A cell is quoted or plain. In a quoted one, a quote is written twice.
    cell = re.compile(rf' *"([^"]*(?:""[^"]*)*)"|([^{re.escape(separator)}\r\n]*)')

    def cells_of(row: str) -> Iterator[re.Match[str]]:
        start = 0
        for index in range(indices[-1] + 1):
            found = cell.match(row, start)
            assert found  # a plain cell may be empty
            if index in indices:
                yield found
            if not row.startswith(separator, found.end()):
                return
            start = found.end() + 1

    rows = _rows_as_written(path, columns)
    yield next(rows)
    while some := [(row, list(cells_of(row))) for row in islice(rows, ROWS_AT_ONCE)]:
        restored = restore_cells((_text(each) for _, cells in some for each in cells), restore)
        yield "".join(
            apply_edits(row, (_edit(each, restored) for each in cells)) for row, cells in some
        )


def _rows_as_written(path: str | Path, columns: Sequence[str]) -> Iterator[str]:
    """All that comes before the first row, then each row with any blank lines that follow it."""
    lines = (line for _, line in read_lines(path, verbatim=True))
    starts = (place["line"] for place, _ in read_table(path, *header_with(columns)))
    for start, end in pairwise(chain([1], starts)):
        yield "".join(islice(lines, end - start))
    yield "".join(lines)


def _text(cell: re.Match[str]) -> str:
    return cell[2] if cell[1] is None else cell[1].replace('""', '"')


def _edit(cell: re.Match[str], restored: dict[str, str]) -> Edit:
    text = restored.get(_text(cell), _text(cell))
    if cell[1] is None:
        return Edit(*cell.span(2), text)
    return Edit(*cell.span(1), text.replace('"', '""'))
