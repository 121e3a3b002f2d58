"""One prompt's hypotheses: which of them live on, which are finished, and when to stop.

NumPy ranks the candidates, of which 64 beams have 4,096. The few that are chosen are kept in plain
Python, where they cost less than the calls to NumPy would.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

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
        self, offers: np.ndarray, log_probabilities: np.ndarray, ends: np.ndarray
    ) -> list[int]:
        """Take one step, and return the parents of the hypotheses that now live.

        Each array has a row for each live hypothesis: the ids that it offers, how likely each is,
        and whether each would finish it.
        """
        options, live, count = self.options, self.live, offers.shape[1]
        length = len(live[0].ids) + 1
        totals = (np.array([[each.total] for each in live]) + log_probabilities).ravel()
        ranked = (-totals).argsort(kind="stable")[: np.count_nonzero(totals > -np.inf)]
        if not len(ranked):  # Every id is banned, so the live ones end as they are.
            self.done = True
            return []

        def extend(place: int) -> Hypothesis:
            ids, total = [*live[place // count].ids, offers.item(place)], totals.item(place)
            return Hypothesis(ids, total / length**options.length_penalty, total)

        if np.count_nonzero(ends):
            ending = ends.take(ranked)
            ended = map(extend, ranked[ending][: self.width].tolist())
            self.finished = _ranked([*self.finished, *ended])[: self.width]
            ranked = ranked[~ending]
        chosen = ranked[: self.width].tolist()
        self.live = list(map(extend, chosen))

        enough = len(self.finished) == self.width
        leads = enough and (not self.live or self.finished[0].score >= self.live[0].score)
        self._streak = self._streak + 1 if leads else 0
        patience = 1 if options.early_stop else options.patience
        self.done = not self.live or self._streak >= patience or length == options.token_limit
        return [place // count for place in chosen]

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
