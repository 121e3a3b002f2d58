"""What the way of typing says about a word, which a model that reads lower case cannot know.

A cost is the negative natural logarithm of how likely a writer who meant that form was to type
what we see. The search subtracts it from the model's log-probability.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, groupby
from pathlib import Path

from .words import Word

ACCENTED_SHARE = 0.85  # of the words in correct Vietnamese
NEIGHBOURS = 6  # on each side of a word, which show whether the writer was typing accents
AMID_ACCENTS = 4.0  # the cost of changing a word whose neighbours have all their accents
HALF_TYPED = 2.0  # the further cost of changing a word that has an accent already
LEAVE_ALONE = 2.0  # scales what a passage with accents must gain from a change

LONGEST_NAME = 5  # in words; a longer run of capitals is a heading
CAPITALS = Path(__file__).with_name("capitals.txt")

_WITHIN_SENTENCE = (",", "-", "/", "&", ")")


def has_accent(word: Word) -> bool:
    return word.may_change and not word.plain.isascii()


def change_costs(words: Sequence[Word]) -> list[float]:
    """The cost of giving each word more accents than it was typed with."""
    accented = [0, *accumulate(map(has_accent, words))]
    counted = [0, *accumulate(word.may_change for word in words)]
    costs = []
    for index, word in enumerate(words):
        start, end = max(0, index - NEIGHBOURS), min(len(words), index + NEIGHBOURS + 1)
        share = (accented[end] - accented[start]) / max(1, counted[end] - counted[start])
        left_out = max(1 - share / ACCENTED_SHARE, math.exp(-AMID_ACCENTS))
        costs.append(HALF_TYPED * has_accent(word) - math.log(left_out))
    return costs


def least_gain(words: Sequence[Word]) -> float:
    """How much likelier than what was typed a passage must become, if it is to change at all.

    Each accent makes it likelier that the writer typed them all, and a long passage gives the
    model more chances to be confidently wrong. A bare passage needs no gain.
    """
    accented = sum(map(has_accent, words))
    return LEAVE_ALONE * (1 + math.log1p(accented)) if accented else 0.0


def may_be_a_name(words: Sequence[Word]) -> bool:
    """Whether a line is only a few words, each of which starts with a capital."""
    capitalised = (word.may_change and word.typed[0].isupper() for word in words)
    return len(words) <= LONGEST_NAME and all(capitalised)


def name_flags(words: Sequence[Word]) -> list[bool]:
    """A capital marks a word as a name, unless it starts a sentence or is one of many."""
    flags: list[bool] = []
    for capitalised, group in groupby(words, lambda word: word.may_change and word.typed.istitle()):
        run = list(group)
        if capitalised and len(run) <= LONGEST_NAME:
            before = words[len(flags) - 1].plain if flags and not run[0].first else "."
            within = before[-1].isalnum() or before.endswith(_WITHIN_SENTENCE)
            flags += [within] + [True] * (len(run) - 1)
        else:
            flags += [False] * len(run)
    return flags


def form_costs(forms: Sequence[str], is_name: bool, change: float) -> list[float]:
    """The cost of each form of a word. The first form is the word as it was typed."""
    costs = [0.0] + [change] * (len(forms) - 1)
    if not is_name:
        return costs
    capitals = [math.log1p(math.exp(-_capital_log_odds().get(form, 0))) for form in forms]
    lowest = min(capitals)
    return [cost + capital - lowest for cost, capital in zip(costs, capitals, strict=True)]


@cache
def _capital_log_odds() -> dict[str, int]:
    """How often a syllable in the middle of a sentence has a capital. Even odds are left out."""
    lines = CAPITALS.read_text(encoding="utf-8").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {syllable: int(log_odds) for log_odds, *syllables in rows for syllable in syllables}
