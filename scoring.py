"""How likely a model finds given texts: what `model.score` and `sai score` return."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from .checkpoint import check_tokenizer
from .generate_prompt import check_texts, encode_plain
from .protocols import LanguageModel, Tokenizer
from .scoring_ids import score_ids

LONGEST_DEFAULT_WINDOW = 4096


@dataclass(frozen=True)
class Score:
    """A text's tokens after [BOS] and any context, without [EOS]. Logarithms are natural."""

    log_probability: float
    token_count: int
    perplexity: float | None  # None for a text with no tokens
    tokens: list[str]
    token_ids: list[int]
    token_log_probabilities: list[float]


def score(
    model: LanguageModel,
    texts: str | Iterable[str],
    tokenizer: Tokenizer,
    context: str | Iterable[str | None] | None = None,
) -> Score | list[Score]:
    """Score a text, or each of a list of them, after one `context` or after one for each."""
    check_tokenizer(tokenizer, model.config.vocab_size)
    if isinstance(texts, str):
        [only] = score_encoded(model, tokenizer, [encode_for_scoring(texts, tokenizer, context)])
        return only
    listed = _as_list(texts, "texts")
    shared = context is None or isinstance(context, str)
    contexts = [context] * len(listed) if shared else _as_list(context, "context")
    if len(contexts) != len(listed):
        raise ValueError(f"there are {len(listed):,} texts, but {len(contexts):,} contexts")
    encoded = []
    for number, (text, before) in enumerate(zip(listed, contexts, strict=True), 1):
        try:
            encoded.append(encode_for_scoring(text, tokenizer, before))
        except ValueError as error:
            raise ValueError(f"text {number}: {error}") from None
    return score_encoded(model, tokenizer, encoded)


def encode_for_scoring(
    text: object, tokenizer: Tokenizer, context: object = None
) -> tuple[list[int], int]:
    """The ids of [BOS], the context and the text, and the index at which the text's begin.

    A space joins the context to the text, unless there is white space between them already.
    """
    context = "" if context is None else context
    if not isinstance(text, str) or not isinstance(context, str):
        name, value = ("context", context) if isinstance(text, str) else ("text", text)
        raise ValueError(f"the {name} must be a string, not {type(value).__name__}")
    check_texts([context, text], "the text")
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    if start is None:
        raise ValueError("the tokenizer has no token to begin a text with, so it cannot score one")
    known = encode_plain(context, tokenizer) if context else []
    if not text:
        return [start, *known], 1 + len(known)
    gap = " " if context and not (context[-1].isspace() or text[0].isspace()) else ""
    ids = encode_plain(context + gap + text, tokenizer)
    # A token that spans the joint, as a word does with the space before it, belongs to the text.
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(known, ids, strict=False))
    return [start, *ids], 1 + len(list(shared))


def score_encoded(
    model: LanguageModel, tokenizer: Tokenizer, encoded: Sequence[tuple[list[int], int]]
) -> list[Score]:
    """A `Score` for each result of `encode_for_scoring`."""
    masks = [np.arange(len(ids)) >= first for ids, first in encoded]
    rows = score_ids(model, [ids for ids, _ in encoded], masks=masks, window=default_window(model))
    scores = []
    for (ids, first), row in zip(encoded, rows, strict=True):
        values, own = row.log_probabilities, ids[first:]
        total = math.fsum(values)
        perplexity = perplexity_of(-total / len(own)) if own else None
        tokens = tokenizer.convert_ids_to_tokens(own)
        scores.append(Score(total, len(own), perplexity, tokens, own, values))
    return scores


def default_window(model: LanguageModel) -> int:
    return min(model.config.max_position_embeddings, LONGEST_DEFAULT_WINDOW)


def perplexity_of(loss: float) -> float:
    return math.exp(min(loss, 700))  # any more would overflow


def _as_list(values: object, name: str) -> list[object]:
    # Iterating over a table would give the names of its columns.
    is_table = isinstance(values, dict) or hasattr(values, "columns")
    if is_table or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a string or a list of them, not {type(values).__name__}")
    return list(values)
