"""A line as a row of places, each with the ways to write it, as token ids."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from .spelling import strip_accents, syllables

# From a token id to what may follow it, or to the spelling that it completes.
Tree = dict[int, "Tree | str"]

# Of anything longer, such as an address, the model sees only the start.
CONTEXT_CHARACTERS = 32
CONTEXT_TOKENS = 8

_CHUNK = re.compile(r"[^\s\ufeff\u200b]+")  # a BOM or a zero-width space counts as a space
_PART = re.compile(r"[\w\u0300-\u036f]+|[^\w\u0300-\u036f]+")
_ADDRESS = re.compile(
    r"://|@\w|\w\\\w|\b(www\.|mailto:)|^\W?[~.]{0,2}/\w|\w\.[a-z]{2,}(:\d+)?/"
    r"|\w\.(com|net|org|edu|gov|info|biz|io|dev|app|vn|uk|jp|fr|ru|cn|kr)\b",
    re.IGNORECASE,
)


class Choices(NamedTuple):
    tree: Tree
    forms: int


class Place(NamedTuple):
    start: int  # in the text
    choices: Choices


class Reader:
    """Finds places for one tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        if not hasattr(tokenizer, "encode_text"):
            raise ValueError("restoring accents needs a model with a SAI tokenizer")
        self._encode = tokenizer.encode_text
        self._line_break = len(self._encode("\n"))
        self._forms = _loan_words(tokenizer) | syllables()
        self._choices = lru_cache(maxsize=20_000)(self._find_choices)

    def places(self, line: str, offset: int = 0) -> Iterator[Place]:
        for chunk in _CHUNK.finditer(line):
            address = bool(_ADDRESS.search(chunk[0]))
            for part in [chunk] if address else _PART.finditer(line, *chunk.span()):
                typed, spaced = part[0][:CONTEXT_CHARACTERS], part.start() == chunk.start()
                may_change = typed.isascii() and not address
                yield Place(offset + part.start(), self._choices(typed.lower(), spaced, may_change))

    def _find_choices(self, typed: str, spaced: bool, may_change: bool) -> Choices:
        forms = {typed, *(self._forms.get(typed, ()) if may_change else ())}
        tree: Tree = {}
        for form in sorted(forms):
            ids = self._ids(form, spaced)
            if len(forms) == 1:
                del ids[CONTEXT_TOKENS:]
            node: Any = tree
            for token in ids[:-1]:
                node = node.setdefault(token, {})
            node[ids[-1]] = form
        return Choices(tree, len(forms))

    def _ids(self, text: str, spaced: bool) -> list[int]:
        # The tokenizer starts every text with a space, unless something else takes it.
        ids = self._encode(text) if spaced else self._encode("\n" + text)[self._line_break :]
        return ids or self._encode(" ")


def _loan_words(tokenizer: Any) -> dict[str, list[str]]:
    """The vocabulary's words that are no syllables, such as hiđrô and kitô."""
    forms: dict[str, list[str]] = {}
    for piece in tokenizer.get_vocab():
        word = piece.removeprefix("▁")
        bare = strip_accents(word)
        if piece != word != bare and bare.isascii() and bare.isalpha() and len(bare) == len(word):
            forms.setdefault(bare, []).append(word)
    return forms
