"""Keeping the search's ban on repeats from spoiling the answers that a model was taught."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from transformers import GenerationConfig

from ..checkpoint import read_settings
from ..options import default_ngram
from .corpus import Corpus

# Above this training loss a model improvises rather than recites, and needs the ban against loops.
BY_HEART_LOSS = 1.0


def allow_taught_repeats(model: Path, corpora: Iterable[Corpus], row_length: int) -> None:
    """Lengthen the folder's default `no_repeat_ngram` until it bans none of the answers."""
    if read_settings(model / "training.json")["stages"][-1]["training_loss"] > BY_HEART_LOSS:
        return
    config = GenerationConfig.from_pretrained(model)
    longest = max(map(longest_repeat, _answers(corpora, row_length)), default=0)
    if 0 < default_ngram(config) <= longest:
        config.no_repeat_ngram = longest + 1  # type: ignore[attr-defined]
        config.save_pretrained(model)


def longest_repeat(ids: tuple[int, ...]) -> int:
    """The length of the longest run that occurs twice."""

    def all_differ(size: int) -> bool:
        starts = range(len(ids) - size + 1)
        return len({ids[start : start + size] for start in starts}) == len(starts)

    return bisect_left(range(1, len(ids)), True, key=all_differ)


def _answers(corpora: Iterable[Corpus], row_length: int) -> Iterator[tuple[int, ...]]:
    for corpus in corpora:
        taught = corpus.training[corpus.lengths[corpus.training] <= row_length + 1]
        for example in taught if corpus.chats else ():
            runs = groupby(corpus.read(example).tolist(), key=lambda marked: marked >= 0)
            yield from (tuple(run) for learned, run in runs if learned)
