"""Finding a ban on repeats that spoils none of the answers that a model was taught."""

from collections.abc import Callable, Iterable

import numpy as np

from ..search_options import DEFAULT_NGRAM
from ..search_rules import repeated_ngrams

LONGEST_NGRAM = 16


def harmless_ngram(answers: Iterable[list[int]], exempt: Callable[[np.ndarray], np.ndarray]) -> int:
    """The strictest ban, from the default up, that lets each answer through; 0 if none does."""
    size = DEFAULT_NGRAM
    for answer in answers:
        while _is_banned(answer, size, exempt):
            size += 1
            if size > LONGEST_NGRAM:
                return 0
    return size


def _is_banned(answer: list[int], size: int, exempt: Callable[[np.ndarray], np.ndarray]) -> bool:
    ngrams = list(zip(*(answer[start:] for start in range(size)), strict=False))
    if len(set(ngrams)) == len(ngrams):  # This is far quicker than the search's own rule.
        return False
    ids = np.array(answer)
    padded = np.pad(ids, (len(ids), 0), constant_values=-1)
    histories = np.lib.stride_tricks.sliding_window_view(padded, len(ids))[1:-1]  # of ids[1:]
    rows, banned = repeated_ngrams(histories, size, exempt)
    return bool((banned == ids[1:][rows]).any())
