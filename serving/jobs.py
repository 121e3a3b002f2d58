"""The kinds of work that the engine runs, each of which advances one step at a time."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ..generate import TextSearch


@dataclass(eq=False, kw_only=True)
class Job:
    """`report` is called with any pieces of text, and then with the result or an exception."""

    most_running: ClassVar[int]  # Each kind has a queue of its own, so none can block another.

    report: Callable[[object], None]
    abandoned: threading.Event
    beams: int = 0  # those that count towards the engine's limit
    done: bool = field(default=False, init=False)

    @property
    def wanted(self) -> bool:
        return not (self.done or self.abandoned.is_set())

    def finish(self, outcome: object) -> None:
        if not self.done:
            self.done = True
            self.report(outcome)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """A failure here, such as logits that overflow for one prompt, spoils no other job."""
        try:
            yield
        except Exception as error:
            self.finish(error)


@dataclass(eq=False, kw_only=True)
class SearchJob(Job):
    """One prompt. It has a search of its own, so its options need not match any other job's."""

    most_running = 32

    prompt: list[int]
    search: TextSearch
    streams: bool
    length: int = field(init=False)  # of the prompt and the answer so far
    next_step: tuple[np.ndarray, np.ndarray] = field(init=False)  # tokens and parents, [1, beams]

    def __post_init__(self) -> None:
        self.length, self.next_step = len(self.prompt), self.search.first_step()

    def advance(self, logits: np.ndarray) -> None:
        self.next_step = self.search.advance(logits)
        self.length += 1
        if self.streams and (piece := self.search.new_text(0)):
            self.report(piece)
        if self.search.done:
            self.finish(self.search.answer(0))


@dataclass(eq=False, kw_only=True)
class SteppedJob(Job):
    """Long work that does its own decoding, and yields after each step."""

    most_running = 8  # Each holds a KV buffer.

    steps: Generator[None, None, object]

    def advance(self) -> None:
        try:
            next(self.steps)
        except StopIteration as end:
            self.finish(end.value)

    def close(self) -> None:
        self.steps.close()


@dataclass(eq=False, kw_only=True)
class CallJob(Job):
    """Short work that takes one pass through the network, such as scoring a prompt."""

    most_running = 1

    call: Callable[[], object]

    def advance(self) -> None:
        self.finish(self.call())

    def close(self) -> None:
        """It holds nothing."""
