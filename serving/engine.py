"""The one thread that runs the model: it lets jobs in as they come, and steps them all in turn."""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .batches import Job, SearchBatch, SearchJob, SteppedBatch

MAX_RUNNING_JOBS = 32
MAX_RUNNING_BEAMS = 80


class Engine:
    """It runs whenever there is work, so it needs no starting or stopping."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.steps = 0  # taken so far, each by a whole batch
        self._waiting: deque[Job] = deque()
        self._batches: dict[int, SearchBatch | SteppedBatch] = {}  # by beams; 0 for stepped jobs
        self._lock = threading.Lock()  # for `_waiting` and `_working`
        self._working = False
        self._thread = ThreadPoolExecutor(1, "sai-engine")

    def submit(self, job: Job) -> None:
        with self._lock:
            self._waiting.append(job)
            if not self._working:
                self._working = True
                self._thread.submit(self._work)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> list[Job]:
        return [job for batch in [*self._batches.values()] for job in batch.jobs if not job.done]

    def _work(self) -> None:
        while True:
            self.take_turn()
            with self._lock:
                if not (self._waiting or self._batches):
                    self._working = False
                    return

    def take_turn(self) -> None:
        # One newcomer a turn, so that reading many prompts never stalls the running answers.
        if job := self._next_job():
            with job.failing_alone():
                self._batch_for(job).add(job)
        for key, batch in [*self._batches.items()]:
            try:
                if batch.jobs:
                    batch.step()
                    self.steps += 1
            except Exception as error:
                for each in batch.jobs:
                    each.finish(error)
                batch.jobs.clear()
            if not batch.jobs:
                self._batches.pop(key).close()

    def _next_job(self) -> Job | None:
        """The job that has waited longest, if it fits."""
        with self._lock:
            self._waiting = deque(job for job in self._waiting if job.wanted)
            if not self._waiting:
                return None
            beams = [job.beams for job in (*self.running, self._waiting[0])]
            fits = len(beams) <= MAX_RUNNING_JOBS and sum(beams) <= MAX_RUNNING_BEAMS
            return self._waiting.popleft() if fits else None

    def _batch_for(self, job: Job) -> SearchBatch | SteppedBatch:
        key = job.beams if isinstance(job, SearchJob) else 0
        if key not in self._batches:
            self._batches[key] = SearchBatch(self.model) if key else SteppedBatch()
        return self._batches[key]
