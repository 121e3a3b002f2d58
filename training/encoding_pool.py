"""Tokenising a stream of examples on all cores, in order and in bounded memory."""

import itertools
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from multiprocessing.pool import AsyncResult, Pool, ThreadPool

import numpy as np

from .sources import Example

MOST_WORKERS = 16  # one reader keeps no more of them busy
BATCH_CHARACTERS = 100_000
BATCHES_WITHOUT_WORKERS = 4  # a source this small is done before workers would have started

Encode = Callable[[Example], np.ndarray]
Encoded = tuple[np.ndarray, np.ndarray]  # a batch's ids end to end, and each example's length

_worker_encode: Encode  # Only a worker process sets it.


def encode_in_parallel(
    examples: Iterable[Example], encode: Encode
) -> Iterator[tuple[Example, np.ndarray]]:
    """Each example with its marked ids."""
    for batch, (ids, lengths) in _encode_batches(_batches(examples), encode):
        for example, end, length in zip(
            batch, lengths.cumsum().tolist(), lengths.tolist(), strict=True
        ):
            yield example, ids[end - length : end]


def _batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    batch, size = [], 0
    for example in examples:
        batch.append(example)
        size += 1 + sum(map(len, example.texts))
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _encode_batches(
    batches: Iterator[list[Example]], encode: Encode
) -> Iterator[tuple[list[Example], Encoded]]:
    for batch in itertools.islice(batches, BATCHES_WITHOUT_WORKERS):
        yield batch, _encode_batch(batch, encode)
    if (following := next(batches, None)) is None:
        return
    workers = min(MOST_WORKERS, os.cpu_count() or 1)
    pool, encode_batch = _start_workers(workers, encode)
    with pool:
        # `Pool.imap` would read the whole source ahead, into memory.
        pending: deque[tuple[list[Example], AsyncResult[Encoded]]] = deque()
        for batch in itertools.chain([following], batches):
            pending.append((batch, pool.apply_async(encode_batch, [batch])))
            if len(pending) > 2 * workers:
                oldest, result = pending.popleft()
                yield oldest, result.get()
        yield from ((batch, result.get()) for batch, result in pending)


def _start_workers(count: int, encode: Encode) -> tuple[Pool, Callable[[list[Example]], Encoded]]:
    """Processes where forking is safe, since much of the work holds the GIL; otherwise threads."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return ThreadPool(count), partial(_encode_batch, encode=encode)
    pool = multiprocessing.get_context("fork").Pool(count, _become_worker, [encode])
    return pool, _encode_in_worker


def _become_worker(encode: Encode) -> None:
    global _worker_encode
    _worker_encode = encode
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _encode_in_worker(batch: list[Example]) -> Encoded:
    return _encode_batch(batch, _worker_encode)


def _encode_batch(batch: list[Example], encode: Encode) -> Encoded:
    encoded = [encode(example) for example in batch]
    return np.concatenate(encoded, dtype=np.int32), np.array([len(ids) for ids in encoded])
