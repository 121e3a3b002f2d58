"""The names that people give to a table's columns and a record's fields."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

from ..tokenization_text import BLANKS, normalize

# Each role that a field can play, with the names that it goes by. The first that is present wins.
FIELD_NAMES = {
    "id": ("id",),
    "text": ("text", "văn bản"),
    "messages": ("messages", "conversations"),
    "history": ("history",),
    "system": ("system", "system prompt"),
    "instruction": ("instruction",),
    "input": ("input", "context"),
    "prompt": (
        *("prompt", "question", "câu hỏi", "cau hoi", "hỏi", "questions", "patterns", "query"),
        "user",  # Beside any of the others, it names who asked.
    ),
    "response": (
        *("response", "answer", "completion", "output"),
        *("câu trả lời", "cau tra loi", "trả lời", "tra loi", "đáp án", "đáp"),
        *("responses", "answers", "assistant"),
    ),
}


@dataclass(frozen=True)
class Columns:
    """The user's own names for a table's columns or a record's fields; None means the usual."""

    question: str | None = None
    answer: str | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        names = [plain_name(name) for name in asdict(self).values() if name]
        if len(set(names)) < len(names):
            raise ValueError("one column is named for two purposes; name a different one for each")

    def expectation(self, usual: str) -> str:
        """What an error says was expected."""
        named = [f"`{name}` for the {what}" for what, name in asdict(self).items() if name]
        return f"expected {' and '.join(named)}" if named else usual


USUAL_COLUMNS = Columns()


@dataclass(frozen=True)
class Unreadable:
    """A cell that shows no value. That is an error only in a column that is read."""

    reason: str


def find_fields(names: Iterable[str], columns: Columns = USUAL_COLUMNS) -> dict[str, str]:
    """Map each role to the field that plays it, whatever its letter case and spacing."""
    return _find_fields(tuple(names), columns)


@lru_cache(maxsize=16)  # a file's records mostly have the same fields
def _find_fields(names: tuple[str, ...], columns: Columns) -> dict[str, str]:
    plain = {plain_name(name): name for name in names}
    chosen = {"prompt": columns.question, "response": columns.answer, "text": columns.text}
    named = {role: plain_name(name) for role, name in chosen.items() if name}
    found = {role: plain.pop(name) for role, name in named.items() if name in plain}
    found |= {
        role: plain[spelling]
        for role, spellings in FIELD_NAMES.items()
        for spelling in reversed(spellings)
        if role not in named and spelling in plain
    }
    # Q and A count only as a pair, and not where A is the first of several choices.
    is_pair = {"q", "a"} <= plain.keys() and "b" not in plain
    if is_pair and not {"prompt", "response"} & (found.keys() | named.keys()):
        found |= {"prompt": plain["q"], "response": plain["a"]}
    return found


def read_fields(record: Mapping[str, Any], fields: Mapping[str, str]) -> dict[str, Any]:
    """The value of each role that `find_fields` found."""
    values = {role: record[name] for role, name in fields.items()}
    for role, value in values.items():
        if isinstance(value, Unreadable):
            raise ValueError(f"the cell under `{fields[role]}` {value.reason}")
        if isinstance(value, float) and math.isnan(value):  # how pandas writes an empty cell
            values[role] = None
    return values


def as_text(value: object, name: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise ValueError(f"`{name}` must be text, not {type(value).__name__}")
    return "" if value is None else str(value)


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip(BLANKS))


def list_names(names: Iterable[str]) -> str:
    """Field names for an error message."""
    return f"{', '.join(f'`{name.strip()}`' for name in names) or 'nothing':.300}"


def plain_name(name: str) -> str:
    return " ".join(normalize(name).replace("_", " ").split())
