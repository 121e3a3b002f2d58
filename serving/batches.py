"""Jobs that advance together, one step at a time, while others join and leave."""

import numpy as np

from ..decoder import Decoder
from ..protocols import Network
from .jobs import CallJob, Job, SearchJob, SteppedJob

SHORT_TOKENS = 512  # Searches up to this length are all of one size.


class SearchBatch:
    """Searches with the same number of beams, which share each pass through the network.

    The KV buffer gives every row as many slots as the longest needs, so a batch admits only
    prompts of about that length. Once an answer has grown long, short prompts start a new batch.
    """

    def __init__(self, model: Network, first: SearchJob) -> None:
        self.jobs: list[SearchJob] = []
        self.beams, self.longest = first.beams, first.length
        self.decoder = Decoder(model)

    def admits(self, job: Job) -> bool:
        if not isinstance(job, SearchJob) or job.beams != self.beams:
            return False
        return _size_class(job.length) == _size_class(self.longest)

    def add(self, job: SearchJob) -> None:
        self._drop_unwanted()
        self.decoder.add(job.prompt[:-1])  # The first step reads the last token.
        self.jobs.append(job)

    def step(self) -> None:
        self._drop_unwanted()
        if not self.jobs:
            return
        tokens, parents = map(np.concatenate, zip(*(j.next_step for j in self.jobs), strict=True))
        for job, logits in zip(self.jobs, self.decoder.step(tokens, parents), strict=True):
            with job.reporting_errors():
                job.advance(logits[None])
            self.longest = max(self.longest, job.length)

    def close(self) -> None:
        self.decoder.close()

    def _drop_unwanted(self) -> None:
        wanted = [job.wanted for job in self.jobs]
        if not all(wanted):
            self.jobs = [self.jobs[row] for row in self.decoder.keep(np.array(wanted))]


class RoundRobin:
    """Jobs of one kind that cannot share a pass, and so take one step each in turn."""

    def __init__(self, first: SteppedJob | CallJob) -> None:
        self.jobs: list[SteppedJob | CallJob] = []
        self.kind = type(first)

    def admits(self, job: Job) -> bool:
        return isinstance(job, self.kind)

    def add(self, job: SteppedJob | CallJob) -> None:
        self.jobs.append(job)

    def step(self) -> None:
        job = self.jobs[0]
        with job.reporting_errors():
            if job.wanted:
                job.advance()
            if not job.wanted:
                job.close()
        self.jobs = [*self.jobs[1:], job] if job.wanted else self.jobs[1:]

    def close(self) -> None:
        for job in self.jobs:
            job.close()


def _size_class(length: int) -> int:
    """Past `SHORT_TOKENS`, each doubling of the length is a class."""
    return (max(length, SHORT_TOKENS) - 1).bit_length()
