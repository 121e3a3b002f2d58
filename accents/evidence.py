"""What the way of typing says about a word, which a model that reads lower case cannot know.

A cost is the negative natural logarithm of how likely a writer who meant that form was to type
what we see. The search subtracts it from the model's log-probability.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import accumulate, groupby
from pathlib import Path

from .words import Word

ACCENTED_SHARE = 0.85  # of the words in correct Vietnamese
NEIGHBOURS = 6  # on each side of a word, which show whether the writer was typing accents
AMID_ACCENTS = 4.0  # the cost of changing a word whose neighbours have all their accents
HALF_TYPED = 2.0  # the further cost of changing a word that has an accent already

LONGEST_NAME = 5  # in words; a longer run of capitals is a heading
CAPITAL_WEIGHT = 1.0
LOWER_WEIGHT = 1.0
LOWER_LIMIT = 2.0  # the most that lower case counts against a form, since people skip capitals
CAPITALS = Path(__file__).with_name("capitals.txt")

_WITHIN_SENTENCE = (",", "-", "/", "&", ")")


class Case(Enum):
    SAYS_NOTHING = auto()
    NAME = auto()
    NOT_A_NAME = auto()


def has_accent(word: Word) -> bool:
    return word.may_change and not word.plain.isascii()


def change_costs(words: Sequence[Word]) -> list[float]:
    """The cost of giving each word more accents than it was typed with."""
    accented = [0, *accumulate(map(has_accent, words))]
    if not accented[-1]:
        return [0.0] * len(words)
    counted = [0, *accumulate(word.may_change for word in words)]
    costs = []
    for index, word in enumerate(words):
        start, end = max(0, index - NEIGHBOURS), min(len(words), index + NEIGHBOURS + 1)
        share = (accented[end] - accented[start]) / max(1, counted[end] - counted[start])
        left_out = max(1 - share / ACCENTED_SHARE, math.exp(-AMID_ACCENTS))
        costs.append(HALF_TYPED * has_accent(word) - math.log(left_out))
    return costs


def may_be_a_name(words: Sequence[Word]) -> bool:
    """Whether a line is only a few words, each of which starts with a capital."""
    capitalised = (word.may_change and word.typed[0].isupper() for word in words)
    return len(words) <= LONGEST_NAME and all(capitalised)


def letter_cases(words: Sequence[Word]) -> list[Case]:
    """A capital marks a name, unless it starts a sentence or is one of many."""
    cases: list[Case] = []
    for capitalised, group in groupby(words, lambda word: word.may_change and word.typed.istitle()):
        run = list(group)
        if not capitalised:
            lower = (word.typed.islower() for word in run)
            cases += [Case.NOT_A_NAME if each else Case.SAYS_NOTHING for each in lower]
        elif len(run) > LONGEST_NAME:
            cases += [Case.SAYS_NOTHING] * len(run)
        else:
            before = words[len(cases) - 1].plain if cases and not run[0].first else "."
            within = before[-1].isalnum() or before.endswith(_WITHIN_SENTENCE)
            cases += [Case.NAME if within else Case.SAYS_NOTHING] + [Case.NAME] * (len(run) - 1)
    # Lower case says something only where the writer does give names their capitals.
    return cases if Case.NAME in cases else [Case.SAYS_NOTHING] * len(words)


@lru_cache(maxsize=20_000)
def case_costs(forms: tuple[str, ...], case: Case) -> tuple[float, ...]:
    """The cost of each form of a word that was typed in this case; the lowest is 0."""
    log_odds = [_capital_log_odds().get(form, 0) for form in forms]
    if case is Case.NAME:
        costs = [CAPITAL_WEIGHT * math.log1p(math.exp(-each)) for each in log_odds]
    elif case is Case.NOT_A_NAME:
        costs = [LOWER_WEIGHT * min(math.log1p(math.exp(each)), LOWER_LIMIT) for each in log_odds]
    else:
        costs = [0.0] * len(forms)
    lowest = min(costs)
    return tuple(cost - lowest for cost in costs)


@cache
def _capital_log_odds() -> dict[str, int]:
    """How often a syllable in the middle of a sentence has a capital. Even odds are left out."""
    lines = CAPITALS.read_text(encoding="utf-8").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {syllable: int(log_odds) for log_odds, *syllables in rows for syllable in syllables}
