"""Reading a customer's typing in the words of an FAQ."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from .tokenization_text import normalize

Lexicon = dict[str, dict[str, str]]
Phrase = tuple[str, ...]
Table = Mapping[Phrase, str]

MOST_WORDS = 80  # of one text; the rest is not read
LONGEST_WORD = 24
LONGEST_PHRASE = 5

_WORD = re.compile(rf"[^\W_]{{1,{LONGEST_WORD}}}")
_HELD_KEY = re.compile(r"([^\W\d])\1{2,}")  # as in "khônggg"
_SYLLABLE = re.compile(
    r"(ngh?|[cgknpt]h|tr|gi|qu|[bcdghklmnprstvx])?"
    r"(uye|uya|uyu|ieu|yeu|uo[iu]|oa[ioy]|oeo|uay|a[iouy]|e[ou]|i[aeu]|o[aeio]|u[aeiouy]|ye|[aeiouy])"
    r"(ch|ng|nh|[cmnpt])?"
)
# Both "hoà" and "hòa" are in use, and so are "thuỷ" and "thủy".
_LATE_TONE = re.compile(r"(o|(?<!q)u)([aey])([\u0300\u0301\u0303\u0309\u0323])$")


def question_key(text: str) -> str:
    """What two questions share if they differ only in letter case, spacing or final punctuation."""
    key = " ".join(normalize(text).split())
    return key.rstrip(" ?!.…") or key


def split_words(text: str) -> list[str]:
    return [_standard(word) for word in _WORD.findall(normalize(text))]


@lru_cache(maxsize=65_536)
def _standard(word: str) -> str:
    letters = unicodedata.normalize("NFD", _HELD_KEY.sub(r"\1", word))
    return unicodedata.normalize("NFC", _LATE_TONE.sub(r"\1\3\2", letters))


def strip_accents(text: str) -> str:
    letters = unicodedata.normalize("NFD", text).replace("đ", "d").replace("Đ", "D")
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", letters))


bare = lru_cache(maxsize=65_536)(strip_accents)  # for single words


def _accents(word: str) -> set[str]:
    return set(unicodedata.normalize("NFD", word)) - set(bare(word))


def split_phrases(words: Sequence[str], table: Table) -> Iterator[Phrase]:
    """From left to right, the longest phrase that is in the table, or else a single word."""
    start = 0
    while start < len(words):
        phrases = (tuple(words[start : start + size]) for size in range(LONGEST_PHRASE, 1, -1))
        phrase = next((phrase for phrase in phrases if phrase in table), (words[start],))
        yield phrase
        start += len(phrase)


def find_terms(words: Sequence[str], table: Table) -> list[str]:
    """What spelt words are about: fillers are dropped, and phrases become the table's terms."""
    phrases = split_phrases(words, table)
    return [term for phrase in phrases for term in table.get(phrase, phrase[0]).split()]


class Reader:
    """It knows the words of one FAQ, and a lexicon of three tables.

    `abbreviations` spells out single words. `synonyms` gives a phrase the term that it shares with
    those of the same meaning, or "" if it is a filler. `topics` does so for looser groups.
    """

    def __init__(self, questions: Sequence[str], answers: Sequence[str], lexicon: Lexicon) -> None:
        self.synonyms = _by_words(lexicon["synonyms"])
        self.topics = self.synonyms | _by_words(lexicon["topics"])
        asked = [split_words(text)[:MOST_WORDS] for text in questions]
        told = [split_words(text)[:MOST_WORDS] for text in answers]
        texts = [*asked, *asked, *told, *self.topics]  # questions count double
        self._counts = Counter(word for words in texts for word in words)
        self._pairs = Counter(pair for words in texts for pair in pairwise(words))
        self._spellings: dict[str, list[str]] = defaultdict(list)
        self._by_deletion: dict[str, list[str]] = defaultdict(list)
        for word in self._counts:
            self._spellings[bare(word)].append(word)
            for shorter in _deletions(bare(word)):
                self._by_deletion[shorter].append(word)
        self._abbreviations = self._initials([*asked, *asked, *told]) | {
            short: full.split()
            for short, full in lexicon["abbreviations"].items()
            if not (short in self._counts and _SYLLABLE.fullmatch(bare(short)))
        }

    def spell(self, text: str) -> list[str]:
        """The words of `text`, spelt out, with the accents that the FAQ gives them."""
        typed = split_words(text)[:MOST_WORDS]
        has_accents = sum(word != bare(word) for word in typed) > 0.6 * len(typed)
        words = [full for word in typed for full in self._abbreviations.get(word, [word])]
        options = [[], *(self._readings(word, has_accents) for word in words), []]
        return [self._choose(*options[place : place + 3]) for place in range(len(words))]

    def _readings(self, word: str, has_accents: bool) -> list[str]:
        """The word itself, and then the known words for which it may have been typed."""
        known = self._spellings.get(bare(word), [])
        if known or _is_syllable(word) or not word.isalpha():
            return [word, *(w for w in known if not has_accents and _accents(word) < _accents(w))]
        # No Vietnamese word is spelt so, which makes it a slip or a foreign word.
        near = (self._by_deletion.get(shorter, []) for shorter in _deletions(bare(word)))
        return [word, *dict.fromkeys(other for group in near for other in group)]

    def _choose(self, before: list[str], readings: list[str], after: list[str]) -> str:
        """The reading that the FAQ most often has beside these neighbours."""
        typed = readings[0]

        def likelihood(word: str) -> tuple[int, bool, int, int]:
            left = sum(self._pairs[other, word] for other in before)
            right = sum(self._pairs[word, other] for other in after)
            # With no neighbour to go by, an accented word stands, and so does a short foreign one.
            stands = typed != bare(typed) if _is_syllable(typed) else len(typed) < 5
            return (
                bool(left) + bool(right),
                word == typed and stands,
                left + right,
                self._counts[word],
            )

        return max(readings, key=likelihood)

    def _initials(self, texts: Iterable[list[str]]) -> dict[str, list[str]]:
        """The FAQ's commonest phrase for each run of initials that is not itself a word."""
        phrases = Counter(
            tuple(words[start : start + size])
            for words in texts
            for size in range(2, LONGEST_PHRASE)
            for start in range(len(words) - size + 1)
        )
        initials: dict[str, list[str]] = {}
        for phrase, _ in phrases.most_common():
            short = "".join(word[0] for word in phrase)
            edges = (self.synonyms.get(phrase[:1]), self.synonyms.get(phrase[-1:]))
            is_word = _is_syllable(short) or bare(short) in self._spellings
            if short.isalpha() and not is_word and "" not in edges:
                initials.setdefault(short, list(phrase))
                initials.setdefault(bare(short), list(phrase))
        return initials


@lru_cache(maxsize=65_536)
def _is_syllable(word: str) -> bool:
    return bool(_SYLLABLE.fullmatch(bare(word)))


def _deletions(word: str) -> Iterator[str]:
    """Two words that are one slip apart have one of these in common."""
    yield word
    for place in range(len(word)):
        yield word[:place] + word[place + 1 :]


def _by_words(table: Mapping[str, str]) -> dict[Phrase, str]:
    return {tuple(split_words(phrase)): term for phrase, term in table.items()}
