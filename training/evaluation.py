"""How well a model predicts documents, and the answers in chats."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from ..files.fields import USUAL_COLUMNS, Columns
from ..files.groups import in_groups
from ..modeling_loss import IGNORE
from ..protocols import LanguageModel, Tokenizer
from ..scoring import default_window, perplexity_of
from ..scoring_ids import score_ids
from ..tokenization_text import normalize
from .encoding import encode_example, split_marks
from .sources import Example, read_examples

TOKENS_HELD_AT_ONCE = 32_768  # among which examples of like length are batched

# "text" or "answer", the ids, and which of them are scored.
type Encoded = tuple[str, np.ndarray, np.ndarray]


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
    model: LanguageModel,
    tokenizer: Tokenizer,
    locations: Sequence[str],
    window: int | None = None,
    columns: Columns = USUAL_COLUMNS,
) -> Scores:
    """Score every token once; a document's count includes its [EOS].

    What is longer than `window` is read in windows that overlap by half.
    """
    context = model.config.max_position_embeddings
    window = default_window(model) if window is None else window
    if not 2 <= window <= context:
        raise ValueError(f"the window must be from 2 to the model's context of {context:,}")
    everything = (example for each in locations for example in read_examples(each, columns))
    examples = tqdm(everything, "scoring", unit=" examples", delay=2, leave=False, disable=None)
    counts: Counter[str] = Counter()
    nats = {"text": 0.0, "answer": 0.0}
    encoded = _encode(examples, tokenizer, counts)
    for group in in_groups(encoded, TOKENS_HELD_AT_ONCE, lambda example: len(example[1])):
        kinds, rows, masks = zip(*group, strict=True)
        for kind, found in zip(kinds, score_ids(model, rows, 0, masks, window), strict=True):
            counts[kind] += len(found.log_probabilities)
            nats[kind] -= math.fsum(found.log_probabilities)
    loss = nats["text"] / counts["text"] if counts["text"] else None
    return Scores(
        documents=counts["documents"],
        empty_documents=counts["empty"],
        tokens=counts["text"],
        bytes=counts["bytes"],
        loss=loss,
        perplexity=None if loss is None else perplexity_of(loss),
        bits_per_byte=None if loss is None else nats["text"] / math.log(2) / counts["bytes"],
        chats=counts["chats"],
        answer_tokens=counts["answer"],
        answer_loss=nats["answer"] / counts["answer"] if counts["answer"] else None,
        window=window,
    )


def _encode(
    examples: Iterable[Example], tokenizer: Tokenizer, counts: Counter[str]
) -> Iterator[Encoded]:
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
        ids, labels = split_marks(encode_example(example, tokenizer))
        yield kind, ids, labels != IGNORE
