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

from ..tokenization_sai import SAITokenizer
from .encoding import encode_example
from .sources import Example

MOST_WORKERS = 16  # one reader keeps no more of them busy
BATCH_CHARACTERS = 100_000
BATCHES_WITHOUT_WORKERS = 4  # a source this small is done before workers would have started

Encoded = tuple[np.ndarray, np.ndarray]  # a batch's ids end to end, and each example's length

_worker_tokenizer: SAITokenizer  # set only in a worker process


def encode_in_parallel(
    examples: Iterable[Example], tokenizer: SAITokenizer
) -> Iterator[tuple[Example, np.ndarray]]:
    """Each example with its marked ids."""
    for batch, (ids, lengths) in _encode_batches(_batches(examples), tokenizer):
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
    batches: Iterator[list[Example]], tokenizer: SAITokenizer
) -> Iterator[tuple[list[Example], Encoded]]:
    for batch in itertools.islice(batches, BATCHES_WITHOUT_WORKERS):
        yield batch, _encode(batch, tokenizer)
    if (following := next(batches, None)) is None:
        return
    workers = min(MOST_WORKERS, os.cpu_count() or 1)
    pool, encode = _start_workers(workers, tokenizer)
    with pool:
        # `Pool.imap` would read the whole source ahead, into memory.
        pending: deque[tuple[list[Example], AsyncResult[Encoded]]] = deque()
        for batch in itertools.chain([following], batches):
            pending.append((batch, pool.apply_async(encode, [batch])))
            if len(pending) > 2 * workers:
                oldest, result = pending.popleft()
                yield oldest, result.get()
        yield from ((batch, result.get()) for batch, result in pending)


def _start_workers(
    count: int, tokenizer: SAITokenizer
) -> tuple[Pool, Callable[[list[Example]], Encoded]]:
    """Processes where forking is safe, since much of the work holds the GIL; otherwise threads."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return ThreadPool(count), partial(_encode, tokenizer=tokenizer)
    pool = multiprocessing.get_context("fork").Pool(count, _become_worker, [tokenizer])
    return pool, _encode_in_worker


def _become_worker(tokenizer: SAITokenizer) -> None:
    global _worker_tokenizer
    _worker_tokenizer = tokenizer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _encode_in_worker(batch: list[Example]) -> Encoded:
    return _encode(batch, _worker_tokenizer)


def _encode(batch: list[Example], tokenizer: SAITokenizer) -> Encoded:
    encoded = [encode_example(example, tokenizer) for example in batch]
    return np.concatenate(encoded, dtype=np.int32), np.array([len(ids) for ids in encoded])
