"""From a text to the terms by which a bot compares it with others."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .faq import FAQ
from .faq_spelling import Speller, bare, first_words, has_accents, split_words

LONGEST_PHRASE = 5

type Phrase = tuple[str, ...]


@dataclass(frozen=True)
class Meaning:
    words: list[str]  # as the FAQ spells them
    # The phrases that are not fillers, each with its names: itself, its synonym and its topics.
    phrases: list[tuple[Phrase, frozenset[str]]]
    terms: set[str]  # those names, and all the words: what another text's phrases are sought in

    @property
    def numbers(self) -> set[str]:
        """Its words that have a digit, such as "15" and "s24"."""
        return {word for word in self.words if any(map(str.isdigit, word))}

    @property
    def literal(self) -> set[str]:
        """Its words and pairs of words, fillers included, without accents."""
        plain = [bare(word) for word in self.words]
        return {*plain, *map(" ".join, pairwise(plain))}


class Reader:
    """It reads with the three tables of the FAQ's lexicon.

    `abbreviations` spells out single words. `synonyms` gives a phrase the name that it shares with
    those of the same meaning: "" for a filler, and one that starts with "?" for a question word.
    `topics` gives it the names of looser groups, separated by spaces.
    """

    def __init__(self, faq: FAQ) -> None:
        self.synonyms = _by_words(faq.lexicon["synonyms"])
        self.topics = self.synonyms | _by_words(faq.lexicon["topics"])
        asked = [first_words(text) for row in faq.rows for text in row.questions]
        told = [first_words(row.answer) for row in faq.rows]
        texts = [*asked, *asked, *told]  # a question's words are the likelier ones in a question
        self._speller = Speller(texts, self.topics, faq.lexicon["abbreviations"])
        self._has_accents = has_accents([word for words in asked for word in words], 0.3)

    def read(self, text: str) -> Meaning:
        """A customer's question. The accents that it has must match, since "dứa" is not "dừa"."""
        certain = set(first_words(text)) if self._has_accents else ()
        return self._meaning(self._speller.spell(text), certain)

    def read_taught(self, text: str) -> Meaning:
        return self._meaning(self._speller.spell(text), ())

    def _meaning(self, words: list[str], certain: Container[str]) -> Meaning:
        """A word that is not `certain` also goes by its form without accents."""
        forms = {word: word if word in certain else bare(word) for word in words}
        phrases = [*split_phrases(words, self.topics)]
        # A greeting has nothing but fillers, and then they count.
        phrases = [phrase for phrase in phrases if self.topics.get(phrase) != ""] or phrases
        named = []
        for phrase in phrases:
            spellings = "_".join(phrase), "_".join(forms[word] for word in phrase)
            groups = f"{self.synonyms.get(phrase, '')} {self.topics.get(phrase, '')}".split()
            named.append((phrase, frozenset([*spellings, *groups])))
        terms = {*words, *forms.values()}.union(*(names for _, names in named))
        return Meaning(words, named, terms)


def split_phrases(words: Sequence[str], table: Container[Phrase]) -> Iterator[Phrase]:
    """From left to right, the longest phrase that is in the table, or else a single word."""
    start = 0
    while start < len(words):
        phrases = (tuple(words[start : start + size]) for size in range(LONGEST_PHRASE, 1, -1))
        phrase = next((phrase for phrase in phrases if phrase in table), (words[start],))
        yield phrase
        start += len(phrase)


def _by_words(table: Mapping[str, str]) -> dict[Phrase, str]:
    return {tuple(split_words(phrase)): name for phrase, name in table.items()}
