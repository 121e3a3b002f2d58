"""Files of prompts: one a line, as plain text or as JSON Lines."""

import os
import re
from collections.abc import Iterator
from typing import Any

from ..prompt import MAX_PROMPT_CHARACTERS, Message, read_question
from .text import display_name, parse_json_line, read_lines

# An object, or a list of objects. A prompt in plain text may well start with a bracket or a quote.
_STARTS_AS_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|$))')
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)


def read_prompts(path: str, system: str | None = None) -> Iterator[tuple[dict, list[Message]]]:
    """Yield (what identifies the row, its messages) for every line that is not blank.

    The file is JSON Lines if its name or its first line says so. `system` goes to each row that
    has no system text of its own.
    """
    is_json = None
    for number, line in read_lines(path):
        if not line.strip():
            continue
        if is_json is None:
            is_json = bool(_JSON_NAME.search(path) or _STARTS_AS_JSON.match(line))
        try:
            row: Any = _read_row(line) if is_json else {"prompt": line}
            messages = read_question(row.get("messages", row.get("prompt")), row.get("system"))
            if messages[0]["role"] != "system":
                messages = read_question(messages, system)
        except ValueError as error:
            raise ValueError(f"{display_name(path)}, line {number}: {error}") from None
        yield {"line": number} | ({"id": row["id"]} if "id" in row else {}), messages
    if is_json is None:
        raise ValueError(f"{display_name(path)} holds no prompts")


def read_whole_prompt(path: str | os.PathLike[str]) -> str:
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


def _read_row(line: str) -> dict[str, Any]:
    row = parse_json_line(line)
    if not isinstance(row, dict):
        return {"prompt": row}
    # Tables saved as JSON give every row every key, with null where it has no value.
    row = {key.strip().lower(): value for key, value in row.items() if value is not None}
    if ("prompt" in row) == ("messages" in row):
        raise ValueError(f'expected either "prompt" or "messages"; found {list(row)!s:.200}')
    return row
