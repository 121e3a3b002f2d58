"""Reading the public sources, and the model-written files in texts/."""

import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sai.files.text import read_json_lines

TEXTS = Path(__file__).parent / "texts"
CHOICE = re.compile(r"\[([^\]]*)\]")
# The templates of sft/wikipedia_template_qa, around an article's title.
TITLE_QUESTION = re.compile(r"(?:.*? về (.+)\.|Bạn biết gì về (.+)\?|(.+) (?:là gì|là ai|ở đâu)\?)")

Wording = list[str]  # every way to make the choices in one line of a file


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    return (record for _, record in read_json_lines(path))


def read_articles(sources: Path) -> dict[str, str]:
    """The first paragraph of Wikipedia's articles by title, without the held-out ones."""
    articles = {}
    for record in read_records(sources / "sft/wikipedia_template_qa.jsonl.gz"):
        question, answer = (message["content"] for message in record["messages"])
        if match := TITLE_QUESTION.fullmatch(question):
            articles[match[match.lastindex or 0]] = answer
    for title in written("held_out_articles.txt"):
        articles.pop(title, None)
    return articles


def written(name: str) -> list[str]:
    """The lines of a file in texts/, without its comments and empty lines."""
    return [line for block in written_blocks(name) for line in block]


def written_blocks(name: str) -> list[list[str]]:
    """The same, in the groups that empty lines separate."""
    blocks = (TEXTS / name).read_text(encoding="utf-8").split("\n\n")
    return [[line for line in block.splitlines() if line[:1] not in "#"] for block in blocks]


def written_table(name: str) -> dict[str, list[str]]:
    """Lines of the form `key | value | value`."""
    rows = (line.split(" | ") for line in written(name))
    return {key: values for key, *values in rows}


def expand(line: str) -> Wording:
    """`a [b|c]` gives `a b` and `a c`."""
    parts = [part.split("|") for part in CHOICE.split(line)]
    return [" ".join("".join(chosen).split()) for chosen in itertools.product(*parts)]


def is_held_out(key: str, one_in: int) -> bool:
    """A hash decides, so that adding a text never moves another between training and tests."""
    return zlib.crc32(key.encode()) % one_in == 0


def wordings(name: str, held_out: bool) -> list[Wording]:
    """The four fifths of a file's lines that are for training, or the fifth that is for tests."""
    return [expand(line) for line in written(name) if is_held_out(line, 5) == held_out]
