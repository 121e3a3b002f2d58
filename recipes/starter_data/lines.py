"""Short documents of one line each, as `sai accents` reads a message, a name or an address."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from .names import People
from .noise import shorten
from .reading import TEXTS, expand, read_records, written

NAME_MARKER = "Tên: "  # `sai accents` opens a line of capitalised words with it
AROUND_A_NAME = expand(
    "[Họ và tên:|Người nhận:|Người gửi:|Khách hàng:|Chủ tài khoản:|Học sinh|Bệnh nhân|"
    "Tôi tên là|Em tên là|Mình là|Kính gửi|Liên hệ|Bác sĩ|Giáo viên:]"
)
BEFORE_AN_ADDRESS = expand("[Địa chỉ:|Đ/c:|Giao đến|Gửi về|Nhà mình ở|Thường trú:|Trụ sở tại]")
FOREIGN_NAME = re.compile(r"\b(Tom|Mary|John)\b")
FIRST_PERSON = re.compile(r"(?<![Cc]húng )\b[Tt]ôi\b")


def public_lines(sources: Path) -> list[str]:
    """Sentences that people wrote. Of the intents, only the training split's text is taken."""
    lines = []
    for name in ("tatoeba_sentences", "wiktionary_examples", "questions"):
        lines += [record["text"] for record in read_records(sources / f"everyday/{name}.jsonl.gz")]
    for name in ("massive_vi.jsonl.gz", "home_assistant_vi.jsonl"):
        records = read_records(sources / "intents" / name)
        lines += [record["text"] for record in records if record["split"] == "train"]
    return lines


def written_lines() -> list[str]:
    files = sorted((TEXTS / "everyday").glob("*.txt"))
    return [line for file in files for line in written(f"everyday/{file.name}")]


def vary(line: str, people: People, random: Random) -> str:
    """The line with other people in it, and often with less punctuation, as in a message."""
    line = FOREIGN_NAME.sub(lambda _: people.given_name(), line)
    if random.random() < 0.35:
        line = FIRST_PERSON.sub(random.choice(["mình", "mình", "em", "em", "anh", "tớ"]), line)
    if random.random() < 0.2:
        line = line.replace(", ", " ")
    if random.random() < 0.08:
        line = shorten(line, random, 0.5)
    return line.rstrip(".?!") if random.random() < 0.5 else line


def name_lines(people: People, others: Sequence[str], count: int) -> Iterator[str]:
    """`count` people, and a third as many other proper names."""
    random = people.random
    for _ in range(count):
        opening = random.choice([NAME_MARKER] * 6 + [""] * 3 + [f"{random.choice(AROUND_A_NAME)} "])
        yield opening + people.full_name()
    for name in random.sample(others, min(count // 3, len(others))):
        yield NAME_MARKER + name


def address_line(address: str, random: Random) -> str:
    return f"{random.choice(BEFORE_AN_ADDRESS)} {address}" if random.random() < 0.1 else address


def later_sentences(paragraphs: Sequence[str]) -> Iterator[str]:
    """Sentences from the middle of a text, so that a title is not all that may open a document."""
    for paragraph in paragraphs:
        yield from re.split(r"(?<=\w\w\.) (?=[A-ZĐ])", paragraph)[1:]
