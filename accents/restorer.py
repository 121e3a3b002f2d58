"""Texts of any length, cut into overlapping passages that are searched together."""

import math
import re
import unicodedata
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from numbers import Integral
from typing import overload

from .. import load
from ..checkpoint import check_tokenizer
from ..generate import BATCH_BEAMS
from ..generate_prompt import is_sai, to_utf8
from ..protocols import LanguageModel, Tokenizer
from ..search_options import MAX_BEAMS, check_range
from ..tokenization_text import compose
from .edits import Edit, apply_edits
from .lanes import LANE_WIDTH, Search, run_searches
from .markup import Markup
from .passage import Passage, PassageReader
from .words import Word, find_words

BEAMS = 8
# A passage decides OWN words. It reads those around them too, so it needs no other's result.
BEFORE, OWN, AFTER = 32, 128, 8
SORTED_AT_ONCE = 512  # passages; the longest start first, so that the lanes finish together
PASSAGES_A_LANE = 3  # about as many as fill it

_LINE = re.compile(r"(?!\z)\ufeff?([^\r\n]*)(?:\r\n?|\n|\z)")


class Restorer:
    """Restores accents with one model. Any number of threads may share it."""

    def __init__(self, model: LanguageModel, tokenizer: Tokenizer, beam_size: int = BEAMS) -> None:
        check_range("beam_size", beam_size, Integral, 1, MAX_BEAMS)
        if not is_sai(tokenizer):
            raise ValueError("restoring accents needs a model with a SAI tokenizer")
        check_tokenizer(tokenizer, model.config.vocab_size)
        self.model, self.reader = model, PassageReader(tokenizer, beam_size)

    def restore(self, texts: Sequence[str]) -> list[str]:
        return _finish(self.steps(texts))

    def restore_in_parts(self, parts: Iterable[str]) -> Iterator[str]:
        """Restore one document that arrives in parts, each of which is some whole lines."""
        markup = Markup()
        for part in parts:
            yield from _finish(self._steps([part], [markup], BATCH_BEAMS))

    def steps(
        self, texts: Sequence[str], batch_beams: int = BATCH_BEAMS
    ) -> Generator[None, None, list[str]]:
        """`restore` for a caller with other work: it yields after each pass through the model."""
        return self._steps(texts, [Markup() for _ in texts], batch_beams)

    def _steps(
        self, texts: Sequence[str], markups: Sequence[Markup], batch_beams: int
    ) -> Generator[None, None, list[str]]:
        for text in texts:
            if not isinstance(text, str):
                raise ValueError(f"a text must be a string, not {type(text).__name__}")
            to_utf8(text)
        edits: list[list[Edit]] = [[] for _ in texts]

        def decide(index: int, passage: Passage) -> Search[None]:
            spellings = yield from self.reader.spellings(passage)
            edits[index].append(_edit(texts[index], passage.words[passage.own], spellings))

        passages = (
            (index, passage)
            for index, (text, markup) in enumerate(zip(texts, markups, strict=True))
            for passage in _passages(text, markup)
            if self.reader.has_choices(passage)
        )
        groups = iter(lambda: sorted(islice(passages, SORTED_AT_ONCE), key=_longest_first), [])
        if first := next(groups, None):
            lengths = [len(passage.words) for _, passage in first]
            useful = math.ceil(sum(lengths) / max(lengths) / PASSAGES_A_LANE)
            lanes = max(1, min(useful, batch_beams // LANE_WIDTH))
            searches = (decide(*each) for each in chain(first, chain.from_iterable(groups)))
            yield from run_searches(self.model, searches, lanes)
        return list(map(apply_edits, texts, edits, strict=True))


def _finish(steps: Generator[None, None, list[str]]) -> list[str]:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def _longest_first(item: tuple[int, Passage]) -> int:
    return -len(item[1].words)


def _passages(text: str, markup: Markup) -> Iterator[Passage]:
    """A passage lies within a line, or within a subtitle's cue, whose lines are read as one."""
    lines = _LINE.finditer(text)

    def words_from(first: re.Match[str]) -> Iterator[Word]:
        for line in chain([first], lines):
            yield from find_words(line[1], markup.prose(line[1]), line.start(1))
            if not markup.in_cue:
                return

    for first in lines:
        yield from _overlapping(words_from(first))


def _overlapping(words: Iterator[Word]) -> Iterator[Passage]:
    held: list[Word] = []
    first, size = 0, BEFORE + OWN + AFTER
    while len(held := held + list(islice(words, size - len(held)))) == size:
        yield Passage(held, slice(first, -AFTER))
        held, first = held[OWN:], BEFORE
    yield Passage(held, slice(first, None))


def _edit(text: str, words: Sequence[Word], spellings: Sequence[str]) -> Edit:
    """One edit for all of a passage's words, since one for each would fill the memory."""
    edits = (
        Edit(word.start, word.end, _as_typed(spelling, word))
        for word, spelling in zip(words, spellings, strict=True)
        if spelling != word.plain
    )
    start, end = words[0].start, words[-1].end
    return Edit(start, end, apply_edits(text, edits, start, end))


def _as_typed(spelling: str, word: Word) -> str:
    """The spelling in the word's letter case, and with decomposed accents if the word has any."""
    composed = compose(word.typed)
    written = "".join(
        typed if new == plain else new.upper() if typed.isupper() else new
        for new, plain, typed in zip(spelling, word.plain, composed, strict=True)
    )
    return written if len(composed) == len(word.typed) else unicodedata.normalize("NFD", written)


@overload
def restore_accents(  # type: ignore[overload-overlap]
    text: str,
    model: LanguageModel | None = None,
    tokenizer: Tokenizer | None = None,
    beam_size: int = BEAMS,
) -> str: ...
@overload
def restore_accents(
    text: Iterable[str],
    model: LanguageModel | None = None,
    tokenizer: Tokenizer | None = None,
    beam_size: int = BEAMS,
) -> list[str]: ...
def restore_accents(
    text: str | Iterable[str],
    model: LanguageModel | None = None,
    tokenizer: Tokenizer | None = None,
    beam_size: int = BEAMS,
) -> str | list[str]:
    """A text, or each of several, with its accents. Nothing else changes.

    Give a loaded `model` with its `tokenizer`, or neither for the starter.
    """
    if model is None and tokenizer is None:
        model, tokenizer = _starter()
    if model is None or not hasattr(model, "decode_step") or tokenizer is None:
        raise ValueError(
            "give both a model and its tokenizer, as sai.load returns them, or neither"
        )
    restorer = Restorer(model, tokenizer, beam_size)
    if isinstance(text, Iterable) and not isinstance(text, str | bytes):
        return restorer.restore(list(text))
    return restorer.restore([text])[0]


@cache
def _starter() -> tuple[LanguageModel, Tokenizer]:
    return load()
