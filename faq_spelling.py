"""From a customer's typing to words as an FAQ spells them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from .tokenization_text import normalize

LONGEST_WORD = 24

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


def has_accents(words: Sequence[str], share: float) -> bool:
    return sum(word != bare(word) for word in words) > share * len(words)


class Speller:
    """It knows the words of one FAQ, and which of them follow each other."""

    def __init__(
        self,
        texts: Sequence[Sequence[str]],
        phrases: Iterable[Sequence[str]],
        fillers: Container[str],
        abbreviations: Mapping[str, str],
    ) -> None:
        known = [*texts, *phrases]
        self._counts = Counter(word for words in known for word in words)
        self._pairs = Counter(pair for words in known for pair in pairwise(words))
        self._spellings: dict[str, list[str]] = defaultdict(list)
        self._by_deletion: dict[str, list[str]] = defaultdict(list)
        for word in self._counts:
            self._spellings[bare(word)].append(word)
            for shorter in _deletions(bare(word)):
                self._by_deletion[shorter].append(word)
        self._abbreviations = self._initials(texts, fillers) | {
            short: full.split()
            for short, full in abbreviations.items()
            if not (short in self._counts and _is_syllable(short))
        }

    def spell(self, typed: Sequence[str]) -> list[str]:
        """The words with abbreviations spelt out, slips mended and the FAQ's accents put back."""
        accented = has_accents(typed, 0.6)
        words = [full for word in typed for full in self._abbreviations.get(word, [word])]
        options = [[], *(self._readings(word, accented) for word in words), []]
        return [self._choose(*options[place : place + 3]) for place in range(len(words))]

    def _readings(self, word: str, accented: bool) -> list[str]:
        """The word itself, and then the known words for which it may have been typed."""
        known = self._spellings.get(bare(word), [])
        if known or _is_syllable(word) or not word.isalpha():
            return [word, *(w for w in known if not accented and _accents(word) < _accents(w))]
        # No Vietnamese word is spelt so, which makes it a slip or a foreign word.
        near = (self._by_deletion.get(shorter, []) for shorter in _deletions(bare(word)))
        return [word, *dict.fromkeys(other for group in near for other in group)]

    def _choose(self, before: list[str], readings: list[str], after: list[str]) -> str:
        """The reading that the FAQ most often has beside these neighbours."""
        typed = readings[0]
        if len(readings) == 1:
            return typed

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

    def _initials(
        self, texts: Iterable[Sequence[str]], fillers: Container[str]
    ) -> dict[str, list[str]]:
        """The FAQ's commonest phrase for each run of initials that is not itself a word."""
        phrases = Counter(
            tuple(words[start : start + size])
            for words in texts
            for size in (2, 3, 4)
            for start in range(len(words) - size + 1)
        )
        initials: dict[str, list[str]] = {}
        for phrase, _ in phrases.most_common():
            short = "".join(word[0] for word in phrase)
            is_word = _is_syllable(short) or bare(short) in self._spellings
            if (
                short.isalpha()
                and not is_word
                and phrase[0] not in fillers
                and phrase[-1] not in fillers
            ):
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
