"""The one thread that runs the model: it lets jobs in as they come, and steps them all in turn."""

import threading
from collections import deque
from typing import Any

from .batches import Job, SearchBatch, SearchJob, SteppedBatch

MAX_RUNNING_JOBS = 32
MAX_RUNNING_BEAMS = 80


class Engine:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.steps = 0  # taken so far, each by a whole batch
        self._waiting: deque[Job] = deque()
        self._batches: dict[int, SearchBatch | SteppedBatch] = {}  # by beams; 0 for stepped jobs
        self._changed = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="sai-engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def submit(self, job: Job) -> None:
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def running(self) -> list[Job]:
        return [job for batch in [*self._batches.values()] for job in batch.jobs if not job.done]

    def _work(self) -> None:
        while not self._stopping:
            self.take_turn()
        for batch in self._batches.values():
            batch.close()

    def take_turn(self) -> None:
        # One newcomer a turn, so that reading many prompts never stalls the running answers.
        if job := self._next_job():
            try:
                self._batch_for(job).add(job)
            except Exception as error:
                job.finish(error)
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
        """The job that has waited longest, if it fits. Sleeps while there is nothing to do."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._batches or self._stopping)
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
