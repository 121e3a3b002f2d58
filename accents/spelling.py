"""Which accents a Vietnamese syllable may carry, and where."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

GRAVE, ACUTE, HOOK, TILDE, DOT = TONES = "\u0300\u0301\u0309\u0303\u0323"
SHAPES = "\u0302\u0306\u031b"  # of â, ă and ơ

ONSETS = "b c ch d đ g gh gi h k kh l m n ng ngh nh p ph qu r s t th tr v x"
# The vowels of a rhyme, the last of which takes the tone, and what may follow them. "-" is nothing.
ENDINGS = {
    "a": "- c ch i m n ng nh o p t u y",
    "ă": "c k m n ng p t",
    "â": "c m n ng p t u y",
    "e": "- c m n ng o p t",
    "ê": "- ch m n ng nh p t u",
    "i": "- a ch m n nh p t u",
    "o": "- c i m n ng p t",
    "ô": "- c i m n ng p t",
    "ơ": "- i m n p t",
    "u": "- a c i m n ng p t",
    "ư": "- a c i m n ng t u",
    "y": "-",
    "iê": "c m n ng p t u",
    "oa": "- c ch i m n ng nh o p t y",
    "oă": "c m n ng p t",
    "oe": "- n o t",
    "oo": "c ng",
    "uâ": "n ng t y",
    "uê": "- ch nh",
    "uô": "c i m n ng t",
    "uơ": "-",
    "uy": "- a ch n nh p t u",
    "uyê": "n t",
    "ươ": "c i m n ng p t u",
    "yê": "m n ng t u",
}
EITHER_VOWEL = ("oa", "oe", "uy")  # with nothing after them: hòa and hoà are both in use

# Before front vowels come k, gh and ngh. In gì and giếng, gi shares its i; in già and giũ, not.
_MISSPELT = re.compile("(c|ng) [eêiy]|g [eê]|gi i|g i[au]$")
_ACCENTS = re.compile(f"[{TONES}{SHAPES}]")


def strip_accents(text: str) -> str:
    """The text as it is typed with no tones, no â, ă, ê, ô, ơ or ư, and no đ."""
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare).replace("đ", "d").replace("Đ", "D")


def completions(typed: str, forms: Iterable[str]) -> list[str]:
    """The forms of a word that add accents to those that were typed: đoi may become đôi or đợi."""
    marks = _marks(typed)
    return [form for form in forms if marks < _marks(form)]


def _marks(word: str) -> set[tuple[int, str]]:
    """Every accent of a word in lower case, with the index of its letter."""
    letters = (unicodedata.normalize("NFD", letter).replace("đ", "d-") for letter in word)
    return {(index, mark) for index, letter in enumerate(letters) for mark in letter[1:]}


@cache
def syllables() -> dict[str, list[str]]:
    """Every well-formed syllable in lower case, under its spelling without accents."""
    forms: dict[str, set[str]] = {}
    for onset in ("", *ONSETS.split()):
        for vowels, endings in ENDINGS.items():
            for ending in endings.replace("-", "").split(" "):
                written = _spellings(onset, vowels, ending)
                if written:
                    forms.setdefault(strip_accents(written[0]), set()).update(written)
    return {bare: sorted(written) for bare, written in forms.items()}


def _spellings(onset: str, vowels: str, ending: str) -> list[str]:
    if onset == "qu" and vowels[0] == "u":  # the two share their u: quýt, quốc
        vowels = vowels[1:]
    if not vowels or _MISSPELT.match(f"{onset} {vowels}{ending}"):
        return []
    checked = ending in ("c", "ch", "k", "p", "t")
    tones = (ACUTE, DOT) if checked else ("", *TONES)
    written = [onset + vowels + tone + ending for tone in tones]
    if vowels in EITHER_VOWEL and not ending:
        written += [onset + vowels[0] + tone + vowels[1] for tone in TONES]
    return [unicodedata.normalize("NFC", each) for each in written]
