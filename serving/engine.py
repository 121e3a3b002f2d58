"""The one thread that runs the model: it lets jobs in as they come, and steps them all in turn."""

import asyncio
import logging
import threading
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from ..protocols import Network
from .batches import RoundRobin, SearchBatch
from .errors import DecodingError
from .jobs import Job, SearchJob

MAX_RUNNING_BEAMS = 80

Batch = SearchBatch | RoundRobin


class Engine:
    """It runs whenever there is work, so it needs no starting or stopping."""

    def __init__(self, model: Network) -> None:
        self.model = model
        self.steps = 0  # taken so far, each by a whole batch
        self._queues: dict[type[Job], deque[Job]] = defaultdict(deque)
        self._batches: list[Batch] = []
        self._lock = threading.Lock()  # for `_queues` and `_working`
        self._working = False
        self._thread = ThreadPoolExecutor(1, "sai-engine")

    async def run(
        self, jobs: Iterable[Callable[..., Job]], abandoned: threading.Event, at_once: int = 1
    ) -> AsyncIterator[tuple[int, Any]]:
        """Yield each job's place among `jobs` with each piece of text, and last with its result.

        Only `at_once` jobs exist at a time, so a long list neither fills the queue nor the memory.
        """
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[tuple[int, object]] = asyncio.Queue()

        def report(index: int, event: object) -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(events.put_nowait, (index, event))

        remaining, unfinished = enumerate(jobs), 0
        while True:
            for index, create in islice(remaining, at_once - unfinished):
                self.submit(create(report=partial(report, index), abandoned=abandoned))
                unfinished += 1
            if not unfinished:
                return
            index, event = await events.get()
            if isinstance(event, Exception):
                raise DecodingError from event
            unfinished -= not isinstance(event, str)
            yield index, event

    async def result(self, job: Callable[..., Job], abandoned: threading.Event) -> Any:
        """The result of one job that sends no pieces."""
        [(_, outcome)] = [event async for event in self.run([job], abandoned)]
        return outcome

    def submit(self, job: Job) -> None:
        with self._lock:
            self._queues[type(job)].append(job)
            if not self._working:
                self._working = True
                self._thread.submit(self._work)

    @property
    def waiting(self) -> int:
        with self._lock:
            return sum(map(len, self._queues.values()))

    @property
    def running(self) -> list[Job]:
        return [job for batch in [*self._batches] for job in batch.jobs if not job.done]

    def _work(self) -> None:
        while True:
            self.take_turn()
            with self._lock:
                if not (any(self._queues.values()) or self._batches):
                    self._working = False
                    return

    def take_turn(self) -> None:
        """Admit newcomers and step every batch. It never raises, or the engine would stop."""
        for job in self._newcomers():
            with job.reporting_errors():
                self._add(job)
        for batch in [*self._batches]:
            try:
                if batch.jobs:
                    batch.step()
                    self.steps += 1
            except Exception as error:
                for job in batch.jobs:
                    job.finish(error)
            if all(job.done for job in batch.jobs):
                self._close(batch)

    def _newcomers(self) -> list[Job]:
        """The oldest job of each queue, if it fits. More at once would stall running answers."""
        newcomers = []
        with self._lock:
            for kind, queue in self._queues.items():
                self._queues[kind] = queue = deque(job for job in queue if job.wanted)
                if queue and self._has_room_for(queue[0]):
                    newcomers.append(queue.popleft())
        return newcomers

    def _has_room_for(self, job: Job) -> bool:
        beams = [each.beams for each in (*self.running, job) if type(each) is type(job)]
        return len(beams) <= job.most_running and sum(beams) <= MAX_RUNNING_BEAMS

    def _add(self, job: Any) -> None:  # `Any`, because each class of batch takes its own kind
        batch = next((each for each in self._batches if each.admits(job)), None)
        if batch is None:
            batch = SearchBatch(self.model, job) if isinstance(job, SearchJob) else RoundRobin(job)
            self._batches.append(batch)
        batch.add(job)

    def _close(self, batch: Batch) -> None:
        self._batches.remove(batch)
        try:
            batch.close()
        except Exception:
            logging.getLogger(__name__).exception("a finished batch could not be closed")
