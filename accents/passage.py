"""Decide the spellings of one passage: the model's judgement, weighed with the way of typing."""

from collections.abc import Sequence
from typing import NamedTuple

from ..tokenization_sai import BOS, EOS, SAITokenizer
from .evidence import Case, case_costs, change_costs, has_accent, letter_cases, may_be_a_name
from .lanes import Search
from .places import Place, Speller, Tree
from .search import search
from .words import Word

NAME_OPENING = "tên:"  # "name:", after which the starter has read many names
LEAVE_ALONE = 6.0  # text with accents changes only if that gains more log-probability than this

_END = Place(("",), Tree({0: [EOS]}), [0.0])


class Passage(NamedTuple):
    words: list[Word]
    own: slice  # the words that it decides; the others are context


class PassageReader:
    def __init__(self, tokenizer: SAITokenizer, beams: int) -> None:
        self.speller, self.beams = Speller(tokenizer), beams
        self.name_opening = [BOS, *tokenizer.encode_text(NAME_OPENING)]

    def has_choices(self, passage: Passage) -> bool:
        return any(len(self.speller.choices(word).forms) > 1 for word in passage.words[passage.own])

    def spellings(self, passage: Passage) -> Search[list[str]]:
        """The spellings of the passage's own words."""
        words, own = passage
        typed = [word.plain for word in words]
        score, spellings = yield from self._likeliest(words)
        if spellings[own] != typed[own] and any(map(has_accent, words)):
            typed_score, _ = yield from self._likeliest(words, as_typed=True)
            if score < typed_score + LEAVE_ALONE:
                return typed[own]
        return spellings[own]

    def _likeliest(
        self, words: Sequence[Word], as_typed: bool = False
    ) -> Search[tuple[float, list[str]]]:
        """The best score and spellings, over every guess at what kind of text this is."""
        results = []
        for opening, cases in self._readings(words):
            places = []
            for word, case, change in zip(words, cases, change_costs(words), strict=True):
                forms, tree, typed_tree = self.speller.choices(word)
                costs = case_costs(forms, case)
                if change:
                    costs = (costs[0], *(cost + change for cost in costs[1:]))
                places.append(Place(forms, typed_tree if as_typed else tree, costs))
            # Where no punctuation follows the last word, the end of the text is evidence about it.
            ending = [_END] if words[-1].may_change else []
            best = yield from search(opening, places + ending, self.beams)
            chosen = zip(places, best.forms, strict=False)
            results.append((best.score, [place.forms[form] for place, form in chosen]))
        return max(results)

    def _readings(self, words: Sequence[Word]) -> list[tuple[list[int], list[Case]]]:
        """For each guess, the ids that the model reads first, and what each word's case says."""
        if not may_be_a_name(words):
            return [([BOS], letter_cases(words))]
        name = self.name_opening, [Case.NAME] * len(words)
        heading = [BOS], [Case.SAYS_NOTHING] * len(words)
        return [name, heading]
