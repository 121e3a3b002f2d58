"""Reading documents and chats from files, folders and Hub datasets, one record at a time.

Parquet and the Hub go through `datasets`. Files made of lines are read here, because only then
can a bad record be reported with its line.
"""

import csv
import glob
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..files.text import MAX_LINE_BYTES, read_json_lines, read_lines
from .records import EXPECTED, is_header, parse_record

HUB_DATASET = re.compile(r"(?P<id>\w[\w.-]*/\w[\w.-]*)(:(?P<config>[\w.-]+))?(@(?P<split>\w+))?")
HEADER_SEARCH_LINES = 50
TEXT_DOCUMENT_CHARACTERS = 200_000

Rows = Iterator[tuple[str, Any]]  # (place in the file, record)


@dataclass(frozen=True)
class Example:
    where: str
    content: Any  # a document's text, or a chat's messages

    @property
    def is_empty(self) -> bool:
        return isinstance(self.content, str) and not self.content.strip()


def read_examples(location: str) -> Iterator[Example]:
    """Read a file, a folder, a glob pattern, or a Hub dataset as `owner/name[:config][@split]`."""
    files = find_files(location)
    readers = [(str(path), _reader_of(path)(path)) for path in files]
    for name, rows in readers or [(location, _read_hub(location))]:
        for place, record in rows:
            try:
                content = parse_record(record)
            except ValueError as error:
                raise ValueError(f"{name}, {place}: {error}") from error
            yield Example(f"{name}, {place}", content)


def find_files(location: str) -> list[Path]:
    """The data files at `location`, in a fixed order; none if it names a Hub dataset."""
    if not location:
        raise FileNotFoundError("no data files: the location is empty")
    path = Path(location).expanduser()
    pattern = str(path.relative_to(path.anchor))
    matches = [path] if path.exists() else Path(path.anchor).glob(pattern)
    files = [file for match in sorted(matches) for file in _files_in(match)]
    looks_local = path.exists() or path.parent.exists() or _suffix(path) in READERS
    if not files and (looks_local or not HUB_DATASET.fullmatch(location)):
        raise FileNotFoundError(f"no data files ({', '.join(READERS)}) at {location}")
    return files


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and _suffix(file) in READERS
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _reader_of(path: Path) -> Callable[[Path], Rows]:
    if _suffix(path) not in READERS:
        raise ValueError(
            f"{path}: expected a file ending in {', '.join(READERS)}; "
            "save a spreadsheet as CSV in UTF-8"
        )
    return READERS[_suffix(path)]


def _read_text(path: Path) -> Rows:
    """An empty line ends a document, and so does the line that makes it very long."""
    lines: list[str] = []
    first = size = 0
    for number, line in itertools.chain(read_lines(path), [(0, "")]):
        if line.strip():
            first = first if lines else number
            lines.append(line)
            size += len(line)
        if lines and (not line.strip() or size >= TEXT_DOCUMENT_CHARACTERS):
            yield f"line {first}", "\n".join(lines)
            lines, size = [], 0


def _read_json_lines(path: Path) -> Rows:
    return ((f"line {number}", record) for number, record in read_json_lines(path))


def _read_json(path: Path) -> Rows:
    """An array of records, or records one after another (`Dataset.to_json` writes those)."""
    text = "\n".join(line for _, line in read_lines(path)).rstrip()
    opening = re.match(r"\s*\[", text)
    if opening and not text.endswith("]"):
        raise ValueError(f"{path}: the JSON array has no closing bracket; is the file cut short?")
    position, end = (opening.end(), len(text) - 1) if opening else (0, len(text))
    decoder, record_start = json.JSONDecoder(), re.compile(r"[^\s,]")
    line, counted = 1, 0
    while found := record_start.search(text, position, end):
        line += text.count("\n", counted, found.start())
        counted = found.start()
        try:
            record, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            line, cause = getattr(error, "lineno", line), getattr(error, "msg", error)
            raise ValueError(f"{path}, line {line}: not valid JSON ({cause})") from error
        yield f"line {line}", record


def _read_table(path: Path) -> Rows:
    csv.field_size_limit(MAX_LINE_BYTES)
    header_line, separator, names = _find_header(path)
    lines = (line + "\n" for number, line in read_lines(path) if number > header_line)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width = max(index for index, name in enumerate(names, 1) if name.strip())
    line = header_line + 1
    try:
        for row in rows:
            if any(cell.strip() for cell in row[width:]):
                raise csv.Error(f"more cells than the header's {width}; quote a cell that holds "
                                f"{separator!r}")  # fmt: skip
            if any(cell.strip() for cell in row) and row != names:  # joined files repeat it
                yield f"line {line}", dict(itertools.zip_longest(names[:width], row[:width]))
            line = header_line + rows.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}") from error


def _find_header(path: Path) -> tuple[int, str, list[str]]:
    """The first line that names known columns, under the separator that makes it do so."""
    for number, line in itertools.islice(read_lines(path), HEADER_SEARCH_LINES):
        for separator in "\t,;|" if _suffix(path) == ".tsv" else ",;\t|":
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if is_header(names):
                known = [name.strip().lower() for name in names if name.strip()]
                if len(set(known)) < len(known):
                    raise ValueError(f"{path}, line {number}: two columns have the same name")
                return number, separator, names
    raise ValueError(f"{path}: no header row names the columns; {EXPECTED}")


def _read_parquet(path: Path) -> Rows:
    import datasets

    try:
        yield from _numbered(datasets.IterableDataset.from_parquet(glob.escape(str(path))))
    except ValueError as error:  # Arrow's errors do not name the file
        raise ValueError(f"{path}: not a readable Parquet file ({error})") from error


def _read_hub(location: str) -> Rows:
    import datasets

    found = HUB_DATASET.fullmatch(location)
    parts = found.groupdict() if found else {}
    try:
        split = parts["split"] or "train"
        rows = datasets.load_dataset(parts["id"], parts["config"], split=split, streaming=True)
    except Exception as error:  # the Hub's client raises many unrelated types
        raise OSError(f"{location} is no file, and as a Hub dataset it gave: {error}") from error
    yield from _numbered(rows)


def _numbered(rows: Any) -> Rows:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


READERS: dict[str, Callable[[Path], Rows]] = {
    ".txt": _read_text,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json,
    ".csv": _read_table,
    ".tsv": _read_table,
    ".parquet": _read_parquet,
}
