"""Jobs that advance together, one step at a time, while others join and leave."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..decoder import Decoder
from ..generate import TextSearch


@dataclass(eq=False)
class Job:
    """`report` gets any pieces of text, then either the result or an exception."""

    beams: int
    report: Callable[[Any], None]
    abandoned: threading.Event
    done: bool = field(default=False, init=False)

    @property
    def wanted(self) -> bool:
        return not (self.done or self.abandoned.is_set())

    def finish(self, outcome: Any) -> None:
        self.done = True
        self.report(outcome)

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """A failure here, such as logits that overflow for one prompt, spoils no other job."""
        try:
            yield
        except Exception as error:
            self.finish(error)


@dataclass(eq=False)
class SearchJob(Job):
    """One prompt. It has a search of its own, so its options need match no other job's."""

    search: TextSearch
    streams: bool
    next_step: tuple[np.ndarray, np.ndarray] = field(init=False)  # tokens and parents

    def advance(self, logits: np.ndarray) -> None:
        self.next_step = self.search.advance(logits[:, : self.search.live.scores.shape[1]])
        if self.streams and (piece := self.search.new_text(0)):
            self.report(piece)
        if self.search.results:
            self.finish(self.search.answer(0))


@dataclass(eq=False)
class SteppedJob(Job):
    """Work that does its own decoding, and yields after each step."""

    steps: Generator[None, None, Any]

    def advance(self) -> None:
        try:
            next(self.steps)
        except StopIteration as end:
            self.finish(end.value)


class SearchBatch:
    """Searches with the same number of beams, which share each pass through the network."""

    def __init__(self, model: Any) -> None:
        self.jobs: list[Any] = []
        self.decoder = Decoder(model)

    def add(self, job: Any) -> None:
        self._drop_unwanted()
        [prompt] = job.search.prompts
        self.decoder.add(prompt[:-1])
        job.next_step = np.array([prompt[-1:]]), np.zeros((1, 1), np.int64)
        self.jobs.append(job)

    def step(self) -> None:
        self._drop_unwanted()
        if not self.jobs:
            return
        tokens, parents = np.zeros((2, len(self.jobs), self.jobs[0].beams), np.int64)
        for row, job in enumerate(self.jobs):
            count = job.next_step[0].shape[1]  # a search starts with one beam
            tokens[row, :count], parents[row, :count] = job.next_step
        for job, logits in zip(self.jobs, self.decoder.step(tokens, parents), strict=True):
            with job.failing_alone():
                job.advance(logits[None])

    def close(self) -> None:
        self.decoder.close()

    def _drop_unwanted(self) -> None:
        wanted = np.array([job.wanted for job in self.jobs], bool)
        if not wanted.all():
            self.jobs = [self.jobs[row] for row in self.decoder.keep(wanted)]


class SteppedBatch:
    """Jobs that take turns."""

    def __init__(self) -> None:
        self.jobs: list[Any] = []

    def add(self, job: Any) -> None:
        self.jobs.append(job)

    def step(self) -> None:
        job = self.jobs[0]
        if job.wanted:
            with job.failing_alone():
                job.advance()
        del self.jobs[0]
        if job.wanted:
            self.jobs.append(job)
        else:
            job.steps.close()

    def close(self) -> None:
        for job in self.jobs:
            job.steps.close()
