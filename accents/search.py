"""A beam search over spellings, whose hypotheses are compared at the same place in the input.

One spelling of a word may be one token and another three. Every hypothesis finishes the word
before any goes on to the next, and only those that are still worth it go through the network.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import itemgetter, le, or_
from typing import NamedTuple

from .lanes import NO_TOKENS, Past, Question, Round, Search
from .places import Place, Tree

# Scores are natural logarithms of probabilities.
# A hypothesis is dropped if it is this far behind any other, behind one with the same last word,
# or behind one with the same last two.
MARGINS = (5.0, 2.0, 0.0)
UNFINISHED = 6.0  # what finishing a word is expected to cost, after its first tokens


class Hypothesis(NamedTuple):
    score: float
    forms: tuple[int, ...]  # the spelling that it chose at each place, as an index
    past: Past
    token: int  # its last, which the network has yet to read


def search(opening: Sequence[int], places: Sequence[Place], beams: int) -> Search[Hypothesis]:
    """Find the likeliest spellings of the places. The ids of `opening` are read, but not scored."""
    past = 0
    for token in opening[:-1]:
        [(past, _)] = yield Round([Question(past, token, NO_TOKENS)], 0)
    live = [Hypothesis(0.0, (), past, opening[-1])]
    for place in places:
        live = yield from _extend(live, place, beams)
    return live[0]


def _extend(live: list[Hypothesis], place: Place, beams: int) -> Search[list[Hypothesis]]:
    """The best ways to continue `live` through one more place."""
    finished: list[Hypothesis] = []
    unfinished: list[tuple[Hypothesis, Tree]] = [(each, place.tree) for each in live]
    best, costs, margin = -math.inf, place.costs, MARGINS[0]
    while unfinished:
        questions = [Question(each.past, each.token, tree.tokens) for each, tree in unfinished]
        answers = yield Round(questions, reduce(or_, (each.past for each in finished), 0))
        # Each is (score, forms so far, past, token, the form that it completes or what follows).
        words, prefixes = [], []
        for (each, tree), (past, gains) in zip(unfinished, answers, strict=True):
            for (token, leads_to), gain in zip(tree.branches, gains, strict=True):
                if isinstance(leads_to, Tree):
                    prefixes.append((each.score + gain, each.forms, past, token, leads_to))
                elif (score := each.score + gain - costs[leads_to]) > best - margin:
                    words.append((score, each.forms, past, token, leads_to))
                    best = max(best, score)
        finished += [
            Hypothesis(score, (*forms, form), past, token)
            for score, forms, past, token, form in words
            if score > best - margin
        ]
        prefixes.sort(key=itemgetter(0), reverse=True)
        floor = best + UNFINISHED - margin if finished else prefixes[0][0] - margin
        unfinished = [
            (Hypothesis(score, forms, past, token), tree)
            for score, forms, past, token, tree in prefixes[:beams]
            if score > floor
        ]
    return _prune(finished)[:beams]


def _prune(finished: list[Hypothesis]) -> list[Hypothesis]:
    """The hypotheses that may yet win, the best first.

    Two that end alike will judge the next words much alike, so the worse one can hardly catch up.
    """
    finished.sort(key=itemgetter(0), reverse=True)
    kept: list[Hypothesis] = []
    leaders: dict[tuple[int, ...], float] = {}  # the best score of each ending
    for each in finished:
        behind = (
            leaders.setdefault(each.forms[: -shared - 1 : -1], each.score) - each.score
            for shared in range(len(MARGINS))
        )
        if all(map(le, behind, MARGINS, strict=True)):
            kept.append(each)
    return kept
