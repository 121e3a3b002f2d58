"""Texts of any length, cut into overlapping passages that are searched in batches."""

import io
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, overload

from .. import load
from ..checkpoint import check_tokenizer
from ..generate import BATCH_BEAMS
from ..generate_prompt import to_utf8
from ..search_options import MAX_BEAMS, check_range
from .places import Place, Reader
from .search import search

BEAMS = 8
# A passage decides OWN places. It reads those around them too, so it needs no other's result.
BEFORE, OWN, AFTER = 32, 128, 8
SORTED_AT_ONCE = 256  # passages, among which those of similar length are batched


class Cut(NamedTuple):
    text: int  # its index
    places: list[Place]
    own: slice


class Restorer:
    """Restores accents with one model. Any number of threads may share it."""

    def __init__(self, model: Any, tokenizer: Any, beam_size: int = BEAMS) -> None:
        check_range("beam_size", beam_size, Integral, 1, MAX_BEAMS)
        self.reader = Reader(tokenizer)
        check_tokenizer(tokenizer, model.config.vocab_size)
        self.model, self.beams = model, beam_size
        # Right after [BOS] a model expects a title, and after a full stop any sentence.
        self.opening = [tokenizer.bos_token_id, *tokenizer.encode_text(".")]

    def restore(self, texts: Sequence[str]) -> list[str]:
        steps = self.steps(texts)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return end.value

    def steps(
        self, texts: Sequence[str], batch_beams: int = BATCH_BEAMS
    ) -> Generator[None, None, list[str]]:
        """`restore` for a caller with other work: it yields after each pass through the model."""
        for text in texts:
            if not isinstance(text, str):
                raise ValueError(f"a text must be a string, not {type(text).__name__}")
            to_utf8(text)
        # An accent never changes a word's length, so each is written over the typed one.
        outputs = [io.StringIO(text, newline="") for text in texts]
        cuts, size = self._cuts(texts), max(1, batch_beams // self.beams)
        while some := sorted(islice(cuts, SORTED_AT_ONCE), key=lambda cut: len(cut.places)):
            for start in range(0, len(some), size):
                batch = some[start : start + size]
                rows = [[place.choices for place in cut.places] for cut in batch]
                found = yield from search(self.model, self.opening, rows, self.beams)
                for cut, spellings in zip(batch, found, strict=True):
                    _write(outputs[cut.text], texts[cut.text], cut, spellings)
        return [output.getvalue() for output in outputs]

    def _cuts(self, texts: Iterable[str]) -> Iterator[Cut]:
        for index, text in enumerate(texts):
            for line in re.finditer(r"[^\r\n]+", text):
                for places, own in _overlapping(self.reader.places(line[0], line.start())):
                    if any(place.choices.forms > 1 for place in places[own]):
                        yield Cut(index, places, own)


def _overlapping(places: Iterator[Place]) -> Iterator[tuple[list[Place], slice]]:
    held: list[Place] = []
    first, size = 0, BEFORE + OWN + AFTER
    while len(held := held + list(islice(places, size - len(held)))) == size:
        yield held, slice(first, -AFTER)
        held, first = held[OWN:], BEFORE
    yield held, slice(first, None)


def _write(output: io.StringIO, text: str, cut: Cut, spellings: Sequence[str]) -> None:
    for (start, choices), spelling in zip(cut.places[cut.own], spellings[cut.own], strict=True):
        if choices.forms > 1:
            letters = zip(spelling, text[start : start + len(spelling)], strict=True)
            output.seek(start)
            output.write("".join(new.upper() if old.isupper() else new for new, old in letters))


@overload
def restore_accents(  # type: ignore[overload-overlap]
    text: str, model: Any = None, tokenizer: Any = None, beam_size: int = BEAMS
) -> str: ...
@overload
def restore_accents(
    text: Iterable[str], model: Any = None, tokenizer: Any = None, beam_size: int = BEAMS
) -> list[str]: ...
def restore_accents(
    text: Any, model: Any = None, tokenizer: Any = None, beam_size: int = BEAMS
) -> Any:
    """A text, or each of several, with its accents; nothing else changes. Lines are independent.

    Give a loaded `model` with its `tokenizer`, or neither for the starter.
    """
    if model is None and tokenizer is None:
        model, tokenizer = _starter()
    if not hasattr(model, "decode_step") or tokenizer is None:
        raise ValueError(
            "give both a model and its tokenizer, as sai.load returns them, or neither"
        )
    restorer = Restorer(model, tokenizer, beam_size)
    if isinstance(text, Iterable) and not isinstance(text, str | bytes):
        return restorer.restore(list(text))
    return restorer.restore([text])[0]


@cache
def _starter() -> tuple[Any, Any]:
    return load()
