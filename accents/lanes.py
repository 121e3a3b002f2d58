"""Run many searches through one network, so that a pass holds only tokens that a search needs.

Most words leave one or two hypotheses worth reading, and a few leave eight. So a search has no
beams of its own. Several share a lane, which is one row of the KV buffer, and each pass takes the
next tokens from every lane's queue. A token sees only the slots of its own past.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ..decoder import Decoder
from ..protocols import Network
from ..search_rules import log_sum_exp

LANE_WIDTH = 8  # tokens a pass; a wider lane holds more searches, whose slots slow its attention
FIRST_SLOTS = 512  # in a lane; the buffer grows if that is not enough

type Past = int  # one bit for each slot that holds a token of a hypothesis


class Question(NamedTuple):
    """After `past` and then `token`, how likely is each of `next_tokens`?"""

    past: Past
    token: int
    next_tokens: np.ndarray


class Answer(NamedTuple):
    past: Past  # with the token
    log_probabilities: list[float]


class Round(NamedTuple):
    questions: list[Question]
    kept: Past  # the slots that the search still needs, beside those in its questions


type Search[Result] = Generator[Round, list[Answer], Result]

NO_TOKENS = np.zeros(0, np.int64)
_PADDING = Question(0, 0, NO_TOKENS)


@dataclass(eq=False)
class _Running:
    search: Search[None]
    slots: Past = 0
    unanswered: int = 0


class Lane:
    def __init__(self) -> None:
        self.answers: dict[_Running, list[Answer]] = {}  # so far, in each search's present round
        self.queue: deque[tuple[_Running, Question]] = deque()

    def next_questions(self, searches: Iterator[Search[None]]) -> list[Question]:
        """The lane's part of the next pass. It takes on new searches until that is full."""
        while len(self.queue) < LANE_WIDTH and (search := next(searches, None)):
            self._resume(_Running(search), None)
        queued = len(self.queue)
        return [self.queue[i][1] if i < queued else _PADDING for i in range(LANE_WIDTH)]

    def held_slots(self) -> Past:
        return reduce(or_, (running.slots for running in self.answers), 0)

    def answer(self, logits: np.ndarray, slots: list[int]) -> None:
        asked = min(LANE_WIDTH, len(self.queue))
        for row, normalizer in enumerate(log_sum_exp(logits[:asked])):
            running, (past, _, next_tokens) = self.queue.popleft()
            past |= 1 << slots[row]
            log_probabilities = (logits[row].take(next_tokens) - normalizer).tolist()
            self.answers[running].append(Answer(past, log_probabilities))
            running.slots |= past
            running.unanswered -= 1
            if not running.unanswered:
                self._resume(running, self.answers.pop(running))

    def _resume(self, running: _Running, answers: list[Answer] | None) -> None:
        """Give a search its answers, and queue its next questions."""
        try:
            questions, kept = running.search.send(answers) if answers else next(running.search)
        except StopIteration:
            return
        running.slots = reduce(or_, (question.past for question in questions), kept)
        running.unanswered, self.answers[running] = len(questions), []
        self.queue.extend((running, question) for question in questions)


def run_searches(model: Network, searches: Iterator[Search[None]], lanes: int) -> Iterator[None]:
    """Run every search to its end, and yield after each pass through the model."""
    busy = [Lane() for _ in range(lanes)]
    with closing(Decoder(model, [()] * lanes, new_tokens=FIRST_SLOTS)) as decoder:
        while True:
            questions = [lane.next_questions(searches) for lane in busy]
            wanted = np.array([bool(lane.queue) for lane in busy])
            if not wanted.any():
                return
            in_use = decoder.buffer.visible.shape[2]
            # A new shape of pass has to be recorded, so idle lanes are dropped several at once.
            if in_use and wanted.mean() <= 0.75:
                kept = decoder.keep(wanted)
                busy, questions = [busy[i] for i in kept], [questions[i] for i in kept]
            tokens = np.array([[question.token for question in row] for row in questions])
            pasts = _flags([question.past for row in questions for question in row], in_use)
            held = _flags([lane.held_slots() for lane in busy], in_use)
            logits, slots = decoder.branch(tokens, pasts.reshape(*tokens.shape, in_use), held)
            for lane, its_logits, its_slots in zip(busy, logits, slots.tolist(), strict=True):
                lane.answer(its_logits, its_slots)
            yield


def _flags(pasts: Sequence[Past], slots: int) -> np.ndarray:
    size = slots // 8 + 1
    data = np.frombuffer(b"".join([past.to_bytes(size, "little") for past in pasts]), np.uint8)
    return np.unpackbits(data.reshape(-1, size), axis=1, count=slots, bitorder="little").view(bool)
