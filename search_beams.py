"""One prompt's hypotheses: which of them live on, which are finished, and when to stop.

This is plain Python, since on a few dozen numbers each NumPy call would cost more than its work.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from itertools import filterfalse, islice
from operator import attrgetter
from typing import NamedTuple

from .search_options import SearchOptions


class Hypothesis(NamedTuple):
    ids: list[int]
    score: float  # `total`, divided by the length to the power `length_penalty`
    total: float  # the sum of its log-probabilities


class Beams:
    """`live` and `finished` each hold up to `options.beams` hypotheses, best first."""

    def __init__(self, options: SearchOptions) -> None:
        self.options, self.width = options, options.beams
        self.live = [Hypothesis([], 0.0, 0.0)]
        self.finished: list[Hypothesis] = []
        self.done = False
        self._streak = 0  # steps in a row for which a finished hypothesis has led
        self._settled = 0

    def advance(
        self, offers: Sequence[int], log_probabilities: list[list[float]], ends: Collection[int]
    ) -> list[int]:
        """Take one step, and return the parents of the hypotheses that now live.

        Each live hypothesis has a row of `log_probabilities`. `offers` are their ids, row after
        row, and `ends` are the places among those that finish a hypothesis.
        """
        options, live, count = self.options, self.live, len(log_probabilities[0])
        length = len(live[0].ids) + 1
        rows = zip(live, log_probabilities, strict=False)  # any further rows are of empty places
        totals = [total + value for (_, _, total), row in rows for value in row]
        ranked = sorted(range(len(totals)), key=totals.__getitem__, reverse=True)
        del ranked[len(totals) - totals.count(-math.inf) :]
        if not ranked:  # every id is banned, so the live ones end as they are
            self.done = True
            return []

        def extend(places: Iterable[int]) -> list[Hypothesis]:
            divisor = length**options.length_penalty
            return [
                Hypothesis([*live[at // count].ids, offers[at]], totals[at] / divisor, totals[at])
                for at in places
            ]

        if ends:
            ending = extend(islice(filter(ends.__contains__, ranked), self.width))
            self.finished = _ranked(self.finished + ending)[: self.width]
        chosen = list(islice(filterfalse(ends.__contains__, ranked), self.width))
        self.live = extend(chosen)

        enough = len(self.finished) == self.width
        leads = enough and (not self.live or self.finished[0].score >= self.live[0].score)
        self._streak = self._streak + 1 if leads else 0
        patience = 1 if options.early_stop else options.patience
        self.done = not self.live or self._streak >= patience or length == options.token_limit
        return [at // count for at in chosen]

    def best(self, with_leader: bool = False) -> list[Hypothesis]:
        """The finished hypotheses, then the live ones; `with_leader` finishes the first."""
        promoted = int(with_leader)
        return (_ranked(self.finished + self.live[:promoted]) + self.live[promoted:])[: self.width]

    def settled(self) -> list[int]:
        """The start that all the hypotheses which could still win have in common."""
        first, *others = (each.ids for each in self.live + self.finished[:1])
        while self._settled < len(first):
            place = slice(self._settled, self._settled + 1)
            if any(ids[place] != first[place] for ids in others):
                break
            self._settled += 1
        return first[: self._settled]


def _ranked(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=attrgetter("score"), reverse=True)
