"""Reading documents and chats from files, folders and Hub datasets, one record at a time.

Parquet and the Hub go through `datasets`. Its readers of text formats know no line numbers and
guess types, so that `007` becomes 7 and `NA` nothing; those formats go through `sai.files`.
"""

import glob
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..files.chats import Chat
from ..files.fields import USUAL_COLUMNS, Columns, is_blank
from ..files.tables import TABLES, describe_place, read_table
from ..files.text import WORKBOOKS, file_kind, read_json_items, read_json_lines, read_lines
from .records import EXPECTED, is_header, parse_record, wrapped_records

HUB_DATASET = re.compile(r"(?P<id>\w[\w.-]*/\w[\w.-]*)(:(?P<config>[\w.-]+))?(@(?P<split>\w+))?")
TEXT_DOCUMENT_CHARACTERS = 200_000
PARQUET_BATCH_ROWS = 256
HUB_TABLE_COLUMNS = 1000
DATA_FILES = (".txt", ".jsonl", ".ndjson", ".json", *TABLES, ".parquet")
# A run whose training state has format 1 left out the workbooks in its data folders.
FORMAT_1_FILES = tuple(kind for kind in DATA_FILES if kind not in WORKBOOKS)

type Rows = Iterator[tuple[int, Any]]  # (number of the line or row, record)

logger = logging.getLogger(__name__)
logging.getLogger("datasets.packaged_modules").setLevel("CRITICAL")  # it logs what it then raises


@dataclass(frozen=True)
class Example:
    where: str
    content: str | Chat  # a document's text, or a chat's messages

    @property
    def is_empty(self) -> bool:
        return isinstance(self.content, str) and is_blank(self.content)

    @property
    def texts(self) -> list[str]:
        if isinstance(self.content, str):
            return [self.content]
        return [message["content"] for message in self.content]


def read_examples(
    location: str,
    columns: Columns = USUAL_COLUMNS,
    empty_answers: bool = False,
    kinds: Sequence[str] = DATA_FILES,
) -> Iterator[Example]:
    """Read a file, a folder, a glob pattern, or a Hub dataset as `owner/name[:config][@split]`.

    A chat with an empty answer is an error, unless `empty_answers` lets it through.
    """
    empty = True
    for where, record in _unwrapped(_read_records(location, columns, kinds), columns):
        try:
            contents = parse_record(record, columns, empty_answers)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from error
        for content in contents:
            example = Example(where, content)
            empty = empty and example.is_empty
            yield example
    if empty:
        raise ValueError(f"{location} holds no documents and no chats")


def find_files(location: str, kinds: Sequence[str] = DATA_FILES) -> list[Path]:
    """The data files at `location`, in a fixed order; none if it names a Hub dataset."""
    if is_hub_dataset(location):
        return []
    files = [file for file in _all_files(location) if file_kind(file) in kinds]
    if not files:
        hint = "; save a spreadsheet as .xlsx" if _all_files(location) else ""
        raise FileNotFoundError(f"no data files ({', '.join(kinds)}) at '{location}'{hint}")
    return files


def is_hub_dataset(location: str, folder: Path = Path()) -> bool:
    """Whether `location` has that form, and is not more likely a path from `folder`."""
    looks_local = (folder / location).parent.exists() or file_kind(location) in DATA_FILES
    return bool(HUB_DATASET.fullmatch(location)) and not looks_local


def check_outside(locations: Sequence[str], out: str | Path) -> None:
    """An output would replace the data that it holds, or be read as data by a folder around it."""
    target = Path(out).expanduser().resolve()
    for location in locations:
        for file in find_files(location):
            if file.resolve().is_relative_to(target):
                raise ValueError(f"{out} holds the data {file}; choose another output folder")
        if Path(location).expanduser().resolve() in target.parents:
            raise ValueError(
                f"{out} is inside the data folder {location}; choose another output folder, or "
                "name the data's files"
            )


def _all_files(location: str) -> list[Path]:
    """Unlike `Path.glob`, `glob.glob` follows links to folders and leaves out hidden files."""
    path = Path(location).expanduser()
    search = partial(glob.glob, recursive=True)
    files: set[Path] = set()
    for match in [str(path)] if location and path.exists() else search(location and str(path)):
        found = search(glob.escape(match) + "/**") if Path(match).is_dir() else [match]
        files.update(file for file in map(Path, found) if not file.is_dir())
    return sorted(file for file in files if not file.name.startswith("~$"))  # Excel's lock files


def _read_records(
    location: str, columns: Columns, kinds: Sequence[str]
) -> Iterator[tuple[str, Any]]:
    """Yield each record with the words that name its place."""
    files = find_files(location, kinds)
    if not files:
        yield from ((f"{location}, row {number}", row) for number, row in _read_hub(location))
    elif others := sorted(set(_all_files(location)) - set(files)):
        names = ", ".join(file.name for file in others[:5])
        logger.warning("%s: files of other kinds left out: %d (%s)", location, len(others), names)
    for file in files:
        kind = file_kind(file)
        if kind in TABLES:
            rows = read_table(
                file, partial(is_header, columns=columns), columns.expectation(EXPECTED)
            )
            yield from ((describe_place(file, place), row) for place, row in rows)
        else:
            unit = "row" if kind == ".parquet" else "line"
            yield from ((f"{file}, {unit} {number}", row) for number, row in _READERS[kind](file))


def _unwrapped(records: Iterator[tuple[str, Any]], columns: Columns) -> Iterator[tuple[str, Any]]:
    for where, record in records:
        if items := wrapped_records(record, columns):
            yield from ((f"{where}, item {number}", item) for number, item in enumerate(items, 1))
        else:
            yield where, record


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
            yield first, "\n".join(lines)
            lines, size = [], 0


def _read_parquet(path: Path) -> Rows:
    from datasets import IterableDataset

    try:
        pattern = glob.escape(str(path))
        yield from _numbered(IterableDataset.from_parquet(pattern, batch_size=PARQUET_BATCH_ROWS))
    except (ValueError, OSError) as error:  # Arrow's errors do not name the file
        raise ValueError(f"{path}: not a readable Parquet file ({error})") from error


def _read_hub(location: str) -> Rows:
    from datasets import load_dataset_builder

    name, config, split = HUB_DATASET.fullmatch(location).group("id", "config", "split")  # type: ignore[union-attr]
    try:
        builder = load_dataset_builder(name, config)
        if builder.name == "csv":  # its cells stay text, whatever types the Hub has guessed
            builder.config.converters = dict.fromkeys(range(HUB_TABLE_COLUMNS), str)
            builder.config.na_filter, builder.info.features = False, None
        yield from _numbered(builder.as_streaming_dataset(split or "train"))
    except Exception as error:  # the Hub's client raises many unrelated types
        raise OSError(f"{location} is no file, and as a Hub dataset it gave: {error}") from error


def _numbered(rows: Any) -> Rows:
    return enumerate(rows.decode(False) if rows.features else rows, 1)  # pictures and sounds


_READERS: dict[str, Callable[[Path], Rows]] = {
    ".txt": _read_text,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json_items,
    ".parquet": _read_parquet,
}
