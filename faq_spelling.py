"""From a customer's typing to words as an FAQ spells them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from .tokenization_text import compose, normalize

MOST_WORDS = 80  # of one text; the rest is not read
LONGEST_WORD = 24
FILLER_COUNT = 3  # customers use a filler about as often as a word that the FAQ has this often

_WORD = re.compile(rf"[^\W_]{{1,{LONGEST_WORD}}}(?:[+#]{{1,2}}(?!\w))?")  # "S24+" is not "S24"
_HELD_KEY = re.compile(r"([^\W\d])\1{2,}$")  # as in "khônggg"
_NUMERAL = re.compile("[ivx]+")
_LABEL = re.compile(r"(?<=\w )[A-Z]\b")  # as in "hạng B", which is not short for "bạn"
_SYLLABLE = re.compile(
    r"((ngh|gh|k)(?=[eiy])|(ng|c)(?![eiy])|[cknpt]h|tr|gi|qu|[bdghlmnprstvx])?"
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


def first_words(text: str) -> list[str]:
    return split_words(text)[:MOST_WORDS]


@lru_cache(maxsize=65_536)
def _standard(word: str) -> str:
    letters = unicodedata.normalize(
        "NFD", word if _NUMERAL.fullmatch(word) else _HELD_KEY.sub(r"\1", word)
    )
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
        phrases: Mapping[tuple[str, ...], str],  # the lexicon's, with "" for a filler
        abbreviations: Mapping[str, str],
    ) -> None:
        fillers = [phrase for phrase, name in phrases.items() if not name]
        self._fillers = {phrase[0] for phrase in fillers if len(phrase) == 1}
        self._in_fillers = {word for phrase in fillers for word in phrase}
        # A word that only the lexicon has is known, but it is the least likely reading.
        self._counts = Counter(dict.fromkeys((word for phrase in phrases for word in phrase), 0))
        self._counts.update(word for words in texts for word in words)
        self._counts.update(dict.fromkeys(sorted(self._fillers), FILLER_COUNT))
        self._pairs = Counter(pair for words in (*texts, *phrases) for pair in pairwise(words))
        self._spellings: dict[str, list[str]] = defaultdict(list)
        self._by_deletion: dict[str, list[str]] = defaultdict(list)
        for word in self._counts:
            self._spellings[bare(word)].append(word)
            for shorter in _deletions(bare(word)):
                self._by_deletion[shorter].append(word)
        self._abbreviations = self._initials(texts) | {
            short: full.split()
            for short, full in abbreviations.items()
            if not (len(short) > 1 and short in self._counts and _is_syllable(short))
        }

    def spell(self, text: str) -> list[str]:
        """The words with abbreviations spelt out, slips mended and the FAQ's accents put back."""
        typed = first_words(text)
        accented = has_accents(typed, 0.6)
        labels = set() if text.isupper() else {*map(str.lower, _LABEL.findall(compose(text)))}
        options: list[list[str]] = [[]]  # the readings of each word, with none beyond the ends
        for word in typed:
            follows = any((before, word) in self._pairs for before in options[-1])
            if word in labels or (len(word) == 1 and word in self._abbreviations and follows):
                options.append([word])
            else:
                words = self._abbreviations.get(word, [word])
                options += [self._readings(each, accented) for each in words]
        options.append([])
        return [self._choose(*options[place : place + 3]) for place in range(len(options) - 2)]

    def _readings(self, word: str, accented: bool) -> list[str]:
        """The word itself, and then the known words for which it may have been typed."""
        if accented and word in self._counts:
            return [word]
        known = self._spellings.get(bare(word), [])
        if known or _is_syllable(word) or not word.isalpha():
            return [word, *(other for other in known if _accents(word) < _accents(other))]
        # No Vietnamese word is spelt so, which makes it a slip or a foreign word.
        near = (self._by_deletion.get(shorter, []) for shorter in _deletions(bare(word)))
        return [word, *dict.fromkeys(other for group in near for other in group)]

    def _choose(self, before: list[str], readings: list[str], after: list[str]) -> str:
        """The reading that the FAQ most often has beside these neighbours."""
        typed = readings[0]
        if len(readings) == 1:
            return typed

        # With no neighbour to go by, an accented word stands, and so does a short foreign one.
        stands = typed != bare(typed) if _is_syllable(typed) else len(typed) < 5
        merits = {}
        for word in readings:
            left = sum(self._pairs.get((other, word), 0) for other in before)
            right = sum(self._pairs.get((word, other), 0) for other in after)
            neighbours = bool(left) + bool(right)
            merits[word] = neighbours, stands and word == typed, left + right, self._counts[word]
        best = max(merits, key=merits.__getitem__)
        # If the FAQ has both "giá dứa" and "giá dừa", then "gia dua" must stay in doubt.
        rivals = [
            word
            for word, (neighbours, _, _, count) in merits.items()
            if neighbours == merits[best][0] > 0 and count and word not in self._in_fillers
        ]
        return typed if best in rivals and len(rivals) > 1 else best

    def _initials(self, texts: Iterable[Sequence[str]]) -> dict[str, list[str]]:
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
                and self._fillers.isdisjoint([phrase[0], phrase[-1]])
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
