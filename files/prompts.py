"""Files of prompts: one a line, as plain text or as JSON Lines, or one a row of a table."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..generate_prompt import MAX_PROMPT_CHARACTERS, Message, read_question
from .fields import find_fields, plain_name
from .tables import read_table
from .text import display_name, file_kind, parse_json_line, read_lines

EXPECTED = "expected either `prompt` (or `question`, `câu hỏi`) or `messages`"
# An object, or a list of objects. A prompt in plain text may well start with a bracket or a quote.
_STARTS_AS_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|$))')


def read_prompts(path: str, system: str | None = None) -> Iterator[tuple[dict, list[Message]]]:
    """Yield (what identifies the row, its messages) for every row that is not blank.

    `system` goes to each row that has no system text of its own.
    """
    is_table = file_kind(path) in (".csv", ".tsv")
    number = None
    for number, row in read_table(path, _has_prompt, EXPECTED) if is_table else _read_rows(path):
        try:
            fields = _fields(row)
            prompt: Any = fields.get("messages", fields.get("prompt"))
            messages = read_question(prompt, fields.get("system"))
            if messages[0]["role"] != "system":
                messages = read_question(messages, system)
        except ValueError as error:
            raise ValueError(f"{display_name(path)}, line {number}: {error}") from None
        yield {"line": number} | ({"id": fields["id"]} if "id" in fields else {}), messages
    if number is None:
        raise ValueError(f"{display_name(path)} holds no prompts")


def read_whole_prompt(path: str) -> str:
    """All the lines as one prompt, stopping as soon as they are too long for one."""
    lines, size = [], 0
    for _, line in read_lines(path):
        lines.append(line)
        size += len(line) + 1
        if size > MAX_PROMPT_CHARACTERS + 1:
            raise ValueError(
                f"{display_name(path)} holds over {MAX_PROMPT_CHARACTERS:,} characters, the limit "
                "for one prompt; for a prompt a line, use --input"
            )
    return "\n".join(lines)


def _read_rows(path: str) -> Iterator[tuple[int, Any]]:
    """The file is JSON Lines if its name or its first line says so."""
    is_json: bool | None = file_kind(path) in (".jsonl", ".ndjson", ".json") or None
    for number, line in read_lines(path):
        if line.strip():
            is_json = bool(_STARTS_AS_JSON.match(line)) if is_json is None else is_json
            yield number, parse_json_line(line, path, number) if is_json else line


def _has_prompt(names: Iterable[str]) -> bool:
    return "prompt" in _roles(names)


def _roles(names: Iterable[str]) -> dict[str, str]:
    # With no answer beside it, `user` is more likely who asks than what is asked.
    return find_fields(name for name in names if plain_name(name) != "user")


def _fields(row: Any) -> dict[str, Any]:
    if not isinstance(row, dict):
        return {"prompt": row}
    # Tables saved as JSON give every row every key, with null where it has no value.
    row = {key: value for key, value in row.items() if value is not None}
    fields = {role: row[name] for role, name in _roles(row).items()}
    if ("prompt" in fields) == ("messages" in fields):
        raise ValueError(f"{EXPECTED}; found {list(row)!s:.200}")
    return fields
