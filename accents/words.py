"""A line's prose as a row of words and punctuation marks."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..tokenization_text import compose, normalize
from .markup import Span, is_address

CONTEXT_CHARACTERS = 32  # of anything longer, such as an address, the model sees only the start

_SPACE = r"\s\ufeff\u200b"  # a BOM or a zero-width space counts as one
# A stretch that may be an address. A comma ends it, unless it is a URL.
_CHUNK = re.compile(rf"[^{_SPACE},;|]*(?:://|www\.)[^{_SPACE}]*|[^{_SPACE},;|]+|[,;|]+")
_PART = re.compile(r"[\w\u0300-\u036f]+|[^\w\u0300-\u036f]+")
_CLOSING = ",.;:!?)…"


class Word(NamedTuple):
    start: int  # in the text
    end: int
    typed: str
    plain: str  # in lower case, with composed accents
    spaced: bool  # whether the model reads a space before it
    may_change: bool
    first: bool  # in its line, or after markup


def find_words(line: str, prose: Iterable[Span], offset: int = 0) -> Iterator[Word]:
    """The model reads the usual spacing around punctuation, whatever was typed."""
    for span in prose:
        end = -1  # of the last part
        for chunk in _CHUNK.finditer(line, *span):
            address = is_address(chunk[0])
            for part in [chunk] if address else _PART.finditer(line, *chunk.span()):
                start, typed = part.start(), part[0][:CONTEXT_CHARACTERS]
                if not (plain := normalize(typed)):
                    continue
                letters = plain.isalpha() and len(plain) == len(compose(typed)) and not address
                spaced = start != end or (letters and line[start - 1] in _CLOSING)
                spaced &= plain[0] not in _CLOSING
                first, end = end < 0, part.end()
                yield Word(offset + start, offset + end, typed, plain, spaced, letters, first)
