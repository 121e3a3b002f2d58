"""The ways to write a word, as a tree of token ids."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..tokenization_sai import SAITokenizer
from .spelling import completions, strip_accents, syllables
from .words import Word

CONTEXT_TOKENS = 8  # the model reads no more of a word that has only one spelling


class Tree:
    """The tokens that may come next. Each leads to a further tree, or completes a form."""

    def __init__(self, forms: dict[int, Sequence[int]]) -> None:
        """`forms` gives the remaining ids of each form, by its index."""
        rests: dict[int, dict[int, Sequence[int]]] = {}
        self.branches: list[tuple[int, Tree | int]] = []
        for form, (token, *rest) in forms.items():
            if rest:
                rests.setdefault(token, {})[form] = rest
            else:
                self.branches.append((token, form))
        self.branches += [(token, Tree(rest)) for token, rest in rests.items()]
        self.tokens = np.array([token for token, _ in self.branches])


class Choices(NamedTuple):
    forms: tuple[str, ...]  # the first is the word as it was typed
    tree: Tree
    typed: Tree  # of the first form alone


class Place(NamedTuple):
    """One word of a passage, as the search sees it."""

    forms: tuple[str, ...]
    tree: Tree
    costs: Sequence[float]  # of each form, on evidence that the model does not see


class Speller:
    """Finds choices for one tokenizer."""

    def __init__(self, tokenizer: SAITokenizer) -> None:
        self._encode = tokenizer.encode_text
        self._line_break = len(self._encode("\n"))
        self._forms = _loan_words(tokenizer) | syllables()
        self._choices = lru_cache(maxsize=20_000)(self._find_choices)

    def choices(self, word: Word) -> Choices:
        return self._choices(word.plain, word.spaced, word.may_change)

    def _find_choices(self, typed: str, spaced: bool, may_change: bool) -> Choices:
        others = self._forms.get(strip_accents(typed), ()) if may_change else ()
        forms = typed, *completions(typed, others)
        ids = [self._ids(form, spaced) for form in forms]
        if len(forms) == 1:
            del ids[0][CONTEXT_TOKENS:]
        return Choices(forms, Tree(dict(enumerate(ids))), Tree({0: ids[0]}))

    def _ids(self, text: str, spaced: bool) -> list[int]:
        # The tokenizer starts every text with a space, unless something else takes it.
        ids = self._encode(text) if spaced else self._encode("\n" + text)[self._line_break :]
        return ids or self._encode(" ")


def _loan_words(tokenizer: SAITokenizer) -> dict[str, list[str]]:
    """The vocabulary's words that are no syllables, such as hiđrô and kitô."""
    forms: dict[str, list[str]] = {}
    for piece in sorted(tokenizer.get_vocab()):
        word = piece.removeprefix("▁")
        bare = strip_accents(word)
        if piece != word != bare and bare.isascii() and bare.isalpha() and len(bare) == len(word):
            forms.setdefault(bare, []).append(word)
    return forms
