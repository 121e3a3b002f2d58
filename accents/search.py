"""A beam search whose hypotheses are compared at the same place in the input.

One spelling of a word may be one token and another three. A hypothesis that has finished the word
waits, with its next offers set aside, until the others have finished it or dropped out.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..decoder import Decoder
from ..search_rules import log_sum_exp
from .places import Choices, Tree

WAIT = -1
MARGIN = 10.0  # in log-probability; a hypothesis this far behind the best is dropped
UNFINISHED = 7.0  # or the common first pieces of rare words would crowd out whole words
MEMORY = 2  # of hypotheses that agree on this many last places, only the best is kept


class Offer(NamedTuple):
    token: int
    leads_to: Tree | str
    gain: float  # its log-probability
    outlook: float  # the same, less what finishing the word may yet cost


class Hypothesis(NamedTuple):
    score: float
    spellings: tuple[str, ...]  # of the places that it has finished
    rest: Tree | None  # of the current place; None once it is finished
    offers: list[Offer] | None = None


class Passage:
    """The search through one row of places."""

    def __init__(self, places: Sequence[Choices], beams: int) -> None:
        self.places, self.beams = places, beams
        self.live = [Hypothesis(0.0, (), None)]
        self.done = False

    def advance(self, logits: np.ndarray, tokens: np.ndarray, parents: np.ndarray) -> None:
        """Choose the next hypotheses, and write their `tokens` and `parents`."""
        logits = logits[: len(self.live)]
        rows = zip(self.live, logits, log_sum_exp(logits)[:, 0], strict=True)
        live = [self._with_offers(*row) for row in rows]
        all_wait = not any(each.rest for each in live)
        candidates: list[tuple[float, int, Offer | None]] = []  # outlook, parent, what it takes
        for parent, each in enumerate(live):
            if each.rest or all_wait:
                candidates += [(each.score + o.outlook, parent, o) for o in each.offers or ()]
            else:
                candidates.append((each.score, parent, None))
        candidates.sort(key=itemgetter(0), reverse=True)

        self.live, seen = [], set()
        for outlook, parent, offer in candidates:
            if len(self.live) == self.beams or outlook < candidates[0][0] - MARGIN:
                break
            new = _extend(live[parent], offer) if offer else live[parent]
            if (recent := (new.spellings[-MEMORY:], id(new.rest))) not in seen:
                seen.add(recent)
                tokens[len(self.live)] = offer.token if offer else WAIT
                parents[len(self.live)] = parent
                self.live.append(new)
        self.done = len(self.live[0].spellings) == len(self.places)

    def _with_offers(self, each: Hypothesis, logits: np.ndarray, normalizer: float) -> Hypothesis:
        if each.offers is not None or len(each.spellings) == len(self.places):
            return each
        tree = each.rest or self.places[len(each.spellings)].tree
        gains = (logits[list(tree)] - normalizer).tolist()
        offers = [
            Offer(token, to, gain, gain if isinstance(to, str) else gain - UNFINISHED)
            for (token, to), gain in zip(tree.items(), gains, strict=True)
        ]
        return each._replace(offers=offers)


def _extend(parent: Hypothesis, offer: Offer) -> Hypothesis:
    score, to = parent.score + offer.gain, offer.leads_to
    if isinstance(to, str):
        return Hypothesis(score, (*parent.spellings, to), None)
    return Hypothesis(score, parent.spellings, to)


def search(
    model: Any, opening: list[int], rows: Sequence[Sequence[Choices]], beams: int
) -> Generator[None, None, list[tuple[str, ...]]]:
    """Yield after each step; return the likeliest spellings of each row of places."""
    passages = running = [Passage(places, beams) for places in rows]
    with closing(Decoder(model, [opening] * len(rows))) as decoder:
        logits = decoder.start()
        while True:
            tokens = np.full((len(running), beams), WAIT)
            parents = np.zeros_like(tokens)
            for row, passage in enumerate(running):
                if not passage.done:
                    passage.advance(logits[row], tokens[row], parents[row])
            yield
            wanted = np.array([not passage.done for passage in running])
            if not wanted.any():
                return [passage.live[0].spellings for passage in passages]
            if wanted.mean() <= 0.75:  # a new shape costs a few steps, so drop several at once
                kept = decoder.keep(wanted)
                running, tokens, parents = [running[i] for i in kept], tokens[kept], parents[kept]
            logits = decoder.step(np.maximum(tokens, 0), parents, waiting=tokens == WAIT)
