"""Files of prompts or texts: one a line, as plain text or JSON Lines, or one a row of a table."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ..generate_prompt import MAX_PROMPT_CHARACTERS, Message, check_encoding, read_question
from .chats import read_chat
from .fields import (
    USUAL_COLUMNS,
    Columns,
    as_text,
    find_fields,
    is_blank,
    list_names,
    plain_name,
    read_fields,
)
from .tables import TABLES, Place, describe_place, read_table
from .text import display_name, file_kind, parse_json_line, read_lines

EXPECTED_PROMPT = (
    "expected either `prompt` (or `question`, `câu hỏi`) or `messages`; name another column with "
    "--question-column"
)
EXPECTED_TEXT = "expected `text` (or `văn bản`); name another column with --text-column"
# An object, or a list of objects. A prompt in plain text may well start with a bracket or a quote.
_STARTS_AS_JSON = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|$))')


def read_prompts(
    path: str, system: str | None = None, columns: Columns = USUAL_COLUMNS
) -> Iterator[tuple[Place, list[Message]]]:
    """Yield (the row's place and id, its messages) for every row that is not blank.

    `system` goes to each row that has no system text of its own.
    """
    parse = partial(_prompts_of, system=system)
    return _read_items(path, ("prompt", "messages"), columns, EXPECTED_PROMPT, parse)


def read_texts(
    path: str, columns: Columns = USUAL_COLUMNS
) -> Iterator[tuple[Place, str, str | None]]:
    """Yield (the row's place and id, its text, any context) for every row that is not blank."""
    for place, (text, context) in _read_items(path, ("text",), columns, EXPECTED_TEXT, _texts_of):
        yield place, text, context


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


def _read_items[Item](
    path: str,
    roles: tuple[str, ...],
    columns: Columns,
    expected: str,
    parse: Callable[[dict[str, Any]], list[Item]],
) -> Iterator[tuple[Place, Item]]:
    """Parse the rows, each of which has one of `roles`. A plain line has the first."""
    expected = columns.expectation(expected)
    # With no answer beside them, `user` is probably who asks, and `input` may mean anything.
    ignored = {"user", "input"} - {plain_name(columns.question or columns.text or "")}

    def find(names: Iterable[str]) -> dict[str, str]:
        return find_fields((name for name in names if plain_name(name) not in ignored), columns)

    def fields_of(row: Any) -> dict[str, Any]:
        if not isinstance(row, dict):
            return {roles[0]: row}
        # Tables saved as JSON give every row every key, with null where it has no value.
        row = {name: value for name, value in row.items() if value is not None}
        found = find(row)
        if len(found.keys() & set(roles)) != 1:
            raise ValueError(f"the fields found are {list_names(row)}; {expected}")
        read = (*roles, "id", "system", "input")
        return read_fields(row, {role: name for role, name in found.items() if role in read})

    rows: Iterator[tuple[Place, Any]] = _read_lines(path)
    if file_kind(path) in TABLES:
        rows = read_table(path, lambda names: roles[0] in find(names), expected)
    place = None
    for place, row in rows:
        try:
            fields = fields_of(row)
            items = parse(fields)
        except ValueError as error:
            raise ValueError(f"{describe_place(path, place)}: {error}") from None
        for item in items:
            yield place | ({"id": fields["id"]} if "id" in fields else {}), item
    if place is None:
        raise ValueError(f"{display_name(path)} holds no {roles[0]}s")


def _read_lines(path: str) -> Iterator[tuple[Place, Any]]:
    """The file is JSON Lines if its name or its first line says so."""
    is_json: bool | None = file_kind(path) in (".jsonl", ".ndjson", ".json") or None
    for number, line in read_lines(path):
        if not is_blank(line):
            is_json = bool(_STARTS_AS_JSON.match(line)) if is_json is None else is_json
            yield {"line": number}, parse_json_line(line, path, number) if is_json else line


def _prompts_of(fields: dict[str, Any], system: str | None) -> list[list[Message]]:
    """One prompt, or one for each in a list of wordings."""
    prompt = fields.get("messages", fields.get("prompt"))
    if not isinstance(prompt, list):
        prompts: list[Any] = [prompt]
    elif prompt and "prompt" in fields and all(isinstance(item, str) for item in prompt):
        prompts = prompt
    else:
        prompts = [read_chat(prompt)]
    chats = [read_question(each, fields.get("system")) for each in prompts]
    return [chat if chat[0]["role"] == "system" else read_question(chat, system) for chat in chats]


def _texts_of(fields: dict[str, Any]) -> list[tuple[str, str | None]]:
    text, context = as_text(fields["text"], "text"), as_text(fields.get("input"), "context")
    check_encoding(context + text)
    return [(text, None if is_blank(context) else context)]
