"""Decide the spellings of one passage: the model's judgement, weighed with the way of typing."""

from collections.abc import Sequence
from typing import NamedTuple

from ..tokenization_sai import BOS, SAITokenizer
from .evidence import change_costs, form_costs, least_gain, may_be_a_name, name_flags
from .lanes import Search
from .places import Place, Speller
from .search import search
from .words import Word

NAME_OPENING = "tên:"  # "name:", after which the starter has read many names
NAME_BONUS = 2.0  # in log-probability, for reading a few capitalised words as one name


class Passage(NamedTuple):
    words: list[Word]
    own: slice  # the words that it decides; the others are context


class Reading(NamedTuple):
    """One guess at what kind of text a passage is."""

    opening: list[int]  # the ids that the model reads first
    names: list[bool]  # whether each word is part of a name
    bonus: float = 0.0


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
        if spellings[own] != typed[own] and (needed := least_gain(words)):
            typed_score, _ = yield from self._likeliest(words, as_typed=True)
            if score < typed_score + needed:
                return typed[own]
        return spellings[own]

    def _likeliest(
        self, words: Sequence[Word], as_typed: bool = False
    ) -> Search[tuple[float, list[str]]]:
        """The best score and spellings, over every guess at what kind of text this is."""
        results = []
        for opening, names, bonus in self._readings(words):
            places = []
            for word, is_name, change in zip(words, names, change_costs(words), strict=True):
                forms, tree, typed_tree = self.speller.choices(word)
                costs = form_costs(forms, is_name, change)
                places.append(Place(forms, typed_tree if as_typed else tree, costs))
            best = yield from search(opening, places, self.beams)
            spellings = [place.forms[form] for place, form in zip(places, best.forms, strict=True)]
            results.append((best.score + bonus, spellings))
        return max(results)

    def _readings(self, words: Sequence[Word]) -> list[Reading]:
        if not may_be_a_name(words):
            return [Reading([BOS], name_flags(words))]
        # It is either a name, or a heading whose capitals say nothing.
        name = Reading(self.name_opening, [True] * len(words), NAME_BONUS)
        return [name, Reading([BOS], [False] * len(words))]
