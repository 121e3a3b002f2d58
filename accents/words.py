"""A line's prose as a row of words and punctuation marks."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..tokenization_text import compose, normalize
from .markup import Span, is_address

CONTEXT_CHARACTERS = 32  # of anything longer, such as an address, the model sees only the start

_CHUNK = re.compile(r"[^\s\ufeff\u200b]+")  # a BOM or a zero-width space counts as a space
_PART = re.compile(r"([\w\u0300-\u036f]+)|[^\w\u0300-\u036f]+")
_CLOSING = tuple(",.;:!?)…")


class Word(NamedTuple):
    start: int  # in the text
    typed: str
    plain: str  # in lower case, with composed accents
    spaced: bool  # whether the model reads a space before it
    may_change: bool


def find_words(line: str, prose: Iterable[Span], offset: int = 0) -> Iterator[Word]:
    """The model reads the usual spacing around punctuation, whatever was typed."""
    for span in prose:
        for chunk in _CHUNK.finditer(line, *span):
            if is_address(chunk[0]):
                typed = chunk[0][:CONTEXT_CHARACTERS]
                yield Word(offset + chunk.start(), typed, normalize(typed), True, False)
                continue
            spaced = not chunk[0].startswith(_CLOSING)
            for part in _PART.finditer(line, *chunk.span()):
                typed = part[0][:CONTEXT_CHARACTERS]
                if plain := normalize(typed):
                    letters = plain.isalpha() and len(plain) == len(compose(typed))
                    spaced |= letters and line.endswith(_CLOSING, chunk.start(), part.start())
                    yield Word(offset + part.start(), typed, plain, spaced, letters)
                    spaced = False
