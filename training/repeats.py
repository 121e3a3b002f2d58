"""Keeping the search's ban on repeats from spoiling the answers that a model was taught."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from transformers import GenerationConfig

from ..checkpoint import read_settings
from ..generate import numbers_and_bytes
from ..search_options import DEFAULT_NGRAM
from ..search_rules import repeated_ngrams
from ..tokenization_sai import SAITokenizer
from .corpus import Corpus

# Above this training loss a model improvises rather than recites, and needs the ban against loops.
BY_HEART_LOSS = 1.0
LONGEST_NGRAM = 16


def allow_taught_repeats(model: Path, corpora: Iterable[Corpus]) -> None:
    """Set the folder's default `no_repeat_ngram` so that it bans none of the taught answers."""
    stage = read_settings(model / "training.json")["stages"][-1]
    by_heart = stage["training_loss"] <= BY_HEART_LOSS
    answers = _answers(corpora, stage["row_length"]) if by_heart else ()
    config: Any = GenerationConfig.from_pretrained(model)
    exempt = numbers_and_bytes(SAITokenizer.from_pretrained(model))
    config.no_repeat_ngram = harmless_ngram(answers, exempt)
    config._from_model_config = None  # or Transformers would drop our key on loading
    config.save_pretrained(model)


def harmless_ngram(answers: Iterable[list[int]], exempt: Callable[[np.ndarray], np.ndarray]) -> int:
    """The strictest ban, from the default up, that lets each answer through; 0 if none does."""
    size = DEFAULT_NGRAM
    for ids in map(np.array, answers):
        padded = np.pad(ids, (len(ids), 0), constant_values=-1)
        histories = np.lib.stride_tricks.sliding_window_view(padded, len(ids))[1:-1]  # of ids[1:]
        while size <= LONGEST_NGRAM:
            rows, banned = repeated_ngrams(histories, size, exempt)
            if not (banned == ids[1:][rows]).any():
                break
            size += 1
    return size if size <= LONGEST_NGRAM else 0


def _answers(corpora: Iterable[Corpus], row_length: int) -> Iterator[list[int]]:
    for corpus in corpora:
        taught = corpus.training[corpus.lengths[corpus.training] <= row_length + 1]
        for example in taught if corpus.chats else ():
            runs = groupby(corpus.read(example).tolist(), key=lambda marked: marked >= 0)
            yield from (list(run) for learned, run in runs if learned)
