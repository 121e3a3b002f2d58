"""The word lists beside this file, as the tables that a bot stores."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..faq import FAQ, Lexicon
from ..faq_meaning import Phrase, Reader


def read_lexicon() -> Lexicon:
    fillers = {phrase: "" for group in _groups("fillers") for phrase in group}
    synonyms = {
        phrase: group[0].replace(" ", "_")
        for group in _groups("synonyms")
        for phrase in group
        if not phrase.startswith("?")
    }
    topics: dict[str, list[str]] = defaultdict(list)
    for number, group in enumerate(_groups("topics")):
        for phrase in group:
            topics[phrase].append(f"#{number}")
    abbreviations = {short: full for full, *shorts in _groups("abbreviations") for short in shorts}
    return {
        "abbreviations": abbreviations,
        "synonyms": fillers | synonyms,
        "topics": {phrase: " ".join(numbers) for phrase, numbers in topics.items()},
    }


def keep_rows_apart(faq: FAQ) -> Lexicon:
    """The FAQ's lexicon, without the phrases that would make two of its rows mean the same.

    "Opens" and "closes" are one topic, unless this FAQ has a row for each.
    """
    reader = Reader(faq)
    alike: dict[frozenset[str], dict[int, set[Phrase]]] = defaultdict(dict)
    for number, row in enumerate(faq.rows):
        for meaning in map(reader.read_taught, row.questions):
            phrases = {phrase: reader.topics.get(phrase, "") for phrase, _ in meaning.phrases}
            gist = frozenset(name or phrase[0] for phrase, name in phrases.items())
            # Question words stay, because the FAQ's other rows need them.
            alike[gist][number] = {p for p, name in phrases.items() if name and name[0] != "?"}
    telling = {
        " ".join(phrase)
        for rows in alike.values()
        for phrase in set.union(*rows.values()) - set.intersection(*rows.values())
    }
    return faq.lexicon | {
        table: {
            phrase: name for phrase, name in faq.lexicon[table].items() if phrase not in telling
        }
        for table in ("synonyms", "topics")
    }


def _groups(name: str) -> Iterator[list[str]]:
    """The phrases of each line of a list. A line with bars gives a group for each bar."""
    for line in Path(__file__).with_name(f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            general, *kinds = (part.replace(":", ",").split(", ") for part in line.split(" | "))
            yield from (general + kind for kind in kinds or [[]])
