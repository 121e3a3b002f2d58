"""How well a model predicts documents, and the answers in chats."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from ..modeling_loss import IGNORE
from ..tokenization_sai import normalize
from .encoding import encode_example, split_marks
from .sources import Example, read_examples

LONGEST_DEFAULT_WINDOW = 4096
BATCH_TOKENS = 2048
WINDOWS_SORTED_AT_ONCE = 64
HEAD_ROWS = 256

Window = tuple[str, Tensor, Tensor]  # "text" or "answer", ids, and their targets


@dataclass(frozen=True)
class Scores:
    """Losses are in nats a token. A figure is None if the data has nothing to give it."""

    documents: int
    empty_documents: int
    tokens: int
    bytes: int
    loss: float | None
    perplexity: float | None
    bits_per_byte: float | None
    chats: int
    answer_tokens: int
    answer_loss: float | None
    window: int


def evaluate(
    model: Any, tokenizer: Any, locations: Sequence[str], window: int | None = None
) -> Scores:
    """Score every token once; a document's count includes its [EOS].

    What is longer than `window` is read in windows that overlap by half.
    """
    context = model.config.max_position_embeddings
    window = min(context, LONGEST_DEFAULT_WINDOW) if window is None else window
    if not 2 <= window <= context:
        raise ValueError(f"the window must be from 2 to the model's context of {context:,}")
    everything = itertools.chain.from_iterable(map(read_examples, locations))
    examples = tqdm(everything, "scoring", unit=" examples", delay=2, leave=False, disable=None)
    counts: Counter[str] = Counter()
    nats = {"text": 0.0, "answer": 0.0}
    was_training = model.training
    try:
        for batch in _batches(_windows(examples, tokenizer, window, counts)):
            for (kind, _, _), total in zip(batch, _summed_losses(model.eval(), batch), strict=True):
                nats[kind] += total
    finally:
        model.train(was_training)
    loss = nats["text"] / counts["text"] if counts["text"] else None
    return Scores(
        documents=counts["documents"],
        empty_documents=counts["empty"],
        tokens=counts["text"],
        bytes=counts["bytes"],
        loss=loss,
        perplexity=None if loss is None else math.exp(loss),
        bits_per_byte=None if loss is None else nats["text"] / math.log(2) / counts["bytes"],
        chats=counts["chats"],
        answer_tokens=counts["answer"],
        answer_loss=nats["answer"] / counts["answer"] if counts["answer"] else None,
        window=window,
    )


def _windows(
    examples: Iterable[Example], tokenizer: Any, size: int, counts: Counter[str]
) -> Iterator[Window]:
    for example in examples:
        if example.is_empty:
            counts["empty"] += 1
            continue
        if isinstance(example.content, str):
            kind = "text"
            counts.update(documents=1, bytes=len(normalize(example.content).encode()))
        else:
            kind = "answer"
            counts.update(chats=1)
        ids, labels = map(torch.from_numpy, split_marks(encode_example(example, tokenizer)))
        ids, targets = ids[:-1], labels[1:]
        counts[kind] += int((targets != IGNORE).sum())
        scored = 0
        while scored < len(ids):
            end = min(len(ids), max(size, scored + size // 2))
            start = max(0, end - size)
            new = F.pad(targets[scored:end], (scored - start, 0), value=IGNORE)
            if (new != IGNORE).any():  # not all within a long question
                yield kind, ids[start:end], new
            scored = end


def _batches(windows: Iterator[Window]) -> Iterator[list[Window]]:
    """Windows of like length together, so that little is padding."""
    while waiting := list(itertools.islice(windows, WINDOWS_SORTED_AT_ONCE)):
        waiting.sort(key=lambda window: len(window[1]))
        while waiting:
            rows = max(1, BATCH_TOKENS // len(waiting[-1][1]))
            yield waiting[-rows:]
            del waiting[-rows:]


@torch.inference_mode()
def _summed_losses(model: Any, batch: list[Window]) -> list[float]:
    # Padding comes last, where causal attention hides it without a mask.
    ids = pad_sequence([ids for _, ids, _ in batch], batch_first=True).to(model.device)
    targets = pad_sequence([t for _, _, t in batch], True, IGNORE).to(model.device)
    kept = targets != IGNORE
    hidden = model.forward_features(ids)[kept]
    # Through the head's own forward, since its weight may be in 8 bits.
    parts = zip(hidden.split(HEAD_ROWS), targets[kept].split(HEAD_ROWS), strict=True)
    losses = [F.cross_entropy(model.lm_head(h).float(), t, reduction="none") for h, t in parts]
    return [row.sum().item() for row in torch.cat(losses).split(kept.sum(1).tolist())]
