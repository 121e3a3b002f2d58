"""From users' files to the rows of an FAQ."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..faq import Row
from ..faq_spelling import question_key
from ..files.fields import Columns
from ..tokenization_text import BLANKS, compose
from ..training.sources import read_examples

MOST_ANSWERS = 10_000
MOST_WORDINGS = 50_000
LONGEST_QUESTION = 2_000
LONGEST_ANSWER = 20_000

type Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class Exchange:
    where: str  # the file and the line
    question: str
    answer: str  # empty if the bot should decline


def locations_of(data: Data) -> list[str]:
    return [os.fspath(each) for each in ([data] if isinstance(data, str | os.PathLike) else data)]


def read_exchanges(data: Data, columns: Columns, empty_answers: bool = False) -> Iterator[Exchange]:
    """Every question with its answer. A longer chat gives each of its turns."""
    for location in locations_of(data):
        for example in read_examples(location, columns, empty_answers):
            if example.is_empty:
                continue
            if isinstance(example.content, str):
                raise ValueError(
                    f"{example.where}: this is a document, and a bot needs questions with their "
                    "answers, such as a table with the columns `question` and `answer`"
                )
            for asked, told in pairwise(example.content):
                if (asked["role"], told["role"]) == ("user", "assistant"):
                    question = " ".join(compose(asked["content"]).strip(BLANKS).split())
                    yield Exchange(example.where, question, compose(told["content"]).strip(BLANKS))


def distinct_exchanges(exchanges: Iterable[Exchange]) -> list[Exchange]:
    """Each question once. One that has two different answers is an error."""
    seen: dict[str, Exchange] = {}
    for each in exchanges:
        for name, text, most in (
            ("question", each.question, LONGEST_QUESTION),
            ("answer", each.answer, LONGEST_ANSWER),
        ):
            if len(text) > most:
                raise ValueError(
                    f"{each.where}: the {name} has {len(text):,} characters; the limit is {most:,}"
                )
        first = seen.setdefault(question_key(each.question), each)
        if first.answer != each.answer:
            raise ValueError(
                f'the question "{each.question:.100}" has two different answers, in {first.where} '
                f"and in {each.where}; keep one, or reword a question"
            )
        if len(seen) > MOST_WORDINGS:
            raise ValueError(f"{each.where}: a bot learns at most {MOST_WORDINGS:,} questions")
    if not seen:
        raise ValueError("the data holds no question that is followed by an answer")
    return list(seen.values())


def group_rows(exchanges: Iterable[Exchange]) -> list[Row]:
    """Questions that have the same answer become the wordings of one row."""
    wordings: dict[str, list[str]] = {}
    for each in exchanges:
        wordings.setdefault(each.answer, []).append(each.question)
    if len(wordings) > MOST_ANSWERS:
        raise ValueError(
            f"the data has {len(wordings):,} different answers, and a bot learns at most "
            f"{MOST_ANSWERS:,}; `sai finetune` is the tool for open-ended data"
        )
    return [Row(tuple(questions), answer) for answer, questions in wordings.items()]
