"""The names that people give to a table's columns and a record's fields."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# Each role that a field can play, with the names that it goes by. The first that is present wins.
FIELD_NAMES = {
    "id": ("id",),
    "text": ("text", "văn bản"),
    "messages": ("messages",),
    "history": ("history",),
    "system": ("system", "system prompt"),
    "instruction": ("instruction",),
    "input": ("input", "context"),
    "prompt": ("prompt", "question", "user", "câu hỏi", "cau hoi", "hỏi"),
    "response": (
        *("response", "answer", "completion", "output", "assistant"),
        *("câu trả lời", "cau tra loi", "trả lời", "tra loi", "đáp án", "đáp"),
    ),
}


def find_fields(names: Iterable[str]) -> dict[str, str]:
    """Map each role to the field that plays it, whatever its letter case and spacing."""
    return _find_fields(tuple(names))


@lru_cache(maxsize=16)  # a file's records mostly have the same fields
def _find_fields(names: tuple[str, ...]) -> dict[str, str]:
    plain = {plain_name(name): name for name in names}
    return {
        role: plain[spelling]
        for role, spellings in FIELD_NAMES.items()
        for spelling in reversed(spellings)
        if spelling in plain
    }


def plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).lower().replace("_", " ").split())
