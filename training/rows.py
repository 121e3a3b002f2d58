"""Training rows. Row N of a stage is a pure function of N, so a run resumes without replaying."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..modeling_loss import IGNORE
from .corpus import Corpus
from .encoding import split_marks
from .recipe import Stage

type Row = dict[str, np.ndarray]  # input_ids, shift_labels and position_ids, each [row_length]


class Stream:
    """A corpus's examples end to end, in a new order each epoch; a place counts tokens."""

    def __init__(self, corpus: Corpus, examples: np.ndarray, seed: int) -> None:
        self.corpus, self.examples, self.seed = corpus, examples, seed
        self.tokens = int(corpus.lengths[examples].sum())
        self.epoch = lru_cache(maxsize=2)(self._shuffle)

    def _shuffle(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The epoch's examples in order, and where each ends within the epoch."""
        order = np.random.default_rng([self.seed, epoch]).permutation(self.examples)
        return order, np.cumsum(self.corpus.lengths[order])

    def walk(self, place: int) -> Iterator[tuple[int, int, int]]:
        """From `place` on, for ever: (example, the place of its start, the place of its end)."""
        for epoch in itertools.count(place // self.tokens):
            order, ends = self.epoch(epoch)
            base = epoch * self.tokens
            for index in range(ends.searchsorted(place - base, side="right"), len(order)):
                end = base + int(ends[index])
                yield int(order[index]), end - int(self.corpus.lengths[order[index]]), end


class DocumentRows:
    """Documents cut into rows with no padding. A row's last target is the next row's first id."""

    too_long = 0

    def __init__(self, stream: Stream, length: int, start: int = 0) -> None:
        self.stream, self.length, self.start = stream, length, start
        self.rows_an_epoch = math.ceil(stream.tokens / length)
        self._order = lru_cache(maxsize=2)(self._shuffle)

    def reserve(self, count: int) -> int:
        """Plan `count` rows, and return the place where a later stage goes on."""
        self.count = count
        return self.start + count * self.length

    def _shuffle(self, first: int) -> np.ndarray:
        size = min(self.rows_an_epoch, self.count - first)
        return first + np.random.default_rng([self.stream.seed, self.start, first]).permutation(
            size
        )

    def __getitem__(self, index: int) -> Row:
        # Neighbouring rows share a document, so they are spread over the epoch.
        within = index % self.rows_an_epoch
        first = self.start + int(self._order(index - within)[within]) * self.length
        last = first + self.length + 1
        pieces = []
        for example, start, end in self.stream.walk(first):
            offset = max(first - start, 0)
            pieces.append(self.stream.corpus.read(example, offset, last - start - offset))
            if end >= last:
                break
        ids, labels = split_marks(np.concatenate(pieces))
        return _row(ids[:-1], labels[1:], np.arange(self.length))


class ChatRows:
    """As many whole chats as fit a row. Positions restart, so that none sees another."""

    def __init__(self, stream: Stream, length: int, start: int = 0, join: float = 0.0) -> None:
        self.stream, self.length, self.start, self.join = stream, length, start, join
        sizes = stream.corpus.lengths[stream.examples] - 1  # the last token is only a target
        self.too_long = int((sizes > length).sum())
        self._epoch = lru_cache(maxsize=2)(self._lay_out)
        self.rows_an_epoch = 0
        if self.too_long < len(sizes):
            _, begin, end = self._pack(start)
            while begin < start + stream.tokens:
                self.rows_an_epoch += 1
                _, begin, end = self._pack(end)

    def reserve(self, count: int) -> int:
        """Plan `count` rows, and return the place where a later stage goes on."""
        places = itertools.accumulate(
            range(count), lambda place, _: self._pack(place)[2], initial=self.start
        )
        self._places = np.fromiter(places, np.int64)
        return int(self._places[-1])

    def _lay_out(self, epoch: int) -> tuple[np.ndarray, ...]:
        """The epoch's chats that fit a row, the places of their starts and ends, and their stops.

        The row that begins with chat `i` holds `chats[i : stops[i]]`. It ends with the epoch at
        the latest, so that a small source does not repeat within a row.
        """
        order, ends = self.stream.epoch(epoch)
        sizes = self.stream.corpus.lengths[order] - 1
        fits = sizes <= self.length
        chats, sizes, ends = order[fits], sizes[fits], ends[fits] + epoch * self.stream.tokens
        filled = sizes.cumsum()
        stops = filled.searchsorted(filled - sizes + self.length, side="right")
        return chats, ends - sizes - 1, ends, stops

    def _pack(self, place: int) -> tuple[np.ndarray, int, int]:
        """The chats of the first row from `place` on, and the places of its start and end."""
        epoch = place // self.stream.tokens
        chats, starts, ends, stops = self._epoch(epoch)
        first = ends.searchsorted(place, side="right")
        if first == len(chats):
            return self._pack((epoch + 1) * self.stream.tokens)
        stop = stops.item(first)
        return chats[first:stop], starts.item(first), ends.item(stop - 1)

    def __getitem__(self, index: int) -> Row:
        place = int(self._places[index])
        first, *others = map(self.stream.corpus.read, self._pack(place)[0].tolist())
        joins = np.random.default_rng([self.stream.seed, place]).random(len(others)) < self.join
        chats = [first]
        for chat, joined in zip(others, joins.tolist(), strict=True):
            # A chat that continues another does so without the [EOS] [BOS] between them.
            chats.append(np.concatenate([chats.pop()[:-1], chat[1:]]) if joined else chat)
        padding = self.length - sum(len(chat) - 1 for chat in chats)
        chats.append(np.full(padding + 1, ~0))
        ids, _ = split_marks(np.concatenate([chat[:-1] for chat in chats]))
        _, targets = split_marks(np.concatenate([chat[1:] for chat in chats]))
        return _row(ids, targets, np.concatenate([np.arange(len(chat) - 1) for chat in chats]))


def _row(ids: np.ndarray, targets: np.ndarray, positions: np.ndarray) -> Row:
    return {"input_ids": ids, "shift_labels": targets, "position_ids": positions}


class Mixture(torch.utils.data.Dataset[Row]):
    """Rows from several sources, each source's spread evenly over the whole."""

    def __init__(
        self, sources: Mapping[str, DocumentRows | ChatRows], counts: Mapping[str, int]
    ) -> None:
        self.sources, self.counts = sources, counts
        self.ends = {name: rows.reserve(counts[name]) for name, rows in sources.items()}
        times = [(np.arange(counts[name]) + 0.5) / counts[name] for name in sources if counts[name]]
        self._order = np.argsort(np.concatenate([[], *times]), kind="stable")

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> Row:
        number = int(self._order[index])
        for name, rows in self.sources.items():
            if number < self.counts[name]:
                return rows[number]
            number -= self.counts[name]
        raise IndexError(index)


def training_rows(
    stage: Stage, corpora: Mapping[str, Corpus], seed: int, places: Mapping[str, int]
) -> Mixture:
    """The stage's rows. Each source goes on from its place after the earlier stages."""
    sources = {
        name: _rows(corpora[name], corpora[name].training, stage, seed, places.get(name, 0))
        for name in stage.mix
    }
    for name, rows in sources.items():
        if not rows.rows_an_epoch:
            raise ValueError(f"{name} has nothing to train on in rows of {stage.row_length} tokens")
    sizes = {name: rows.rows_an_epoch for name, rows in sources.items()}
    weights: Mapping[str, float] = stage.mix if isinstance(stage.mix, dict) else sizes
    an_epoch = min(sizes[name] * sum(weights.values()) / weights[name] for name in sizes)
    by_epochs = stage.epochs and math.ceil(stage.epochs * an_epoch / stage.batch_rows)
    steps = min(int(limit) for limit in (stage.steps, by_epochs) if limit)
    return Mixture(sources, _apportion(steps * stage.batch_rows, weights))


def validation_rows(
    stage: Stage, corpora: Mapping[str, Corpus], training: Mixture, tokens: int
) -> Mixture:
    """About `tokens` of the held-out examples, mixed as in training, and none of them twice."""
    shares = _apportion(math.ceil(tokens / stage.row_length), training.counts)
    sources = {
        name: _rows(corpora[name], corpora[name].held_out, stage, seed=0, start=0)
        for name in stage.mix
    }
    counts = {name: min(shares[name], rows.rows_an_epoch) for name, rows in sources.items()}
    return Mixture(sources, counts)


def collate(rows: Sequence[Row]) -> dict[str, Tensor]:
    batch = {key: torch.from_numpy(np.array([row[key] for row in rows])) for key in rows[0]}
    if batch["position_ids"][:, 1:].all():  # nothing restarts: plain causal attention is faster
        del batch["position_ids"]
    return batch


def count_targets(batch: Mapping[str, Tensor]) -> Tensor:
    return (batch["shift_labels"] != IGNORE).sum()


def _rows(
    corpus: Corpus, examples: np.ndarray, stage: Stage, seed: int, start: int
) -> DocumentRows | ChatRows:
    stream = Stream(corpus, examples, seed)
    if corpus.chats:
        return ChatRows(stream, stage.row_length, start, stage.join_chats)
    return DocumentRows(stream, stage.row_length, start)


def _apportion(total: int, weights: Mapping[str, float]) -> dict[str, int]:
    """Whole numbers in proportion to the weights, which add up to `total`."""
    bounds = np.rint(np.cumsum([0, *weights.values()]) / sum(weights.values()) * total)
    return dict(zip(weights, np.diff(bounds).astype(int).tolist(), strict=True))
