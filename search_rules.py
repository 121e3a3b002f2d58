"""From a hypothesis's logits to the ids that it offers: the penalty, the bans and sampling.

All but sampling works on every row at once. Logits are contiguous, [rows, vocabulary]. A history is
[rows, length] ids, padded on the left with at least one -1.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .search_options import SearchOptions

LOOP_FACTOR = 4  # even exempt tokens may not repeat a run this many times the n-gram's length
GROUP = 16  # logits that `_largest_by_groups` first reduces to their maximum
MOST_PASSES = 8  # up to this many, the largest logits are quickest found one at a time
CACHED_LOGITS = 100_000  # about as many as fit in a processor core's cache
NOT_FINITE = "the model's logits are not finite: its weights are damaged, or overflow float16"


def penalize(logits: np.ndarray, history: np.ndarray, penalty: float) -> None:
    """Make every id of the history less likely, once."""
    ids = np.where(history < 0, history[:, -1:], history)  # padding repeats the last id
    if ids[0, 0] >= 0:
        flat, ids = logits.reshape(-1), ids + np.arange(0, logits.size, logits.shape[1])[:, None]
        old = flat[ids]
        flat[ids] = (np.minimum if penalty > 1 else np.maximum)(old / penalty, old * penalty)


def penalize_counts(
    logits: np.ndarray, answers: np.ndarray, frequency: float, presence: float
) -> None:
    """Lower the logit of each id in `answers`: by `presence` once, and `frequency` every time."""
    places = np.arange(len(logits))[:, None], answers
    logits[places] -= presence  # an index that repeats is written only once
    np.subtract.at(logits, places, np.float32(frequency))


def log_sum_exp(logits: np.ndarray) -> np.ndarray:
    top = logits.max(axis=1, keepdims=True)
    if not np.isfinite(top).all():
        raise ValueError(NOT_FINITE)
    shifted = logits - top
    return top + np.log(np.exp(shifted, out=shifted).sum(axis=1, keepdims=True))


def repeated_ngrams(
    history: np.ndarray, n: int, exempt: Callable[[np.ndarray], np.ndarray] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and the id in each, that would end an n-gram which the row already holds."""
    length = history.shape[1]
    # Only what followed an earlier copy of the last token can repeat anything.
    before = history[:, :-1] == history[:, -1:] if n > 1 else history[:, 1:] >= 0
    rows, at = np.nonzero(before)
    if not len(rows):
        return rows, at
    back = np.arange(min(n * LOOP_FACTOR if exempt else n, length + 1))
    runs = history[rows[:, None], np.maximum(at[:, None] + 1 - back, 0)]  # the last token first
    same = runs[:, 1:] == history[rows[:, None], length - back[1:]]
    banned = same[:, : n - 1].all(axis=1)
    if exempt and banned.any():
        banned[banned] = same[banned].all(axis=1) | ~exempt(runs[banned, :n]).any(axis=1)
    return rows[banned], runs[banned, 0]


def keep_only(logits: np.ndarray, ids: Sequence[int]) -> None:
    """Ban all other ids from one row."""
    allowed = np.array(ids, np.int64)
    if ((allowed < 0) | (allowed >= len(logits))).any():
        raise ValueError(f"allowed_tokens gave an id outside the vocabulary of {len(logits):,}")
    kept = logits[allowed]
    logits[:] = -np.inf
    logits[allowed] = kept


def take_largest(logits: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids and values of each row's `count` largest logits, in no order. It spoils the logits.

    Where a row has fewer unbanned ids than that, the other values are -inf.
    """
    starts = np.arange(0, logits.size, logits.shape[1])[:, None]
    if count > MOST_PASSES:
        ids = _largest_by_groups(logits, count)
        return ids, logits.take(ids + starts)
    ids = np.empty((len(logits), count), np.int64)
    values = np.empty(ids.shape, logits.dtype)
    # A few rows at a time, so that every pass finds them in the processor's cache.
    step = max(1, CACHED_LOGITS // logits.shape[1])
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        for rank in range(count):
            ids[rows, rank] = columns = logits[rows].argmax(axis=1)
            places = columns + starts[rows, 0]
            values[rows, rank] = logits.take(places)
            logits.put(places, -np.inf)
    return ids, values


def _largest_by_groups(logits: np.ndarray, count: int) -> np.ndarray:
    """The largest values lie in the groups with the largest maxima, which are cheaper to find."""
    height, width = logits.shape
    if count * GROUP * 4 > width:
        return np.argsort(-logits, kind="stable")[:, :count]
    groups, rest = divmod(width, GROUP)
    maxima = logits[:, : groups * GROUP].reshape(height, GROUP, groups).max(axis=1)
    best = maxima.argpartition(-count)[:, -count:]
    columns = (best[:, :, None] + groups * np.arange(GROUP)).reshape(height, -1)
    if rest:
        columns = np.hstack([columns, np.tile(np.arange(width - rest, width), (height, 1))])
    rows = np.arange(height)[:, None]
    return columns[rows, logits[rows, columns].argpartition(-count)[:, -count:]]


def draw(
    logits: np.ndarray, count: int, options: SearchOptions, random: np.random.Generator
) -> list[int]:
    """Sample `count` different ids from one row, or as many as can be chosen."""
    ids = None
    if options.top_k and options.top_k < len(logits):
        (ids,) = (logits >= np.partition(logits, -options.top_k)[-options.top_k]).nonzero()
    weights = logits.copy() if ids is None else logits[ids]
    weights -= max(weights.max(), -1e30)
    weights *= 1 / max(options.temperature or 1.0, 1e-6)
    left = np.exp(weights, out=weights).copy()
    nucleus = np.inf if options.top_p in (None, 1) else options.top_p * weights.sum() + 1e-6
    chosen: list[int] = []
    while len(chosen) < count and (pick := _pick(left, random)) is not None:
        # Drawing again when outside the nucleus is quicker than sorting to find its edge.
        if nucleus < np.inf and (weights * (weights > weights[pick])).sum() >= nucleus:
            left *= weights > weights[pick]
        else:
            left[pick] = 0
            chosen.append(pick if ids is None else int(ids[pick]))
    return chosen


def _pick(weights: np.ndarray, random: np.random.Generator) -> int | None:
    """An index in proportion to its weight: first a stretch of the row, then a place in it."""
    stretch = max(GROUP, math.isqrt(len(weights)))
    totals = np.add.reduceat(weights, np.arange(0, len(weights), stretch)).cumsum(dtype=float)
    if totals[-1] == 0:
        return None
    start = stretch * int(totals.searchsorted((1 - random.random()) * totals[-1]))
    sums = weights[start : start + stretch].cumsum(dtype=float)
    return start + int(sums.searchsorted((1 - random.random()) * sums[-1]))
