"""The word lists beside this file, as the tables that a bot stores."""

from collections import defaultdict
from pathlib import Path

from ..faq import Lexicon


def read_lexicon() -> Lexicon:
    fillers = {phrase: "" for line in _lines("fillers") for phrase in line}
    synonyms = {
        phrase: line[0].replace(" ", "_")
        for line in _lines("synonyms")
        for phrase in line
        if not phrase.startswith("?")
    }
    topics: dict[str, list[str]] = defaultdict(list)
    for number, line in enumerate(_lines("topics")):
        for phrase in line:
            topics[phrase].append(f"#{number}")
    return {
        "abbreviations": {short: line[0] for line in _lines("abbreviations") for short in line[1:]},
        "synonyms": fillers | synonyms,
        "topics": {phrase: " ".join(numbers) for phrase, numbers in topics.items()},
    }


def _lines(name: str) -> list[list[str]]:
    """The phrases on each line of a list."""
    lines = Path(__file__).with_name(f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line.replace(":", ",").split(", ") for line in lines if line and line[0] != "#"]
