"""What a record means: a document, or chats in one of the layouts that people use."""

from collections.abc import Iterable, Set
from typing import Any

from ..files.chats import Chat, as_list, read_chat
from ..files.fields import (
    Columns,
    as_text,
    find_fields,
    is_blank,
    list_names,
    plain_name,
    read_fields,
)
from ..generate_prompt import check_encoding

type Fields = dict[str, Any]  # a record's values by their roles

WRAPPERS = ("intents", "data", "faq", "faqs")
NAME_THEM = "name other columns with --question-column and --answer-column"
EXPECTED = (
    "expected `text`, `messages`, `question` and `answer` (or `prompt` and `response`, or "
    f"`câu hỏi` and `trả lời`), `instruction` and `output`, or `history`; {NAME_THEM}"
)


def is_header(names: Iterable[str], columns: Columns) -> bool:
    """Whether a table with these column names holds documents or chats."""
    roles = find_fields(names, columns).keys()
    if (columns.question or columns.answer) and roles & {"prompt", "response"}:
        # A mistyped name must not turn a table of answers into one of documents.
        return _is_exchange(roles) and ("prompt" in roles or not columns.question)
    return bool(roles & {"text", "messages", "history"}) or _is_exchange(roles)


def _is_exchange(roles: Set[str]) -> bool:
    return "response" in roles and bool(roles & {"prompt", "instruction", "input"})


def wrapped_records(record: Any, columns: Columns) -> list[Any]:
    """The records inside an object such as {"intents": [...]}; none if it is a record itself."""
    if not isinstance(record, dict) or find_fields(record, columns).keys() - {"id"}:
        return []
    lists = [items for name, items in record.items() if plain_name(name) in WRAPPERS]
    return lists[0] if len(lists) == 1 and isinstance(lists[0], list) else []


def parse_record(record: Any, columns: Columns, empty_answers: bool = False) -> list[str | Chat]:
    """A document's text, or checked chats: one for each wording of the question."""
    contents = _contents(record, columns)
    for content in contents:
        if isinstance(content, str):
            check_encoding(content)
        else:
            _check_chat(content, empty_answers)
    return contents


def _check_chat(messages: Chat, empty_answers: bool) -> None:
    previous = None
    for number, message in enumerate(messages, 1):
        role = message["role"]
        if role == previous == "assistant":
            raise ValueError(
                f"messages {number - 1} and {number} are both the assistant's, so the model would "
                "stop after the first; join them, or remove the one that is not the answer"
            )
        if role == "user" and is_blank(message["content"]):
            raise ValueError("the question is empty")
        if role == "assistant" and is_blank(message["content"]) and not empty_answers:
            raise ValueError("the answer is empty")
        previous = role
    if not any(each["role"] == "assistant" and each.get("weight", 1) for each in messages):
        raise ValueError("the chat has no answer to learn from")


def _contents(record: Any, columns: Columns) -> list[str | Chat]:
    """A chat wins over a `text` field beside it, unless the user has named only the text."""
    if isinstance(record, str):
        return [record]
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with fields, not {type(record).__name__}")
    if not is_header(record, columns):
        raise ValueError(
            f"the fields found are {list_names(record)}; {columns.expectation(EXPECTED)}"
        )
    names = find_fields(record, columns)
    if columns.text and "text" in names and not (columns.question or columns.answer):
        names = {"text": names["text"]}
    fields = read_fields(record, names)
    if fields.get("messages") and not (columns.answer and "response" in fields):
        return [read_chat(_opening(fields, "system") + as_list(fields["messages"], "messages"))]
    is_exchange = _is_exchange(fields.keys())
    if is_exchange and (turns := _last_turns(fields)):
        return [read_chat(_opening(fields, "system") + turn) for turn in turns]
    if fields.get("history"):
        unknown = [name for name in record if name not in names.values()]
        _check_history_is_whole(fields, unknown, names)
        # This is the layout of SAI's author, whose instruction is the system text.
        return [read_chat(_opening(fields, "instruction" if "instruction" in fields else "system"))]
    if is_exchange and is_blank(fields.get("text")):
        return []  # a row that has only a number or a note, or an intent with no patterns
    if "text" not in fields:
        raise ValueError(f"the chat has no messages, and the fields are {list_names(record)}")
    return [_text(fields, "text")]


def _check_history_is_whole(fields: Fields, unknown: list[str], names: dict[str, str]) -> None:
    """In every layout but the author's, `history` lacks the last turn, which other fields hold."""
    turns = as_list(fields["history"], "history")
    is_authors = "instruction" in fields and all(isinstance(turn, dict) for turn in turns)
    halves = [names[role] for role in ("prompt", "input", "response") if fields.get(role)]
    if beside := halves + ([] if is_authors else unknown):
        raise ValueError(
            f"beside `history` stands {list_names(beside)}, which may be the last turn and would "
            f"be lost; remove it, or {NAME_THEM}"
        )


def _opening(fields: Fields, system_field: str) -> Chat:
    """The system text and the earlier turns."""
    system = _text(fields, system_field)
    messages = [] if is_blank(system) else [{"role": "system", "content": system}]
    for turn in as_list(fields.get("history") or [], "history"):
        if isinstance(turn, list) and len(turn) == 2:
            turn = dict(zip(("user", "model"), turn, strict=True))
        if not isinstance(turn, dict):
            raise ValueError("each turn of `history` must hold `user` and `model`")
        is_message = "role" in turn or "from" in turn
        messages += [turn] if is_message else _exchange(_text(turn, "user"), _text(turn, "model"))
    return messages


def _last_turns(fields: Fields) -> list[Chat]:
    """The question and the answer, once for each wording; none if both are blank."""
    prompt, answer = fields.get("prompt"), fields["response"]
    if isinstance(prompt, list) and any(isinstance(item, dict) for item in prompt):
        return [prompt + as_list(answer, "response")]  # both sides are already messages
    # An intent's responses say the same, so the first serves. Other lists may be rival choices.
    if isinstance(answer, list) and (isinstance(prompt, list) or len(answer) == 1):
        answer = answer[0] if answer else None
    if isinstance(prompt, list):
        wordings = [wording for wording in prompt if not is_blank(wording)]
        fields = fields | {"input": None}  # an intent's `context` names a state, and is not asked
    else:
        asked = [fields.get(role) for role in ("instruction", "prompt", "input")]
        wordings = [] if all(map(is_blank, [*asked, answer])) else [prompt]
    turns = []
    for wording in wordings:
        parts = (_text(fields, "instruction"), as_text(wording, "prompt"), _text(fields, "input"))
        question = "\n".join(part.strip() for part in parts if not is_blank(part))
        turns.append(_exchange(question, as_text(answer, "response")))
    return turns


def _exchange(question: str, answer: str) -> Chat:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _text(fields: Fields, name: str) -> str:
    return as_text(fields.get(name), name)
