"""The ways in which training prepares text for the tokenizer."""

import re

from ..tokenization_text import PLAIN, TextRules, compose, fold_case, visible_text

_WORD = re.compile(r"(\S+)")
_CODE = re.compile(
    r"://|www\.|[A-Za-z0-9]\.[a-z]{2,}\b|@\w"  # a link or an e-mail address
    r"|[A-Za-zĐ][-_/]?\d|\d[-_/]?[A-ZĐ]"  # letters with digits: SALE20, HN-01, 15/NĐ-CP
    r"|[a-z][A-Z]|[A-Za-z]_[A-Za-z]"  # words run together: ChaoBan, Free_Ship
)
_LETTERS = re.compile(r"[^\W\d_]+")
_ABBREVIATION = re.compile("[A-ZĐ]{2,}")
_SYLLABLE = re.compile(
    "(NGH?|[CGKNPT]H|TR|GI|QU|[BCDĐGHKLMNPRSTVX])?[AEIOUY]{1,3}(N[GH]|CH|[CMNPT])?"
)


def normalize_prose(text: str) -> str:
    """As `normalize`, but codes, links and e-mail addresses keep their letter case.

    The vocabulary has no capitals, so SentencePiece spells them with byte pieces.
    """
    parts = _WORD.split(compose(visible_text(text).replace("Ð", "Đ").replace("ð", "đ")))
    words = ["", *parts[1::2], ""]
    parts[1::2] = [
        word if _is_code(word, before.isupper() or after.isupper()) else fold_case(word)
        for before, word, after in zip(words, words[1:], words[2:], strict=False)
    ]
    return "".join(parts)


def _is_code(word: str, among_capitals: bool) -> bool:
    """FREESHIP is a code anywhere. TET is one too, but not in a heading such as QUÀ TET."""
    if word.islower() or _CODE.search(word):
        return True
    return any(
        _ABBREVIATION.fullmatch(letters) and not (among_capitals and _SYLLABLE.fullmatch(letters))
        for letters in _LETTERS.findall(word)
    )


KEEP_CODES = TextRules("keep codes", learned=normalize_prose)
# A run whose training state has format 1 began with these rules, and keeps them to its end.
FORMAT_1 = TextRules("format 1", context=fold_case, learned=fold_case, blanks=None, weights=False)

__all__ = ["FORMAT_1", "KEEP_CODES", "PLAIN", "TextRules"]
