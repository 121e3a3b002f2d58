"""Decide the spellings of one passage: the model's judgement, weighed with the way of typing."""

from collections.abc import Sequence
from typing import NamedTuple

from ..tokenization_sai import BOS, EOS, SAITokenizer
from .evidence import Case, case_costs, change_costs, has_accent, letter_cases, may_be_a_name
from .lanes import Search
from .places import Place, Speller, fixed_place
from .search import search
from .words import Word

NAME_OPENING = "tên:"  # "name:", after which the starter has read many names
NAME_BONUS = 3.0  # in log-probability, for reading a few capitalised words as one name
LEAVE_ALONE = 4.0  # text with accents changes only if that gains more log-probability than this
OPENING = ""
USE_END = True


class Passage(NamedTuple):
    words: list[Word]
    own: slice  # the words that it decides; the others are context


class Reading(NamedTuple):
    """One guess at what kind of text a passage is."""

    opening: list[Place]  # what the model reads first
    places: list[Place]  # one for each word
    ending: list[Place]
    bonus: float

    def as_typed(self) -> Reading:
        return self._replace(places=[place.as_typed() for place in self.places])


class PassageReader:
    def __init__(self, tokenizer: SAITokenizer, beams: int) -> None:
        self.speller, self.beams = Speller(tokenizer), beams
        self.name_opening = fixed_place(tokenizer.encode_text(NAME_OPENING))
        self.opening = [fixed_place(tokenizer.encode_text(OPENING))] if OPENING else []
        self.end = fixed_place([EOS])

    def has_choices(self, passage: Passage) -> bool:
        return any(len(self.speller.choices(word).forms) > 1 for word in passage.words[passage.own])

    def spellings(self, passage: Passage) -> Search[list[str]]:
        """The spellings of the passage's own words."""
        words, own = passage
        readings, typed = self._readings(words), [word.plain for word in words]
        score, spellings = yield from self._likeliest(readings)
        if spellings[own] != typed[own] and any(map(has_accent, words)):
            typed_score, _ = yield from self._likeliest([each.as_typed() for each in readings])
            if score < typed_score + LEAVE_ALONE:
                return typed[own]
        return spellings[own]

    def _readings(self, words: Sequence[Word]) -> list[Reading]:
        # Where no punctuation follows the last word, the end of the text is evidence about it.
        ending = [self.end] if USE_END and words[-1].may_change else []
        if not may_be_a_name(words):
            return [Reading(self.opening, self._places(words, letter_cases(words)), ending, 0.0)]
        # It is either a name, or a heading whose capitals say nothing.
        name = self._places(words, [Case.NAME] * len(words))
        heading = self._places(words, [Case.SAYS_NOTHING] * len(words))
        return [
            Reading([self.name_opening], name, ending, NAME_BONUS),
            Reading(self.opening, heading, ending, 0.0),
        ]

    def _places(self, words: Sequence[Word], cases: Sequence[Case]) -> list[Place]:
        places = []
        for word, case, change in zip(words, cases, change_costs(words), strict=True):
            choices = self.speller.choices(word)
            costs: Sequence[float] = case_costs(choices.forms, case)
            if change:
                costs = [costs[0], *(cost + change for cost in costs[1:])]
            places.append(Place(choices, costs))
        return places

    def _likeliest(self, readings: Sequence[Reading]) -> Search[tuple[float, list[str]]]:
        results = []
        for opening, places, ending, bonus in readings:
            found = yield from search(BOS, [*opening, *places, *ending], self.beams)
            chosen = zip(places, found.forms[len(opening) :], strict=False)
            spellings = [place.choices.forms[form] for place, form in chosen]
            results.append((found.score + bonus, spellings))
        return max(results)
