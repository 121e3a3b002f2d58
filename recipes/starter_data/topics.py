"""The topics that the starter is taught, and the titles that it must decline."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from sentencepiece import SentencePieceProcessor

from sai import STARTER

from .noise import bare, respell
from .reading import read_records, written, written_table

LONGEST_ANSWER = 64  # tokens
PRONOUNS = {"bạn", "tôi", "mình", "em", "cậu", "mày", "bot", "sai"}  # "Bạn là ai?" is small talk

BROKEN = re.compile(r"[,;:] ?[,;:.]| [,;:.]|[()\[\]{}|=<>]|\"\"|\b(là|và|của|hay|hoặc|như|gồm)[.,]")
SECOND_SENTENCE = re.compile(r"(?<=\w\w\w)\. ?[A-ZĐ](?=\w)")
CLAUSE_END = re.compile(r"[,;] | (và (là|cũng|đồng thời|được|có)|cũng như|trước khi|nhằm) ")
# A "là" after these words gives another name for the topic, and does not yet say what it is.
NAMING = re.compile(
    r"\b((gọi|tên|viết|hiệu|tự|dịch|âm|nghĩa|danh|tiếng|tắt)( \w+){0,2}|hay|hoặc|tức) *$"
)
KIND_OF_PLACE = re.compile(r" là (?:một )?(tỉnh|thành phố|huyện|quận|thị xã|quốc gia)\b")

PIECES = SentencePieceProcessor(model_file=str(STARTER / "tokenizer.model"))


@dataclass(frozen=True)
class Topic:
    names: list[str]  # in lower case, the title first
    sentence: str


def survives_ban(answer: str) -> bool:
    """Whether the default search can write it: no 3-gram of tokens repeats, digits aside."""
    pieces = PIECES.encode(f"model\n{answer.lower()}", out_type=str)[2:]
    grams = [pieces[start : start + 3] for start in range(len(pieces) - 2)]
    banned = [tuple(gram) for gram in grams if not any(piece.isdigit() for piece in gram)]
    return len(pieces) <= LONGEST_ANSWER and len(set(banned)) == len(banned)


def defines(title: str, sentence: str) -> bool:
    """Whether the sentence gets as far as saying what its topic is."""
    *before, _ = sentence.lower().replace(title.lower(), "", 1).split(" là ")
    return " là một " in sentence or not all(map(NAMING.search, before))


def cuts(title: str, sentence: str) -> Iterator[str]:
    """The sentence with ever fewer clauses at its end, and then without its other names too."""
    sentence = SECOND_SENTENCE.split(sentence)[0].removesuffix(".")
    versions = [sentence]
    if other_names := re.match(rf"({re.escape(title)})(,| hay | hoặc ).*?[,;] là ", sentence, re.I):
        versions.append(f"{other_names[1]} là {sentence[other_names.end() :]}")
    for version in versions:
        ends = [match.start() for match in CLAUSE_END.finditer(version)]
        yield from (f"{version[:end]}." for end in [len(version), *reversed(ends)])


def usable_sentence(title: str, sentence: str) -> str | None:
    for cut in cuts(title, sentence):
        whole = not BROKEN.search(cut) and cut.count('"') % 2 == 0
        if whole and defines(title, cut) and survives_ban(cut):
            return cut
    return None


def taught_topics(sources: Path, from_wikipedia: int) -> list[Topic]:
    """The model-written topics, then Wikipedia's with the most mentioned first."""
    sentences = {title: sentence for title, (sentence,) in written_table("topics.txt").items()}
    aliases = written_table("aliases.txt")
    left_out = {title.lower() for title in (*sentences, *written("held_out_articles.txt"))}
    left_out |= PRONOUNS | {name.lower() for names in aliases.values() for name in names}
    wanted = len(sentences) + from_wikipedia
    for record in read_records(sources / "topics.jsonl.gz"):
        title = record["title"]
        if title.lower() in left_out or (len(sentences) >= wanted and title not in aliases):
            continue
        if sentence := usable_sentence(title, record["sentence"]):
            sentences[title] = sentence
            left_out.add(title.lower())

    topics = []
    for title, sentence in sentences.items():
        names = [name.lower() for name in (title, *aliases.get(title, ()))]
        others = [respell(names[0])]
        if (kind := KIND_OF_PLACE.search(sentence)) and not names[0].startswith(kind[1]):
            others.append(f"{kind[1].replace('quốc gia', 'nước')} {names[0]}")
        topics.append(Topic(names + [name for name in others if name not in left_out], sentence))
        left_out.update(others)
    return topics


class Titles:
    """Which names are taught, and which of them a name without accents stands for."""

    def __init__(self, topics: list[Topic]) -> None:
        names = [name for topic in topics for name in topic.names]
        self._meant = {bare(name): topic for topic in reversed(topics) for name in topic.names}
        self._meant |= {name: topic for topic in topics for name in topic.names}
        self._taught = {*self._meant, *map(respell, names), *PRONOUNS}

    def without_accents(self, name: str) -> str:
        """The bare name, unless that would ask about another topic."""
        plain = bare(name)
        return plain if self._meant.get(plain) is self._meant.get(name) else name

    def untaught(self, names: Iterable[str]) -> list[str]:
        return sorted({name.lower() for name in names} - self._taught - {""})


def near_misses(topics: list[Topic], random: Random) -> Iterator[str]:
    """Taught titles with a word changed, added or dropped, so that a likeness is not enough."""
    titles = [topic.names[0].split() for topic in topics]
    for words in titles * 3:
        other = random.choice(titles)
        at = random.randrange(len(words))
        changed = [*words[:at], other[min(at, len(other) - 1)], *words[at + 1 :]]
        yield " ".join(random.choice([changed, [*words[:-1], other[-1]], [*words, *other[-2:]]]))
        if len(words) > 2 and random.random() < 0.2:
            yield " ".join(words[:-1])
        if random.random() < 0.1:
            yield " ".join([*other[:2], *words])


def proper_names(paragraphs: Iterable[str]) -> Iterator[str]:
    """Every run of up to five capitalised words that does not begin a sentence."""
    for paragraph in paragraphs:
        for clause in re.split(r"[^\w ]+", paragraph):
            runs = itertools.groupby(clause.split(), str.istitle)
            for capitalised, run in itertools.islice(runs, 1, None):
                if capitalised and len(words := list(run)) <= 5:
                    yield " ".join(words)


def phrases(lines: Iterable[str], random: Random) -> Iterator[str]:
    """One to three words from each line, since people also ask about ordinary things."""
    for line in lines:
        if words := re.findall(r"\w+", line):
            start = random.randrange(len(words))
            yield " ".join(words[start : start + random.choice([1, 2, 2, 2, 3])])
