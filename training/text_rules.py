"""The ways in which training prepares text for the tokenizer."""

import re

from ..tokenization_text import TextRules, compose, fold_case, visible_text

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
    words = parts[1::2]
    shouted = [word.isupper() and not word.isascii() for word in words]
    for index, word in enumerate(words):
        in_heading = any(shouted[max(0, index - 2) : index + 3])
        if not word.islower() and not _is_code(word, in_heading):
            parts[2 * index + 1] = fold_case(word)
    return "".join(parts)


def _is_code(word: str, in_heading: bool) -> bool:
    """FREESHIP is a code anywhere. TIN may be one too, but not in a heading such as TIN MỚI."""
    if _CODE.search(word):
        return True
    return any(
        _ABBREVIATION.fullmatch(letters) and not (in_heading and _SYLLABLE.fullmatch(letters))
        for letters in _LETTERS.findall(word)
    )


KEEP_CODES = TextRules("keep codes", learned=normalize_prose)
# A run whose training state has format 1 began with these rules, and keeps them to its end.
FORMAT_1 = TextRules("format 1", context=fold_case, learned=fold_case, blanks=None, weights=False)
